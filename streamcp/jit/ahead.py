"""Compiles entry points before they are called."""

from types import ModuleType
from typing import Any, get_type_hints

import numba
from numba.core.dispatcher import Dispatcher

_NUMBERS = {int: numba.int64, float: numba.float64, bool: numba.boolean}


def _signature(function: Any) -> tuple[Any, ...] | None:
    """None if it takes arrays, whose annotations do not say how they lie."""
    hints = [hint for name, hint in get_type_hints(function.py_func).items() if name != "return"]
    kinds = tuple(_NUMBERS.get(hint) or getattr(hint, "TYPE", None) for hint in hints)
    return None if None in kinds else kinds


def compile_module(module: ModuleType) -> None:
    """Compile the module's own entry points that take only numbers and structs."""
    for function in vars(module).values():
        is_own = isinstance(function, Dispatcher) and function.__module__ == module.__name__
        if is_own and (signature := _signature(function)):
            function.compile(signature)
