import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp.methods.auto.explanation import EXPLAINER
from streamcp.methods.auto.features import LocationFeatures, ScaleFeatures
from tests.accidents import moment

HOURS = np.arange(60 * 24)


def table(errors, **more):
    return pl.DataFrame({"time": map(moment, HOURS), "forecast": 100.0, "actual": 100 + errors, **more})


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=len(HOURS))


def explained(rows, hour, **fields):
    engine = streamcp.Engine(levels=(80, 90))
    engine.process(rows)
    return engine.predict(100.0, time=moment(len(HOURS) + hour), explain=True, **fields)


def test_every_feature_has_one_cause_but_for_the_scale_s_constant():
    constant = ScaleFeatures.DTYPE.names.index("intercept")
    center, scale = EXPLAINER.center_causes.values(), [*EXPLAINER.scale_causes.values(), [constant]]
    assert sorted(np.concatenate([*center])) == list(range(len(LocationFeatures.DTYPE) + 2))
    assert sorted(np.concatenate(scale)) == list(range(len(ScaleFeatures.DTYPE) + 2))


def test_a_feature_in_x_is_named_as_the_cause_of_a_correction():
    wind = noise(1)
    interval = explained(table(10 * wind + noise(), x_wind=wind), 0, x={"wind": 2})
    why = interval.explanation
    assert next(iter(why.center_causes)) == "x"
    assert (why.center, why.center_causes["x"]) == (pytest.approx(120, abs=2), pytest.approx(20, abs=2))
    assert interval.lower[80] < why.center < interval.upper[80]
    assert "a holiday, rival forecasts or a fault in the feed" not in why.center_causes


def test_a_noisy_hour_is_named_as_the_cause_of_a_wide_interval():
    rows = table(noise() * np.where(HOURS % 24 == 0, 6, 1))
    wide, usual = (explained(rows, hour).explanation for hour in (0, 1))
    assert next(iter(wide.scale_causes)) == "errors at this time of day"
    assert wide.scale_causes["errors at this time of day"] > 1.5
    assert wide.scale > 3 * usual.scale


def test_the_plain_interval_is_split_conformal_s():
    rows, split = table(noise()), streamcp.Engine("split", (80, 90))
    split.process(rows)
    plain, why = split.predict(100.0, time=moment(len(HOURS))), explained(rows, 0).explanation
    assert why.plain_lower == pytest.approx(plain.lower, abs=0.03)
    assert why.plain_upper == pytest.approx(plain.upper, abs=0.03)


def test_a_table_gets_columns_and_the_same_bounds(tmp_path):
    rows = table(noise().cumsum() / 5)
    engine, plain = streamcp.Engine(), streamcp.Engine().process(rows)
    result = engine.process(rows, explain=True)
    assert result.select(plain.columns).equals(plain)
    earlier = streamcp.Engine()
    earlier.process(rows[:-1])
    why = earlier.predict(100.0, time=rows["time"][-1], explain=True).explanation
    assert result.select("center", "scale", "plain_upper_90").row(-1) == (
        why.center,
        why.scale,
        why.plain_upper[90],
    )
    assert result["center_causes"][-1].startswith(next(iter(why.center_causes)))
    assert engine.process(rows[-5:], explain=True)["center"].is_null().all()
    with streamcp.Engine.open(tmp_path / "state", budget=0) as opened:
        assert opened.process(rows, explain=True).equals(result)


def test_a_textbook_method_has_nothing_to_explain():
    assert streamcp.Engine("split").predict(1.0, explain=True).explanation is None
    with pytest.raises(streamcp.SettingsError, match="explain"):
        streamcp.Engine("split").process(table(noise()), explain=True)
