"""The only code that touches Numba's or LLVM's internals: compiler, pointers, SIMD and memory."""

from streamcp.jit.listening import on_first_compilation

__all__ = ["on_first_compilation"]
