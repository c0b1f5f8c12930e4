"""What each component saves. Its file in `schemas/` exports a `SCHEMA`, which is frozen in `layouts/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from streamcp.jit.pointers import Struct
from streamcp.methods.base.interface import Operation
from streamcp.settings.settings import Settings


@dataclass(frozen=True)
class Schema:
    """The checks are entry points that `require` whatever compiled code would take on trust.

    They run in the order below. The ledger has already checked the sizes that the method's `Plan` gives.
    """

    version: int
    """Raise it when the layout changes after a release, and migrate the older one."""
    structs: Sequence[type[Struct]] = ()
    constants: Mapping[str, int] = field(default_factory=dict)
    """Links, offsets and sizes: all else that it takes to find a word."""
    uses: Sequence[str] = ()
    """The components whose nodes lie within this one's."""
    check_shared: Operation | None = None
    """For `call.shared`, once a series."""
    check_cell: Operation | None = None
    """For each `call.cell`."""
    check_open: Operation | None = None
    """For the memo and note of each forecast that may yet reach `learn`."""
    check_learned: Operation | None = None
    """For the memo and `call.ticket` of each forecast that may reach `revise`."""

    def layout(self) -> dict[str, Any]:
        structs = {struct.__name__.lstrip("_"): struct.DTYPE for struct in self.structs}
        if len(structs) < len(self.structs):
            raise TypeError("two structs of one schema have the same name")
        fields = {name: {key: kind[key].name for key in kind.names or ()} for name, kind in structs.items()}
        return {"structs": dict(sorted(fields.items())), "constants": dict(sorted(self.constants.items()))}


def structs_in(*modules: ModuleType, but: Sequence[type[Struct]] = ()) -> list[type[Struct]]:
    """All that the modules define, so that a new one cannot be overlooked."""
    names = {module.__name__ for module in modules}
    return [struct for struct in Struct.__subclasses__() if struct.__module__ in names and struct not in but]


def constants_in(module: ModuleType, names: str) -> dict[str, int]:
    return {name.lstrip("_"): getattr(module, name) for name in names.split()}


def schema_of(component: str) -> Schema:
    schema: Schema = import_module(f"streamcp.state.schemas.{component}").SCHEMA
    return schema


def method_component(settings: Settings) -> str:
    return "plain_retrieval" if settings.options.get("plain") else settings.method


def versions(settings: Settings) -> dict[str, int]:
    """The version of each component that a series may hold under these settings."""
    return _versions(method_component(settings))


@cache
def _versions(method: str) -> dict[str, int]:
    names = ["ledger", "monitor", "paths", "sets", method]
    for name in names:
        names += schema_of(name).uses
    return {name: schema_of(name).version for name in names}
