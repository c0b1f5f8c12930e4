"""The checked mode must catch what it claims to."""

import subprocess
import sys
from pathlib import Path

import pytest

from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import allocate, free_tree

PROBE = """
import resource, sys
from tests.checked import install
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
install(sys.argv[1])
from tests.jit.test_checked import touch
assert touch(0, 0, False) == touch(4, 4, False) == 1
print("sound", flush=True)
touch({})
"""


@entry_point
def touch(written: int, read: int, is_freed: bool) -> float:
    node = allocate(5, 0)
    node[written] = 1.0
    if is_freed:
        free_tree(node)
    value = node[read]
    if not is_freed:
        free_tree(node)
    return value


@pytest.mark.parametrize(
    ("side", "arguments"),
    [("end", "0, 5, False"), ("start", "0, -3, False"), ("start", "5, 0, False"), ("end", "0, 0, True")],
    ids=["read past the end", "read before the start", "write into the slack", "read after freeing"],
)
def test_a_stray_access_stops_the_process(side, arguments):
    command = [sys.executable, "-c", PROBE.format(arguments), side]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.stdout == "sound\n", result.stderr
    assert result.returncode < 0
