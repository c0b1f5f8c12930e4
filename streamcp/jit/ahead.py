"""Compiles entry points before they are called."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.dispatcher import Dispatcher

from streamcp.jit.caching import is_cache_writable
from streamcp.jit.compiler import signature_of

# It leaves at once, since freeing the compiler's objects would keep the caller waiting for most of a second.
_HELPER = """
import gc, os
gc.disable()
import {0}, streamcp.jit.ahead as ahead
ahead.compile_module({0})
os._exit(0)
"""


def compile_module(module: ModuleType) -> None:
    """Compile the module's own entry points that take only numbers and structs."""
    for function in vars(module).values():
        is_own = isinstance(function, Dispatcher) and function.__module__ == module.__name__
        if is_own and (signature := signature_of(function)):
            function.compile(signature)


def _is_cached(function: Any) -> bool:
    return bool(function.overloads or function._cache.has_entries())


def start_python(code: str, variables: Mapping[str, str], output: int | None) -> subprocess.Popen[bytes]:
    """Another process that imports what this one would."""
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-c", code]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def _start_helper(module: str) -> subprocess.Popen[bytes] | None:
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    if is_python and numba.config.NUMBA_NUM_THREADS > 1 and is_cache_writable():
        with suppress(OSError):
            return start_python(_HELPER.format(module), {}, subprocess.DEVNULL)
    return None


@contextmanager
def compiling_aside(function: Any, meanwhile: Any) -> Iterator[None]:
    """While the block compiles `meanwhile`, let another process put `function` in the cache.

    If that fails, the function is compiled when it is first needed, as usual.
    """
    helper = None if _is_cached(function) or _is_cached(meanwhile) else _start_helper(function.__module__)
    try:
        yield
        if helper:
            helper.wait()
    finally:
        if helper:
            helper.kill()
            helper.wait()
