"""The only code that touches Numba's or LLVM's internals: compiler, pointers, SIMD and memory."""
