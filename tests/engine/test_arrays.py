import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamcp import Engine, EventError

NAMES, START, STEP = np.array(["a", "b", "c"]), np.datetime64("2024-03-01T00:00"), np.timedelta64(1, "h")
LEADS = np.arange(1, 3)


@pytest.mark.parametrize(
    "settings",
    [{"timezone": "Asia/Tokyo", "quantiles": 50}, {"method": "aci", "monitor": True, "by": "lead"}],
)
def test_arrays_get_what_single_calls_get_in_c_order(settings):
    many, single, draw = Engine(**settings), Engine(**settings), np.random.default_rng(0)
    for now in START + STEP * np.arange(60):
        forecasts, actuals = draw.normal(size=(3, 2)).astype(np.float32), draw.normal(size=3)
        actuals[actuals > 1.5], wet = np.nan, draw.random((3, 1)) < 0.5
        asked = {"threshold": 0.5} if "quantiles" in settings else {}
        bounds = many.predict_many(
            np.asfortranarray(forecasts),
            series=NAMES[:, None],
            time=now + STEP * LEADS,
            issued=now,
            horizon=LEADS,
            x_wet=wet,
            **asked,
        )
        for place in np.ndindex(3, 2):
            lead, own = LEADS[place[1]], {"series": NAMES[place[0]], "x": {"wet": wet[place[0], 0]}, **asked}
            one = single.predict(forecasts[place], time=now + STEP * lead, issued=now, horizon=lead, **own)
            assert (bounds.lower[90][place], bounds.upper[0.9][place]) == one.bounds
            assert (bounds.n[place], bounds.status[place]) == (one.n, one.status)
            if asked:
                assert bounds.quantiles[50][place] == one.quantiles[50]
                assert bounds.probability_above[place] == one.probability_above
        settled = many.observe_many(actuals, series=NAMES, time=now + STEP)
        each = [
            single.observe(actual, series=name, time=now + STEP)
            for actual, name in zip(actuals, NAMES, strict=True)
        ]
        assert settled == ([record for own in each for record in own] if many.settings.monitor else None)
    assert (bounds.status == "ok").all()
    assert many.snapshot() == single.snapshot()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"forecasts": [[1, 2], [3, np.nan]]}, r"value 4: forecast must be finite, not nan \(at \[1, 1\]\)"),
        ({"forecasts": np.ma.masked_equal([[1, 2], [3, 4]], 2)}, "value 2: the event has no forecast"),
        ({"time": np.array(["2024-01-01", "2024-01-02"], "M8[D]")}, "value 3: the series mixes dates"),
        ({"time": np.array(["NaT", "2024-01-02"], "M8[D]")}, "value 1: time must be"),
        (
            {"time": [1, 2, 3]},
            r"do not broadcast to one shape: forecast \(2, 2\), series \(2, 1\), time \(3,\)",
        ),
        ({"forecasts": [[1, 2], [3]]}, "different lengths"),
    ],
)
def test_a_bad_value_raises_before_any_is_applied(change, cause):
    engine = Engine("split")
    engine.predict_many(np.zeros(3), series="old", time=[1, 2, 3])
    before = engine.snapshot(["old", "new"])
    with pytest.raises(EventError, match=cause):
        engine.predict_many(
            **{"forecasts": np.ones((2, 2)), "series": [["new"], ["old"]], "time": [4, 5]} | change
        )
    assert (engine.series, engine.snapshot(["old", "new"])) == (["old"], before)


def test_with_on_error_a_bad_value_costs_only_itself():
    engine, errors = Engine("split", limits=(0, 9)), []
    bounds = engine.predict_many([1, np.nan, 3], series=NAMES, time=1, on_error=errors.append)
    assert bounds.status.tolist() == ["warming_up", "refused", "warming_up"]
    np.testing.assert_array_equal(bounds.upper[90], [9, np.nan, 9])
    engine.observe_many([1, 2, "n/a"], series=NAMES, time=1, on_error=errors.append)
    assert [(error.position, error.event["series"]) for error in errors] == [(2, "b"), (3, "c")]
    assert (engine.counts.learned, engine.counts.refused) == (1, 2)


def test_a_frames_column_keeps_its_zone():
    times = pd.date_range("2024-03-01", periods=3, freq="h", tz="America/Lima")
    engine = Engine("split", timezone="Asia/Tokyo")
    engine.predict_many(pd.Series([1, 2, 3]), time=times)
    engine.observe_many(pl.Series([1, None, 3]), time=pl.Series(times))
    assert (engine.counts.learned, engine.counts.missing) == (2, 1)


def test_probabilities_get_sets():
    many, single, cats = Engine("split", 50), Engine("split", 50), np.linspace(0.6, 0.9, 8)
    for engine in (many, single):
        engine.feed([{"probabilities": {"cat": cat, "dog": 1 - cat}, "actual": "cat"} for cat in cats])
    found = many.predict_many(probabilities={"cat": [0.9, 0.1], "dog": [0.1, 0.9]}).sets[50]
    assert found.tolist() == [["cat"], ["dog"]]
    assert found[0] == single.predict(probabilities={"cat": 0.9, "dog": 0.1}).sets[50]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_any_shape_comes_back(shape):
    bounds = Engine(timezone="Asia/Tokyo").predict_many(np.zeros(shape), series="a", time=START)
    assert np.shape(bounds.upper[90]) == np.shape(bounds.status) == np.shape(bounds.n) == shape
