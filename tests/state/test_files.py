import os
import signal
import stat
import subprocess
import sys

import pytest

from streamcp import StateError
from streamcp.state import files, is_state_file, lock_state, replace_file, replacing

HOLD = """
import sys
from streamcp.state import files
{prepare}
with files.{call}(sys.argv[1]) as stream:
    if stream:
        stream.write(b"new" * 100_000)
    print("inside", flush=True)
    sys.stdin.read()
"""


def inside(call, path, prepare=""):
    command = [sys.executable, "-c", HOLD.format(call=call, prepare=prepare), path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"inside\n"
    return process


def kill(process):
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL


def test_a_kill_during_a_save_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "state").write_bytes(b"old")
    kill(inside("replacing", path))
    assert (os.listdir(tmp_path), path.read_bytes()) == (["state"], b"old")


def test_without_nameless_files_the_next_save_clears_up_after_a_kill(tmp_path, monkeypatch):
    (path := tmp_path / "state[1]").write_bytes(b"old")
    kill(inside("replacing", path, "files._open_nameless = lambda *_: None"))
    assert (len(os.listdir(tmp_path)), path.read_bytes()) == (2, b"old")
    monkeypatch.setattr(files, "_open_nameless", lambda *_: None)
    replace_file(path, [b"new"])
    assert (os.listdir(tmp_path), path.read_bytes()) == (["state[1]"], b"new")


def test_a_writer_may_close_the_stream(tmp_path):
    with replacing(tmp_path / "out") as stream, stream:
        stream.write(b"all")
    assert (tmp_path / "out").read_bytes() == b"all"


def test_permissions_and_links_are_kept(tmp_path):
    replace_file(path := tmp_path / "state", [b"1"])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    replace_file(link, [b"2"])
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes(), link.is_symlink()) == (0o640, b"2", True)


def test_a_missing_folder_is_reported_by_the_name_given(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere/state'"):
        replace_file(tmp_path / "nowhere" / "state", [b""])


def test_a_second_process_is_refused_until_the_first_is_killed(tmp_path):
    replace_file(path := tmp_path / "state", [b"STREAMCP"])
    (link := tmp_path / "link").symlink_to(path)
    first = inside("lock_state", path)
    try:
        replace_file(path, [b"STREAMCP, saved again"])
        for name in (path, link):
            with pytest.raises(StateError, match="in use by another process"), lock_state(name):
                pass
        assert is_state_file(path)
    finally:
        kill(first)
    with lock_state(path):
        pass
    assert sorted(os.listdir(tmp_path)) == ["link", "state"]
