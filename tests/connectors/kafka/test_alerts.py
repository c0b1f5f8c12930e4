"""The example alert rules, against Prometheus' own tool and the metrics that a worker has."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import orjson
import pytest
from prometheus_client import generate_latest

from streamcp_connectors.kafka.metrics import Metrics

RULES = Path(__file__).parents[3] / "examples" / "kafka" / "alerts.yaml"


def test_the_rules_name_only_metrics_that_exist():
    metrics = Metrics((90,), ["in"])
    metrics.show_lag({("in", 0): 0}, {})
    served = generate_latest(metrics.registry).decode()
    named = re.findall(r"streamcp_\w+(?:\{[^}]*\})?", RULES.read_text())
    assert len(named) > 10
    assert [name for name in named if not re.search(f"^{re.escape(name)}[ {{]", served, re.MULTILINE)] == []


def test_promtool_accepts_the_rules_and_a_worker_that_is_behind_fires_one(tmp_path):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs promtool on PATH")
    lag = {"series": 'streamcp_lag_seconds{job="streamcp",topic="in",partition="0"}', "values": "0+60x20"}
    fired = {
        "exp_labels": {"job": "streamcp", "topic": "in"},
        "exp_annotations": {"summary": "Input has waited for over five minutes."},
    }
    expected = [
        {"eval_time": time, "alertname": "StreamcpBehind", "exp_alerts": alerts}
        for time, alerts in (("8m", []), ("12m", [fired]))
    ]
    case = {"interval": "1m", "input_series": [lag], "alert_rule_test": expected}
    (tmp_path / "cases.json").write_bytes(orjson.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", tmp_path / "cases.json"], check=True)
