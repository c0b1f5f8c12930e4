import json
import signal
import subprocess
import sys
import time

import pytest

import streamcp
from tests.made_events import pairs

RUN = [sys.executable, "-m", "streamcp_connectors", "run", "--method", "aci"]
EVENTS = pairs([n * 7 % 23 for n in range(60)], series="a")


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def run(text, *arguments):
    return subprocess.run(
        [*RUN, *map(str, arguments)], input=text, capture_output=True, text=True, timeout=300
    )


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*RUN, *map(str, arguments)], text=True, **pipes)


def send(process, events):
    for event in events:
        process.stdin.write(lines([event]))
        process.stdin.flush()
        yield process.stdout.readline()


@pytest.fixture(scope="module")
def clean():
    done = run(lines(EVENTS))
    assert done.returncode == 0
    return done.stdout


def test_records_are_the_engines_with_null_for_unbounded(clean):
    records = [json.loads(line) for line in clean.splitlines()]
    assert records[0] == {
        "series": "a",
        "time": 1,
        "forecast": 0,
        "lower_90": None,
        "upper_90": None,
        "n": 0,
        "status": "warming_up",
    }
    assert records[-1] == streamcp.Engine("aci").feed(EVENTS).records[-1]


def test_bad_lines_are_reported_by_number_and_lose_nothing_else(clean, tmp_path):
    text = (
        "\ufeff"
        + lines(EVENTS[:2])
        + '{"forecast": "soon"}\n\n[1, 2]\r\n'
        + lines(EVENTS[2:])
        + '{"forecast": 1, "ti'
    )
    done = run(text, "--rejects", tmp_path / "rejects")
    assert (done.returncode, done.stdout) == (1, clean)
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["line 3", "line 5", "line 64"]
    rejects = [json.loads(line) for line in (tmp_path / "rejects").read_text().splitlines()]
    assert rejects[0] == {
        "line": 3,
        "cause": "forecast must be a number, not 'soon'",
        "text": '{"forecast": "soon"}',
    }
    assert len(rejects) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_live_pipe_is_answered_at_once_and_resumes_after_a_signal(clean, tmp_path, number, request):
    # The command would inherit a signal that is ignored here, as SIGHUP is under nohup.
    inherited = signal.signal(number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(number, inherited))
    with start("--state", tmp_path / "state") as process:
        first = "".join(send(process, EVENTS[:30]))
        process.send_signal(number)
        assert process.wait(60) == 0
    assert first + run(lines(EVENTS[30:]), "--state", tmp_path / "state").stdout == clean


def test_state_is_saved_while_the_input_is_idle(tmp_path):
    with start("--state", tmp_path / "state", "--save-every", 0.5) as process:
        list(send(process, EVENTS[:1]))
        deadline = time.monotonic() + 30
        while not (tmp_path / "state").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
    assert streamcp.Engine.load(tmp_path / "state").counts.learned == 1


def test_a_file_that_was_stopped_part_way_goes_on_from_there(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    file, state = tmp_path / "events.jsonl", tmp_path / "state"
    file.write_text(lines({"forecast": 0, "actual": n % 23} for n in range(40_000)))
    with start(file, "--state", state) as process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        first += process.stdout.read()
    rest = run("", file, "--state", state)
    assert f"after line {first.count(chr(10))}" in rest.stderr
    assert first + rest.stdout == run("", file).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--method", "split"], "method was 'aci' and is now 'split'"),
        (["--levels", "high"], "80,90,95"),
        (["absent.jsonl"], "No such file"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_leaves_the_state(tmp_path, arguments, cause):
    streamcp.Engine("aci").save(tmp_path / "state")
    before = (tmp_path / "state").read_bytes()
    done = run(lines(EVENTS), "--state", tmp_path / "state", *arguments)
    assert (done.returncode, done.stdout, (tmp_path / "state").read_bytes()) == (2, "", before)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_flags_reach_the_engine():
    flags = [
        "--levels",
        "0.5,80",
        "--min",
        "-3",
        "--window",
        "20",
        "--step",
        "0.1",
        "--delay",
        "2",
        "--signed",
        "--option",
        "finite=true",
    ]
    engine = streamcp.Engine(
        "aci", (50, 80), limits=(-3, None), window=20, step=0.1, delay=2, signed=True, finite=True
    )
    assert json.loads(run(lines(EVENTS), *flags).stdout.splitlines()[-1]) == engine.feed(EVENTS).records[-1]


def test_with_reply_every_line_gets_one(command):
    good = lines([{"time": 1, "forecast": 1}, {"time": 1, "actual": 2, "id": 7}])
    text = good + "\nnonsense\n" + lines([{"forecast": "x", "id": "b"}])
    status, out, _ = command("run", "a.jsonl", "--method", "split", "--reply", a_jsonl=text)
    replies = [json.loads(line) for line in out.splitlines()]
    assert [reply["status"] for reply in replies] == ["warming_up", "accepted", "blank", "refused", "refused"]
    assert replies[1] == {"line": 2, "status": "accepted", "id": 7}
    assert replies[4] == {
        "line": 5,
        "status": "refused",
        "error": "forecast must be a number, not 'x'",
        "id": "b",
    }
    assert status == 1


def test_flags_name_the_fields_and_the_state_remembers_them(command):
    events = [{"meter": "a", "at": n, "after": {"model": 0, "mw": n}} for n in range(2)]
    flags = ["--series", "meter", "--time", "at", "--forecast", "after.model", "--actual", "after.mw"]
    command("run", "a.jsonl", "--method", "split", "--state", "s", *flags, a_jsonl=lines(events[:1]))
    record = json.loads(command("run", "b.jsonl", "--state", "s", b_jsonl=lines(events[1:]))[1])
    assert (record["series"], record["time"], record["n"]) == ("a", 1, 1)


@pytest.mark.parametrize("flag", ["--rejects", "--monitor"])
def test_no_output_lands_in_a_saved_state(command, tmp_path, flag):
    streamcp.Engine("aci").save(tmp_path / "other")
    status, _, err = command("run", "a.jsonl", flag, "other", a_jsonl="nonsense")
    assert status == 2
    assert "would damage a saved state" in err
