import os
import subprocess
import sys

import pytest

MODULE = """
from streamcp.jit.compiler import entry_point

@entry_point
def double(value: int) -> int:
    return 2 * value
"""
PROGRAM = """
import sys, first, second
from streamcp.jit.ahead import compiling_aside
sys.executable += sys.argv[1]
with compiling_aside(first.double, second.double):
    second.double(1)
print(first.double(21), sum(first.double.stats.cache_hits.values()))
"""


@pytest.mark.parametrize(("suffix", "hits"), [("", 1), ("-that-is-missing", 0)])
def test_another_process_compiles_meanwhile_if_one_can_start(tmp_path, suffix, hits):
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text(MODULE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "2"}
    command = [sys.executable, "-c", PROGRAM, suffix]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout == f"42 {hits}\n", result.stderr
