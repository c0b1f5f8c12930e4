import numba

from streamcp.jit.compiler import kernel
from streamcp.jit.pipeline import EntryCompiler


@kernel
def long_enough_to_stay_a_call(unused, value, count):
    for step in range(count):
        for power in (1.5, 2.5, 3.5, 4.5, 5.5, 6.5):
            value = (value + step) ** power % 7 + (value * power) // 3
    return value


def test_an_entry_points_kernels_leave_no_symbol_for_a_later_caller_to_bind_to():
    def caller(value, count):
        return long_enough_to_stay_a_call(0, value, count) + long_enough_to_stay_a_call(0, 2 * value, count)

    entry = numba.njit(pipeline_class=EntryCompiler)(caller)
    assert entry(1.0, 5) == numba.njit(caller)(1.0, 5)
    code = next(iter(entry.inspect_llvm().values()))
    assert "define private" in code
    assert "define internal" not in code
