import shlex
import sys

import pytest

from streamcp_connectors.files import Choices, load
from streamcp_connectors.files.backtesting import backtest_loaded
from tests.connectors.kafka.scene import wait_until
from tests.connectors.report.samples import Page, hourly, noise

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.parametrize("client", ["kafka-python"])
def test_the_reports_kafka_command_serves_calibrated_intervals(scene, monkeypatch):
    monkeypatch.chdir(scene.folder)
    hourly(noise(300), "north").write_csv("load.csv")
    result = backtest_loaded(load(["load.csv"], Choices()), ["split"])
    words = shlex.split(Page(result).exact("deploy-kafka"))
    result.trials[0].engine.save(words[words.index("--warm-start") + 1])
    own = {
        "--bootstrap-servers": scene.broker.address,
        "--input": f"{scene.input},{scene.create(f'{scene.group}-actuals')}",
        "--output": scene.output,
        "--group": scene.group,
    }
    for flag, value in own.items():
        words[words.index(flag) + 1] = value
    scene.send([{"series": "north", "time": "2024-03-16T12:00", "forecast": 100}])
    worker = scene.launch([sys.executable, "-m", "streamcp_connectors", *words[1:]])
    scene.catch_up()
    (record,) = wait_until(lambda: scene.values(scene.output), "the interval")
    assert (record["n"], record["status"], worker.stop()) == (300, "ok", 0)
