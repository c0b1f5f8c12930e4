import json
import resource
import subprocess
import sys
from pathlib import Path

RUN = [sys.executable, "-m", "streamcp_connectors", "run", "--method", "auto", "--max-series", "3"]
HEADROOM = 150 * 2**20


def past_each_limit():
    """Lines, each with the cause for which it is refused, or None."""
    yield "x" * 200 * 2**20, "longer than 1,048,576 bytes"
    yield "[" * 500_000, "not JSON"
    yield {"forecast": 1e101}, "must lie between"
    yield {"forecast": 1, "time": 2**60}, "up to 2^53"
    yield {"forecast": 1, "series": "s" * 1001}, "longer than 1000 characters"
    yield {"forecast": 1, "x": {str(name): 1 for name in range(4097)}}, "more than 4,096 entries"
    for count in range(10_001):
        event = {"series": "crowded", "time": 1, "issued": -count, "forecast": 1}
        yield event, "more than 10,000 forecasts" if count == 10_000 else None
    for count in range(10_001):
        event = {"series": "split", "time": count, "horizon": count, "forecast": 1}
        yield event, "more than 10,000 pairs" if count == 10_000 else None
    yield {"series": "fourth", "forecast": 1}, "more than 3 series"
    for count in range(200_001):
        yield {"time": count, "actual": 1}, None


def test_input_past_each_limit_is_refused_under_a_memory_cap():
    lines, causes = zip(*past_each_limit(), strict=True)
    text = "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(RUN, text=True, **pipes) as process:
        print('{"forecast": 1}', file=process.stdin, flush=True)
        process.stdout.readline()
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + HEADROOM
        resource.prlimit(process.pid, resource.RLIMIT_AS, (cap, cap))
        out, errors = process.communicate(text, timeout=300)
    refusals = [line for line in errors.splitlines() if line.startswith("streamcp: line")]
    expected = [(number, cause) for number, cause in enumerate(causes, 2) if cause]
    for refusal, (number, cause) in zip(refusals, expected, strict=True):
        assert f"line {number}: " in refusal
        assert cause in refusal
    assert "more than 200,000 open forecasts" in errors
    assert (process.returncode, out.count("\n")) == (1, 20_000)
