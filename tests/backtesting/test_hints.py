import numpy as np
import polars as pl
import pytest

import streamcp
from tests.connectors.report.samples import START, hourly, noise


def hints(frame, **settings):
    return [note for note in streamcp.backtest(frame, **settings).notes if "--" in note]


@pytest.mark.parametrize("per_day", [1, 24])
def test_days_that_are_far_worse_than_chance_point_to_holidays(per_day):
    def history(shift):
        steps = np.arange(100 * per_day)
        frame = hourly(noise(len(steps)) - shift * np.isin(steps // per_day, (63, 84)))
        time = START + pl.duration(hours=pl.int_range(pl.len()) * 24 // per_day)
        return frame.with_columns(time=time, issued=time.dt.truncate("1d") - pl.duration(hours=14))

    (hint,) = hints(history(12))
    assert "2024-05-06, 2024-05-27. If they are public holidays" in hint
    assert hints(history(0)) == hints(history(12), holidays="GB-ENG") == []


def test_holidays_that_no_method_reads_are_pointed_out():
    frame = hourly(noise(100))
    assert hints(frame, methods=["aci"], holidays="FR") == [
        "--holidays had no effect under aci; auto uses it."
    ]
    assert hints(frame, methods=["aci", "auto"], holidays="FR") == []


def test_a_comparison_with_pooled_leads_says_so():
    time = np.repeat(np.arange(100), 3)
    frame = pl.DataFrame(
        {"time": time, "issued": time - np.tile([1, 2, 3], 100), "forecast": 0, "actual": noise(100)[time]}
    )
    assert hints(frame, methods=("aci", "split")) == [
        "All leads are pooled under aci and split; to compare by lead, add --by lead."
    ]
    assert hints(frame, methods=("aci", "split"), by="lead") == hints(frame, methods="split") == []
