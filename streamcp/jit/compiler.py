"""How functions get compiled, cached on disk and called by address."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global

from streamcp.jit.caching import PortableCache
from streamcp.jit.pipeline import CompactCompiler, EntryCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILED_FOLDERS = ("jit", "kernels", "methods", "monitor", "ledger", "paths", "state/schemas")
"""Compiled code takes its kernels, structs and constants from these and from its own file."""
_PACKAGE = Path(__file__).parents[1]
_NUMBERS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_compiled = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)


def _register(function: Function, is_inlined: bool) -> Function:
    """Numba's own way compiles it again for each kind of caller, and passes inlining on to callees."""

    @cache
    def dispatcher() -> Any:
        options = {"forceinline": is_inlined, "no_cpython_wrapper": True, "pipeline_class": KernelCompiler}
        return _compiled(**options)(function)

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            kinds = tuple(map(types.unliteral, arguments))
            return types.Dispatcher(dispatcher()).get_call_type(self.context, kinds, keywords)

        def get_impl_key(self, signature: Any) -> Any:
            return dispatcher().get_overload(signature.args)

    infer_global(function, types.Function(Template))
    return function


def kernel(function: Function) -> Function:
    """Make a function callable from compiled code. Division by zero gives inf or NaN, as in NumPy."""
    return _register(function, is_inlined=False)


def inlined(function: Function) -> Function:
    """A kernel that is always merged into its caller."""
    return _register(function, is_inlined=True)


def _entry(function: Function, compiler: type[EntryCompiler], drops_gil: bool) -> Function:
    # Numba checks only the function's own file, so the cache's name covers all that it could draw on.
    function.__qualname__ = f"{function.__name__}_{_sources_digest()}"
    compiled = _compiled(nogil=drops_gil, forceinline=False, pipeline_class=compiler)(function)
    compiled._cache = PortableCache(function)
    return cast(Function, compiled)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and runs without the GIL."""
    return _entry(function, EntryCompiler, drops_gil=True)


def compact_entry_point(function: Function) -> Function:
    """For code whose loops are short, where unrolling and vectorising only cost time."""
    return _entry(function, CompactCompiler, drops_gil=True)


def atomic_entry_point(function: Function) -> Function:
    """It keeps the GIL, so no other Python code runs meanwhile, and it may use `jit/objects.py`."""
    return _entry(function, EntryCompiler, drops_gil=False)


def signature_of(function: Any) -> tuple[Any, ...] | None:
    """By its annotations. None if it takes arrays, since those do not say how they lie."""
    hints = [hint for name, hint in get_type_hints(function.py_func).items() if name != "return"]
    kinds = tuple(_NUMBERS.get(hint) or getattr(hint, "TYPE", None) for hint in hints)
    return None if None in kinds else kinds


@cache
def direct(function: Any) -> Callable[..., Any]:
    """Compile an entry point as it is annotated. The result skips Numba's choice of overload."""
    return cast(Callable[..., Any], function.compile(signature_of(function)))


@cache
def address_of(function: Any) -> int:
    """The same for compiled code, which calls the result with `invoke`."""
    direct(function)
    compiled = function.overloads[signature_of(function)]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@cache
def _sources_digest() -> str:
    digest = hashlib.sha256()
    for folder in COMPILED_FOLDERS:
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
