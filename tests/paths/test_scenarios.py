import numpy as np
import polars as pl
import pytest

import streamcp

STEPS = 12


def history(days, carried=0.9, seed=0):
    errors = np.random.default_rng(seed).normal(size=(days, STEPS))
    for step in range(1, STEPS):
        errors[:, step] = carried * errors[:, step - 1] + (1 - carried**2) ** 0.5 * errors[:, step]
    times = np.arange(days * STEPS)
    return pl.DataFrame(
        {"time": times, "issued": times // STEPS * STEPS - 1, "forecast": 10.0, "actual": 10 + errors.ravel()}
    )


def engine_and_tomorrow(days=200, carried=0.9, **settings):
    engine, table = streamcp.Engine(paths=True, **settings), history(days + 1, carried)
    engine.process(table.head(-STEPS))
    return engine, table.tail(STEPS).drop("actual")


@pytest.mark.parametrize("carried", [0.9, 0.0, -0.6])
def test_scenarios_keep_the_dependence_of_the_errors(carried):
    engine, tomorrow = engine_and_tomorrow(carried=carried)
    correlations = np.corrcoef(engine.scenarios(tomorrow).T)
    for lag in (1, 4):
        assert np.diag(correlations, lag).mean() == pytest.approx(carried**lag, abs=0.08)


def test_margins_match_the_quantiles_within_the_limits():
    engine, tomorrow = engine_and_tomorrow(quantiles=(5, 50, 80), limits=(None, 11.2))
    drawn = engine.scenarios(tomorrow, n=4000)
    expected = engine.process(tomorrow).select("quantile_5", "quantile_50", "quantile_80").to_numpy()
    np.testing.assert_allclose(np.percentile(drawn, [5, 50, 80], axis=0).T, expected, atol=0.01)
    assert drawn.max() == 11.2


def test_a_seed_repeats_them_in_the_rows_order_and_the_engine_is_left_as_it_was():
    engine, tomorrow = engine_and_tomorrow(40)
    before, drawn = engine.snapshot(), engine.scenarios(tomorrow, n=5, seed=1)
    assert drawn.shape == (5, STEPS)
    assert len(np.unique(drawn)) == drawn.size
    np.testing.assert_array_equal(engine.scenarios(tomorrow.reverse(), n=5, seed=1), drawn[:, ::-1])
    assert (engine.scenarios(tomorrow, n=5, seed=2) != drawn).any()
    assert engine.snapshot() == before


def test_a_young_series_warns_and_a_new_one_refuses():
    engine, tomorrow = engine_and_tomorrow(7)
    with pytest.warns(UserWarning, match="warming up"):
        assert np.isfinite(engine.scenarios(tomorrow)).all()
    with pytest.raises(streamcp.StreamcpError, match="warming up"):
        streamcp.Engine(paths=True).scenarios(tomorrow)


@pytest.mark.parametrize("request_", [{"n": 0}, {"n": 2.5}, {"n": 10**7}, {"seed": -1}, {"seed": None}])
def test_a_bad_request_is_refused_by_name(request_):
    engine, tomorrow = engine_and_tomorrow(2)
    with pytest.raises(streamcp.SettingsError, match=rf"\b{next(iter(request_))}\b"):
        engine.scenarios(tomorrow, **request_)


def test_a_table_gives_what_its_paths_give_as_events():
    table = history(40).with_columns(pl.when(pl.col("time") % 50 > 0).then("actual"))
    events = table.group_by("issued", maintain_order=True).agg(pl.all()).to_dicts()
    records = streamcp.Engine("split", paths=True).feed(events).records
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    rows = streamcp.Engine("split", paths=True).process(shuffled).sort("time")
    for name in ("band_lower_90", "total_upper_90", "peak_lower_90", "path_n"):
        expected = np.concatenate([np.broadcast_to(record[name], STEPS) for record in records])
        np.testing.assert_array_equal(rows[name].to_numpy(), expected)
    assert rows["path_status"][-1] == "ok"


def portfolio(first_days):
    """Series whose errors are correlated by a half, but for "c", which moves against them."""
    common, tables = history(151)["actual"] - 10, []
    for seed, (name, first) in enumerate(first_days.items(), start=1):
        errors = (history(151, seed=seed)["actual"] - 10 + (-common if name == "c" else common)) / 2**0.5
        tables.append(history(151).with_columns(series=pl.lit(name), actual=10 + errors)[first * STEPS :])
    table, engine = pl.concat(tables), streamcp.Engine(paths=True)
    engine.process(table.filter(pl.col("time") < 150 * STEPS))
    return engine, table.filter(pl.col("time") >= 150 * STEPS)


def test_series_move_together_as_they_did_on_the_days_that_they_share():
    engine, tomorrow = portfolio({"a": 0, "b": 47, "c": 20})
    drawn = engine.scenarios(tomorrow)
    correlations = np.corrcoef(drawn.reshape(-1, 3, STEPS).sum(axis=2).T)
    assert correlations[0, 1:] == pytest.approx([0.5, -0.5], abs=0.15)
    np.testing.assert_array_equal(engine.scenarios(tomorrow.reverse()), drawn[:, ::-1])
    alone = engine.scenarios(tomorrow.filter(series="b"))
    np.testing.assert_array_equal(np.sort(drawn[:, STEPS : 2 * STEPS], axis=0), np.sort(alone, axis=0))


def test_a_young_series_follows_the_others():
    engine, tomorrow = portfolio({"a": 0, "b": 143})
    with pytest.warns(UserWarning, match="series 'b' is warming up"):
        drawn = engine.scenarios(tomorrow)
    assert np.corrcoef(drawn.reshape(-1, 2, STEPS).sum(axis=2).T)[0, 1] > 0.5
