"""Puts saved series in a store: migrated, checked, and all of them or none."""

import itertools
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from traceback import walk_tb
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import StateError
from streamcp.jit.compiler import address_of, direct
from streamcp.ledger.binding import Methods, Runner, new_struct
from streamcp.ledger.history import absent
from streamcp.ledger.history.absent import KEEPERS, PRESENT
from streamcp.ledger.history.parts import settle_history, unseal_all
from streamcp.ledger.layout import NONE
from streamcp.ledger.levels import change_levels
from streamcp.ledger.outcomes import path_words
from streamcp.ledger.store import Store, owned_node
from streamcp.methods.base.interface import Operation, Plan
from streamcp.paths.archive import Archive
from streamcp.settings.settings import Settings
from streamcp.state.format import VERSION
from streamcp.state.migrations import upgrade_series
from streamcp.state.packing import LIVE, unpack
from streamcp.state.retiming import CLOCK_SETTINGS, Retiming
from streamcp.state.schema import method_component, schema_of, versions
from streamcp.state.schemas.ledger import Checks, check_series, complete_series, supply_part
from streamcp.state.settings import other_settings, saved_settings

_NO_WORDS = np.empty(0)


def _address(check: Operation | None) -> int:
    return 0 if check is None else address_of(check)


class Checker:
    """Runs each component's compiled checks on the series of one store."""

    def __init__(self, settings: Settings, methods: Methods, store: Store) -> None:
        self._runner, scratch = Runner(settings, methods, store), owned_node(self, 2)
        components = [method_component(settings), "sets"]
        self._checks = np.zeros(len(components), Checks.DTYPE)
        for kind, component in enumerate(components):
            addresses = {"monitor": _address(schema_of("monitor").check_cell)}
            if methods.bindings[kind]["issue"]:
                for name in ("shared", "cell", "open", "learned"):
                    addresses[name] = _address(getattr(schema_of(component), f"check_{name}"))
            self._checks[kind] = new_struct(Checks, scratch=scratch, **addresses)[0]
        self.run_address: int = self._runner.run.ctypes.data
        self._arguments = self.run_address, self._checks.ctypes.data
        self._root, self.lock = store.root, threading.Lock()

    def check(self, index: int, keeper: int) -> None:
        if direct(check_series)(*self._arguments, index, keeper):
            Archive(path_words(self._root, index))

    def supply(self, node: int, number: int, reader: int, words: NDArray[np.float64]) -> None:
        direct(supply_part)(*self._arguments, node, number, reader, words.ctypes.data, len(words))

    def complete(self, index: int) -> None:
        direct(complete_series)(*self._arguments, index)


class Keeper:
    """Holds a loaded series' other parts, or the way to them, until compiled code asks for one."""

    _numbers = itertools.count(1)

    def __init__(self, name: str, parts: Mapping[int, Any], checker: Checker, path: str | None) -> None:
        self._name, self._parts, self._checker, self._path = name, parts, checker, path
        self.number = next(self._numbers)
        KEEPERS[self.number] = self

    def supply(self, node: int, number: int, key: int, reader: int) -> None:
        with self._checker.lock:  # A table's threads may ask at once.
            packed = None if key == PRESENT else self._parts.get(key, b"")
            try:
                self._checker.supply(node, number, reader, _NO_WORDS if packed is None else unpack(packed))
            except StateError as error:
                raise self.refusal(error) from None

    def refusal(self, error: StateError) -> StateError:
        remedy = "; drop it, or restore a copy" if self._path else ""
        return StateError(f"the state of series {self._name!r} is damaged, in {error}{remedy}", self._path)


def interrupted_an_event(traceback: TracebackType | None) -> bool:
    """Whether it arose while compiled code waited for a keeper. No `try` there could catch every Ctrl-C."""
    return any(frame.f_globals is vars(absent) for frame, _ in walk_tb(traceback))


def load_series(
    header: Mapping[str, Any],
    saved: Iterable[Mapping[int, Any]],
    settings: Settings,
    methods: Methods,
    store: Store,
) -> None:
    """Add the series that `decode_state` found, in the place of any with the same names."""
    old = saved_settings(header)
    _refuse_other_settings(header, old, settings, methods.plan)
    if header["version"] == VERSION and header.get("components") != versions(settings):
        raise StateError("the state was saved by a later release; upgrade streamcp")
    if header["has_sets"]:
        methods.bind_sets()
    if header.get("has_ensembles"):
        methods.bind_ensembles()
    if not header["series"]:
        return
    loader, names = Loader(header["version"], old, settings, methods, store), header["series"]
    store.drop_unopened(names)
    new = [name for name in names if name not in store.indices]
    put_back = store.back_up(name for name in names if name in store.indices)
    try:
        for name, parts in zip(names, saved, strict=True):
            loader.load(name, parts)
    except BaseException:
        store.drop(new)
        put_back()
        raise


def _refuse_other_settings(header: Mapping[str, Any], old: Settings, new: Settings, plan: Plan) -> None:
    adaptable = [*CLOCK_SETTINGS, *(["levels"] if plan.quantiles and not header["has_sets"] else [])]
    if changes := {
        name: getattr(new, name) for name in adaptable if getattr(new, name) != getattr(old, name)
    }:
        old = saved_settings(header, **changes)  # A delay in ticks takes the new unit.
    if differences := new.differences(old):
        raise other_settings(differences)
    if header["identity"] != plan.identity:
        raise other_settings(["the model is another one"])


class Loader:
    """Checks a series under the settings that it was saved with, and only then fits it to the new ones."""

    def __init__(self, version: int, old: Settings, new: Settings, methods: Methods, store: Store) -> None:
        self._version, self._old, self._methods, self._store = version, old, methods, store
        self._runner, self._places, self._retiming = Runner(new, methods, store), None, None
        if old.levels != new.levels:
            places = [old.levels.index(level) if level in old.levels else NONE for level in new.levels]
            self._places = np.array(places, np.int64)
            as_saved = replace(new, levels=old.levels)
            self._checker = Checker(as_saved, Methods(as_saved, as_saved.plan()), store)
        else:
            self._checker = Checker(new, methods, store)
        if any(getattr(old, name) != getattr(new, name) for name in CLOCK_SETTINGS):
            self._retiming = Retiming(old, new, version)

    def load_live(self, name: str, parts: Mapping[int, Any], path: str | None = None) -> Keeper:
        """The series is of use for as long as the result is kept."""
        keeper, packed = Keeper(name, parts, self._checker, path), parts.get(LIVE, b"")
        try:
            if self._version == VERSION:
                words = unpack(packed)
            else:
                words = upgrade_series(packed, self._version, self._old, versions(self._old))
            if not self._store.load(name, words):
                raise StateError("its tree of nodes")
            self._checker.check(self._store.indices[name], keeper.number)
        except StateError as error:
            raise keeper.refusal(error) from None
        return keeper

    def complete(self, name: str) -> None:
        self._checker.complete(self._store.indices[name])

    def load(self, name: str, parts: Mapping[int, Any]) -> None:
        keeper = self.load_live(name, parts)
        self.complete(name)
        del KEEPERS[keeper.number]
        if self._version < VERSION or self._places is not None or self._retiming:
            self._convert(name)

    def _convert(self, name: str) -> None:
        store, index, run = self._store, self._store.indices[name], self._runner.run.ctypes.data
        unseal_all(self._checker.run_address, index)
        if self._places is not None:
            change_levels(run, index, len(self._old.levels), self._places.ctypes.data)
        if self._retiming:
            try:
                store.load(name, self._retiming.apply(store.dump(name), self._methods.bindings))
            except StateError as error:
                raise StateError(
                    f"series {name!r} cannot resume with its times read this way: {error}"
                ) from None
        settle_history(run, index, self._version > 1 or self._retiming is not None)
