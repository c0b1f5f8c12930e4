from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from streamcp import Engine, EventError, Settings, SettingsError
from streamcp.events.reading import read_events
from streamcp.tables.rows import read_rows

CHRISTMAS = ("2024-12-25", "2024-12-26")


def test_a_holiday_goes_by_the_local_date():
    times = ["2024-12-24T10:59Z", "2024-12-24T11:00Z", "2024-12-26T10:59Z", "2024-12-26T11:00Z"]
    events = [{"time": time, "forecast": 0} for time in times]
    fleet = Engine(holidays="nz", timezone="Pacific/Auckland")._fleet
    assert read_events(fleet.encoder, events, {"time", "forecast"}).fields["holiday"].tolist() == [0, 1, 1, 0]
    assert read_rows(fleet, pl.DataFrame(events)).fields["holiday"].tolist() == [0, 1, 1, 0]


def test_tables_batches_and_calls_agree_and_state_remembers_the_dates():
    hours = np.arange(24 * 20)
    table = pl.DataFrame({"time": np.datetime64("2024-12-10", "ms") + hours.astype("m8[h]"), "forecast": 0.0})
    issued = table["time"] - timedelta(days=1)
    table = table.with_columns(issued=issued, actual=np.sin(hours) - 9 * (hours // 24 % 5 == 0))
    saved = Engine(holidays=[date(2024, 12, day) for day in (10, 15, 20, 25)], timezone="UTC").snapshot()
    expected = Engine.from_snapshot(saved).process(table)["lower_90"].to_list()
    assert expected != Engine.from_snapshot(saved, holidays="none").process(table)["lower_90"].to_list()
    events = table.to_dicts()
    for records in (
        Engine.from_snapshot(saved).feed(events).records,
        Engine.from_snapshot(saved).run(events),
    ):
        assert [record["lower_90"] for record in records] == expected


@pytest.mark.parametrize(
    "content",
    [
        "2024-12-26\n2024-12-25",
        '\ufeffname;date\r\n"Noël";"2024-12-25"\r\n\r\n# 2024\r\nx;2024-12-26 00:00\r\n',
    ],
)
def test_a_file_gives_its_dates(tmp_path, content):
    (path := tmp_path / "days.csv").write_bytes(content.encode())
    assert (
        Settings.of(holidays=str(path)).holidays
        == Settings.of(holidays=",".join(CHRISTMAS)).holidays
        == CHRISTMAS
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("XX", "unknown holidays"),
        ("GB-XYZ", "unknown holidays"),
        ("Atlantis", "neither a region"),
        (["25/12/2024"], "not a date"),
        (5, "takes a region"),
    ],
)
def test_holidays_that_cannot_be_read_are_refused(given, cause):
    with pytest.raises(SettingsError, match=cause):
        Settings.of(holidays=given)


def test_holidays_need_dates():
    with pytest.raises(EventError, match="holidays need dates"):
        Engine(holidays=CHRISTMAS).predict(0, time=5)
