"""How functions get compiled, cached on disk and called by address."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_OWN_IMPORT = re.compile(r"^from (streamcp[\w.]*) import", re.MULTILINE)


class _LinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A kernel's code, which is only ever linked into entry points.

    Numba would optimise it and make machine code of it, and again with each kernel that calls it. Skipping
    that takes a quarter off the first run.
    """

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def _optimize_functions(self, _module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


_jitable = partial(register_jitable, error_model="numpy", pipeline_class=_KernelCompiler)


def kernel(function: Function) -> Function:
    """Make a function callable from compiled code. Division by zero gives inf or NaN, as in NumPy."""
    return cast(Function, _jitable()(function))


def inlined(function: Function) -> Function:
    """A kernel that is always merged into its caller."""
    return cast(Function, _jitable(forceinline=True)(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and runs without the GIL."""
    # Numba checks only the function's own file, so the cache's name also covers what that file imports.
    sources = _with_imports(Path(cast(str, sys.modules[function.__module__].__file__)))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:12]}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def address_of(function: Any, argument: Any) -> int:
    """Compile an entry point for one argument type. Compiled code calls the result with `invoke`."""
    function.compile((argument,))
    compiled = function.overloads[(argument,)]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def integer_overload(function: Any, argument_count: int) -> Callable[..., int]:
    """Compile an entry point for integer arguments. The result skips Numba's choice of overload."""
    return cast(Callable[..., int], function.compile((numba.int64,) * argument_count))


@cache
def _with_imports(path: Path) -> frozenset[Path]:
    modules = _OWN_IMPORT.findall(path.read_text(encoding="utf-8"))
    files = [_ROOT.joinpath(*module.split(".")).with_suffix(".py") for module in modules]
    return frozenset([path]).union(*(_with_imports(file) for file in files if file.exists()))
