import os
import subprocess
import sys

import pytest

from tests.jit.test_ahead import MODULE

PROGRAM = "from first import double; print(double(21), sum(double.stats.cache_hits.values()))"
# Permissions do not bind root, as whom tests may run.
READ_ONLY = """
import os, sys
def refuse_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        if str(arguments[0]).startswith({!r}):
            raise PermissionError(arguments[0])
sys.addaudithook(refuse_writes)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "first.py").write_text(MODULE)

    def run(read_only=None):
        code = (READ_ONLY.format(str(read_only)) if read_only else "") + PROGRAM
        folders = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "XDG_CACHE_HOME": str(tmp_path / "home")}
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | folders)

    return run


def test_a_cache_need_not_be_writable(run, tmp_path):
    assert run(read_only="/") == b"42 0\n"
    assert not list(tmp_path.rglob("*.nbi"))
    assert run() == b"42 0\n"
    assert run(read_only="/") == b"42 1\n"
    assert run(read_only=tmp_path / "cache") == b"42 1\n"


def test_a_damaged_cache_is_filled_again(run, tmp_path):
    run()
    for pattern, size in (("*.nbi", 0), ("*.nbc", 100)):
        os.truncate(next(tmp_path.rglob(pattern)), size)
        assert run() == b"42 0\n"
    assert run() == b"42 1\n"
