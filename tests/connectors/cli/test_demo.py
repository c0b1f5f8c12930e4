from pathlib import Path

from streamcp_connectors.cli.demo import water_flow_events


def test_each_forecast_is_made_before_its_reading():
    events = list(water_flow_events())
    largest_jump = max(
        range(1, len(events)), key=lambda n: abs(events[n]["actual"] - events[n - 1]["actual"])
    )
    before, jump = events[largest_jump - 1 : largest_jump + 1]
    assert abs(jump["forecast"] - before["actual"]) < abs(jump["forecast"] - jump["actual"])


def test_the_demo_prints_a_summary_and_writes_a_report(command):
    status, shown, _ = command("demo")
    assert (status, "--holidays" in shown) == (0, False)
    rows = [line.split() for line in shown.splitlines() if line.split()[:1] in (["auto"], ["aci"])]
    assert len(rows) == 6
    for _, level, _, coverage, *_ in rows:
        assert abs(float(coverage.strip("%")) - float(level.strip("%"))) < 4
    assert "<html" in Path("streamcp-demo.html").read_text(encoding="utf-8")
