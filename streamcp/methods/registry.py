"""The methods by name. Each is a module that exports `METHOD`, imported when first asked for."""

from importlib import import_module

from streamcp.errors import SettingsError
from streamcp.methods.base.interface import Method

DEFAULT_METHOD = "auto"
METHOD_NAMES = (
    "auto",
    "split",
    "aci",
    "dtaci",
    "pid",
    "weighted",
    "normalized",
    "cqr",
    "retrieval",
    "rarecp",
)


def find_method(name: str) -> Method:
    if name not in METHOD_NAMES:
        raise SettingsError(f"unknown method {name!r}; choose from {', '.join(METHOD_NAMES)}")
    return _load(name)


def label_set_method() -> Method:
    """The method behind every other's answer to `probabilities`."""
    return _load("sets.method")


def _load(module: str) -> Method:
    method: Method = import_module(f"streamcp.methods.{module}").METHOD
    return method
