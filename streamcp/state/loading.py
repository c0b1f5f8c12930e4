"""Puts saved series in a store: migrated, checked, and all of them or none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamcp.errors import StateError
from streamcp.jit.compiler import address_of, integer_overload
from streamcp.ledger.binding import Methods, Runner, new_struct
from streamcp.ledger.store import Store, owned_node
from streamcp.methods.base.interface import Call, Operation
from streamcp.settings.settings import Settings
from streamcp.state.format import unpack_series
from streamcp.state.migrations import upgrade_series
from streamcp.state.schema import method_component, schema_of, versions
from streamcp.state.schemas.ledger import Checks, check_series


def _address(check: Operation | None) -> int:
    return 0 if check is None else address_of(check, Call.TYPE)


class Checker:
    """Runs each component's compiled checks on the series of one store."""

    def __init__(self, settings: Settings, methods: Methods, store: Store) -> None:
        self._runner, scratch = Runner(settings, methods, store), owned_node(self, 1)
        components = [method_component(settings), "sets"]
        self._checks = np.zeros(len(components), Checks.DTYPE)
        for kind, component in enumerate(components):
            addresses = {"monitor": _address(schema_of("monitor").check_cell)}
            if methods.bindings[kind]["issue"]:
                for name in ("shared", "cell", "open", "learned"):
                    addresses[name] = _address(getattr(schema_of(component), f"check_{name}"))
            self._checks[kind] = new_struct(Checks, scratch=scratch, **addresses)[0]
        self._arguments = self._runner.run.ctypes.data, self._checks.ctypes.data
        self._check = integer_overload(check_series, 3)

    def check(self, index: int) -> None:
        self._check(*self._arguments, index)


def load_series(
    header: Mapping[str, Any], saved: Sequence[Any], settings: Settings, methods: Methods, store: Store
) -> None:
    """Add the series that `decode_state` found, in the place of any with the same names."""
    current = versions(settings)
    if header["version"] > 1 and header.get("components") != current:
        raise StateError("the state was saved by a later release; upgrade streamcp")
    if not saved:
        return
    checker, names = Checker(settings, methods, store), header["series"]
    store.drop_unopened(names)
    replaced = {name: store.dump(name) for name in names if name in store.indices}
    try:
        for name, data in zip(names, saved, strict=True):
            try:
                words = (
                    unpack_series(data) if header["version"] > 1 else upgrade_series(data, settings, current)
                )
                if not store.load(name, words):
                    raise StateError("its tree of nodes")
                checker.check(store.indices[name])
            except StateError as error:
                raise StateError(f"the state of series {name!r} is damaged, in {error}") from None
    except BaseException:
        store.drop([name for name in names if name not in replaced])
        for name, words in replaced.items():
            store.load(name, words)
        raise
