"""The only code that touches Numba's or LLVM's internals: compiler, pointers, SIMD and memory."""

from streamcp.jit.caching import is_cache_writable
from streamcp.jit.listening import on_first_compilation

__all__ = ["is_cache_writable", "on_first_compilation"]
