from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from streamcp.errors import TableError
from streamcp_connectors.files import Choices, load

START = datetime(2025, 6, 9)
FORECASTS = np.round(900 + 100 * np.sin(np.arange(96) * np.pi / 12))
ACTUALS = FORECASTS + np.random.default_rng(0).integers(-9, 10, 96)


def table(columns, minutes=60, start=START, suffix="", time="time"):
    count = len(next(iter(columns.values())))
    times = [f"{start + timedelta(minutes=minutes * n)}{suffix}" for n in range(count)]
    return pl.DataFrame({time: times, **columns}).fill_nan(None).write_csv()


@pytest.fixture
def join(save):
    def run(*contents, habits=None, timezone=None, missing=(), **flags):
        paths = [save(content, f"{number}.csv") for number, content in enumerate(contents)]
        choices = Choices(**flags).following(habits) if habits else Choices(**flags)
        return load(paths, choices, timezone=timezone, missing=missing, partial=bool(habits))

    return run


def pairs(loaded):
    return loaded.frame["forecast", "actual"].rows()


def checks(loaded):
    return [note for note in loaded.notes if note.startswith("Check") or "--missing" in note]


RIGHT = list(zip(FORECASTS, ACTUALS, strict=True))
HOURS = table({"forecast": FORECASTS})


@pytest.mark.parametrize(
    ("hours", "zone"), [(3, "Europe/Istanbul"), (1, "Europe/London"), (-7, "US/Pacific")]
)
def test_utc_beside_an_unnamed_clock(join, hours, zone):
    forecasts = table({"forecast": FORECASTS}, start=START - timedelta(hours=hours), suffix="Z")
    with pytest.raises(TableError, match=f"actuals of {abs(hours)} h .* --timezone, or give --utc"):
        join(forecasts, table({"actual": ACTUALS}))
    assert pairs(join(forecasts, table({"actual": ACTUALS}), timezone=zone)) == RIGHT


def test_it_is_utc_too_only_if_the_values_show_it(join):
    assert pairs(join(HOURS, table({"actual": ACTUALS}, suffix="+00:00"))) == RIGHT
    with pytest.raises(TableError, match="--timezone, or give --utc"):
        join(HOURS, table({"actual": ACTUALS[:3]}, suffix="+00:00"))


def test_a_forecaster_may_be_late_or_biased(join):
    late = join(HOURS, table({"actual": np.roll(ACTUALS, -2)}))
    assert "the forecasts fit the actuals of 2 h earlier far better" in checks(late)[0]
    assert checks(join(HOURS, table({"actual": 1.3 * ACTUALS}))) == []
    assert "about 3 times" in checks(join(HOURS, table({"actual": 3 * ACTUALS})))[0]


def test_rare_sales_are_no_other_unit(join):
    sales = np.where(np.arange(96) % 30, 0, 1)
    assert checks(join(table({"forecast": [0.01] * 96, "actual": sales}))) == []


@pytest.mark.parametrize(
    ("forecast", "actual", "minutes", "factor"),
    [
        ("Forecast (MW)", "Actual (kW)", 60, 1000),
        ("forecast_mw", "actual_gw", 60, 0.001),
        ("Forecast [MW]", "Actual [MWh]", 15, 0.25),
        ("forecast", "actual", 60, 100),
    ],
)
def test_two_units_need_their_factor(join, forecast, actual, minutes, factor):
    content = table({forecast: FORECASTS, actual: ACTUALS * factor}, minutes)
    with pytest.raises(TableError, match=f"give --forecast-factor {factor}") as error:
        join(content)
    assert forecast in str(error.value)
    assert actual in str(error.value)
    loaded = join(content, forecast_factor=factor)
    for one in (loaded, join(content, habits=loaded.habits)):
        assert (pairs(one), checks(one)) == ([(f * factor, a * factor) for f, a in RIGHT], [])


def test_values_that_agree_overrule_their_headers(join):
    assert pairs(join(table({"Forecast (MW)": FORECASTS, "Actual (kWh)": ACTUALS}, 15))) == RIGHT


def quarters(values):
    return (np.repeat(values, 4).reshape(-1, 4) + np.array([-30, -10, 10, 30])).ravel()


@pytest.mark.parametrize(("how", "share"), [("sum", 4), ("mean", 1)])
@pytest.mark.parametrize("finer", ["actual", "forecast"])
def test_hours_beside_quarter_hours(join, finer, how, share):
    values = {"forecast": FORECASTS, "actual": ACTUALS}
    contents = [
        table({role: quarters(own / share)}, 15) if role == finer else table({role: own})
        for role, own in values.items()
    ]
    with pytest.raises(TableError, match=f"the steps differ.*every 15 minutes.*the {how} fits best"):
        join(*contents)
    assert pairs(join(*contents, aggregate=how)) == RIGHT
    assert join(*contents, aggregate="none").frame["actual"].count() == 96


def test_they_may_share_a_table(join):
    sparse = np.where(np.arange(384) % 4, np.nan, np.repeat(FORECASTS, 4))
    content = table({"forecast": sparse, "actual": quarters(ACTUALS / 4)}, 15)
    with pytest.raises(TableError, match="give --aggregate sum"):
        join(content)
    assert pairs(join(content, aggregate="sum")) == RIGHT


def test_forecasts_of_instants_meet_their_own(join):
    readings = np.repeat(ACTUALS, 4) + np.tile([0, 40, 60, 40], 96)
    assert pairs(join(HOURS, table({"actual": readings}, 15))) == RIGHT


@pytest.mark.parametrize("forecasts_time", ["Interval start", "Interval end"])
def test_quarter_hours_that_are_named_by_their_end(join, forecasts_time):
    start = START + timedelta(hours=forecasts_time.endswith("end"))
    forecasts = table({"forecast": FORECASTS}, start=start, time=forecasts_time)
    actuals = table({"actual": quarters(ACTUALS)}, 15, START + timedelta(minutes=15), time="Interval end")
    assert pairs(join(forecasts, actuals, aggregate="mean")) == RIGHT


def test_a_local_day_has_all_its_hours(join):
    days = table({"forecast": [24.0, 25, 24, 24, 24]}, 1440, datetime(2024, 11, 2))
    hours = table({"actual": [1.0] * 120}, start=datetime(2024, 11, 2, 5), suffix="Z")
    loaded = join(days, hours, aggregate="sum", timezone="America/Chicago")
    assert loaded.frame["actual"].to_list() == [24, 25, 24, 24, None]


def test_a_later_morning_is_held_to_the_forecasts_step(join):
    morning = table({"actual": [1, 2, 3, 4, 5, -999, 7, 8, 9]}, 15)
    habits = join(HOURS, table({"actual": ACTUALS})).habits
    with pytest.raises(TableError, match="the steps differ"):
        join(morning, habits=habits)
    assert join(table({"actual": ACTUALS[:9]}, 120), habits=habits).frame.height == 9
    habits = join(HOURS, table({"actual": quarters(ACTUALS)}, 15), aggregate="mean").habits
    assert join(morning, habits=habits, missing=(-999,)).frame["actual"].to_list() == [2.5, None, None]


@pytest.mark.parametrize("mark", [0, -999, 9999])
def test_a_mark_of_an_outage_is_pointed_out(join, mark):
    actuals = np.where(np.arange(96) % 12, ACTUALS, mark)
    content = table({"forecast": FORECASTS, "actual": actuals})
    note = f"8.3% of the actuals are exactly {mark}, far from the rest."
    loaded = join(content)
    for one in (loaded, join(table({"actual": actuals}), habits=loaded.habits)):
        assert checks(one) == [f"{note} If that marks a missing reading, give --missing {mark}."]
    assert checks(join(content, missing=(mark,))) == []


def test_a_nights_zeros_are_no_mark(join):
    sun = np.maximum(FORECASTS - 900, 0)
    actuals = np.round(sun * ACTUALS / FORECASTS, 2)
    loaded = join(table({"forecast": sun, "actual": actuals}))
    assert checks(loaded) == checks(join(table({"actual": actuals}), habits=loaded.habits)) == []


def test_a_number_for_each_days_batch_is_no_group(join):
    def grouped(groups):
        return table({"forecast": FORECASTS, "actual": ACTUALS, "GROUP": groups})

    loaded = join(batches := grouped(np.arange(96) // 24))
    assert "group" not in loaded.frame.columns
    assert "group" not in join(grouped([5] * 96), habits=loaded.habits).frame.columns
    assert "group" in join(batches, group="GROUP").frame.columns
    assert "group" in join(grouped(np.arange(96) % 24)).frame.columns


@pytest.mark.parametrize("flags", [{}, {"actual": "Wind Onshore"}])
def test_wind_meets_wind_under_two_rows_of_headers(join, flags):
    forecasts = ",Solar,Wind Onshore\n2025-06-09 00:00,1,2\n"
    actuals = ",Solar,Wind Onshore\n,Actual Aggregated,Actual Aggregated\n2025-06-09 00:00,3,4\n"
    assert pairs(join(forecasts, actuals, forecast=("Wind Onshore",), **flags)) == [(2, 4)]


def test_one_odd_day_stops_no_morning(join):
    habits = join(HOURS, table({"actual": ACTUALS}, suffix="Z")).habits
    late = join(HOURS, table({"actual": np.roll(ACTUALS, 2)}, suffix="Z"), habits=habits)
    assert checks(late)[0].startswith("Check the times")
    assert checks(join(HOURS, table({"actual": ACTUALS / 3}), habits=habits)) == []
    assert "about 1,000 times" in checks(join(HOURS, table({"actual": ACTUALS * 1000}), habits=habits))[0]


def test_a_first_actual_without_a_zone_after_forecasts_in_utc(join, save):
    habits = load([save(table({"forecast": FORECASTS}, suffix="Z"))], partial=True).habits
    with pytest.raises(TableError, match="--timezone, or give --utc"):
        join(table({"actual": ACTUALS}), habits=habits)
    assert join(table({"actual": ACTUALS}), habits=habits, utc=True).frame.height == 96


def test_a_median_that_is_the_forecast_stays_a_quantile_on_later_mornings(join):
    content = table({"P10": FORECASTS - 9, "P50": FORECASTS, "P90": FORECASTS + 9, "actual": ACTUALS})
    first = join(content)
    assert "forecast_p50" in first.frame.columns
    assert join(content, habits=first.habits).frame.equals(first.frame)
