"""A number held within limits."""

from streamcp.jit.compiler import inlined


@inlined
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
