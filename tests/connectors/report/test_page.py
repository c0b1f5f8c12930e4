import os
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import streamcp
from streamcp_connectors.report import page as page_module
from tests.connectors.report.samples import HOSTILE, Page, hourly, noise


def page_of(history, methods="split", levels=(90,), **settings):
    return Page(streamcp.backtest(history, methods, levels, **settings))


def test_the_page_opens_with_the_summarys_own_figures():
    result = streamcp.backtest(hourly(noise(3000)), ("split", "aci"), (80, 90))
    page = Page(result)
    assert "The 80% and 90% intervals held." in page["verdict"]
    for row in result.summary.iter_rows(named=True):
        figures = f"{row['coverage']:.1%} {row['width']:.3f} {row['winkler']:.3f}"
        assert f"{row['level']}% {row['method']} {figures}" in page["methods"]
    assert f"Use {page['deploy'].split()[6]}." in page["choice"]
    assert "Assumed delay: none" in page["notes"]


def test_a_report_is_an_ordinary_file_and_the_same_each_time(tmp_path):
    result = streamcp.backtest(hourly(noise(200)), "split")
    result.report(tmp_path / "report.html")
    (tmp_path / "plain").touch()
    assert (tmp_path / "report.html").read_bytes() == Page(result).raw
    assert os.stat(tmp_path / "report.html").st_mode == os.stat(tmp_path / "plain").st_mode


def test_a_report_that_fails_to_be_written_leaves_the_old_one(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("no space left")

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="no space"):
        streamcp.backtest(hourly(noise(50)), "split").report(tmp_path / "report.html")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.html", "old")]


def test_many_sure_hits_are_told_apart():
    page = page_of(hourly(noise(2000) * (np.arange(2000) % 2)))
    assert "50.0% were sure hits" in page["verdict"]
    assert "the others covered 80." in page["verdict"]


def test_breakdowns_are_on_the_local_clock_and_name_a_weak_hour():
    errors = noise(4800) * np.where(np.arange(4800) % 24 == 3, 8, 1)
    frame = hourly(errors).with_columns(
        pl.col("time").dt.replace_time_zone("UTC"),
        issued=pl.col("time").dt.truncate("6h").dt.replace_time_zone("UTC") - pl.duration(hours=1),
    )
    result = streamcp.backtest(frame, "split", timezone="Asia/Tokyo")
    page, time = Page(result), pl.col("time")
    assert "By hour: 12:00 got" in page["weak-spots"]
    assert "weekday" not in page["weak-spots"]
    assert page.breakdown("lead")["labels"] == [f"{hours} h" for hours in range(1, 7)]
    width = pl.col("upper_90") - pl.col("lower_90")
    keys = {"hour": time.dt.hour(), "weekday": time.dt.weekday(), "lead": time - pl.col("issued")}
    for by, key in keys.items():
        expected = (
            result.trials[0]
            .rows.group_by(key=key)
            .agg(
                coverage=pl.col("actual").is_between("lower_90", "upper_90").mean(),
                width=width.filter(width.is_finite()).mean(),
            )
            .sort("key")
        )
        for name in ("coverage", "width"):
            assert page.breakdown(by)["levels"][0][name] == pytest.approx(expected[name].to_list(), abs=1e-4)


def test_among_many_series_only_the_bad_one_is_flagged():
    frames = [hourly(noise(400, seed), f"meter {seed}") for seed in range(200)]
    page = page_of(pl.concat([*frames, hourly(noise(400) * np.exp(np.arange(400) / 50), "broken")]))
    series = page.breakdown("series")
    assert np.array(series["labels"])[series["levels"][0]["short"]].tolist() == ["broken"]
    assert page.lanes[0]["name"] == "broken"


def test_many_leads_are_pooled_and_rows_without_one_stand_apart():
    ahead = pl.when(pl.int_range(961) > 0).then(pl.duration(minutes=pl.int_range(961) % 96 + 1))
    leads = page_of(hourly(noise(961)).with_columns(issued=pl.col("time") - ahead)).breakdown("lead")
    assert (leads["labels"][0], leads["labels"][-1]) == ("1 min to 4 min", "(none)")
    assert leads["count"] == [40] * 24 + [1]


def test_rolling_coverage_is_a_trailing_mean_and_leaves_its_band_at_a_break():
    result = streamcp.backtest(hourly(noise(600) * np.repeat([1, 6], [400, 200])), "split")
    rolling = Page(result).data["views"][0]["rolling"]
    hits = result.intervals.select(pl.col("actual").is_between("lower_90", "upper_90")).to_series().to_numpy()
    curve = rolling["levels"][0]
    assert rolling["window"] == 200
    assert curve["coverage"] == pytest.approx(np.convolve(hits, np.ones(200) / 200, "valid"))
    assert (curve["independent"][0][0], curve["independent"][1][0]) == pytest.approx(
        (0.855, 0.938), abs=0.002
    )
    assert curve["coverage"][0] > curve["clustered"][0][0]
    assert curve["coverage"][-1] < curve["clustered"][0][-1]


def test_what_was_missing_repeated_or_refused_is_counted():
    rows = hourly(noise(100)).to_dicts()
    rows[10]["actual"] = rows[11]["actual"] = rows[20]["forecast"] = None
    rows[30]["forecast"] = float("inf")
    quality = page_of(pl.DataFrame([*rows[:50], *rows[55:], rows[5]]))["quality"]
    for tally in ("Scored 91", "No actual 2", "No forecast 1", "Skipped times 7", "Repeated 2", "Refused 1"):
        assert f"{tally} " in quality
    assert "row 31: forecast must be finite" in quality


def test_a_log_shows_revisions_and_only_the_first_refusals():
    events = [{"time": time, "forecast": 0, "actual": time % 7} for time in range(100)]
    quality = page_of([*events, {"time": 99, "actual": 3}, *[{"forecast": "soon"}] * 80])["quality"]
    assert "Revised 1 " in quality
    assert "Refused 80 " in quality
    assert quality.endswith("and 30 more.")


def test_names_from_the_data_stay_text():
    frame = pl.concat([hourly(np.arange(50), name) for name in (*HOSTILE, "a\u202eb\x00")])
    frame = frame.with_columns(pl.col("forecast").alias(HOSTILE[0]), group=pl.col("series"))
    result = streamcp.backtest(frame, "split", forecasts=(HOSTILE[0],))
    result.notes, result.refusals = [HOSTILE[1]], [streamcp.EventError(HOSTILE[2], 1)]
    page = Page(result)
    assert page.tags.count("script") == 1
    assert not {"img", "a"} & set(page.tags)
    assert all(name in page["stretches"] for name in (*HOSTILE, "a\\u202eb\\x00"))
    assert HOSTILE[0] in page["choice"]
    assert (page["notes"], page["refusals"]) == (HOSTILE[1], f"event 1: {HOSTILE[2]}")


BASE = hourly(noise(300))
TICKS = BASE.with_columns(time=pl.int_range(300) / 2)
ODD_HISTORIES = {
    "no rows": (BASE.clear(), "Nothing could be scored"),
    "no events": ([], "Nothing could be scored"),
    "no actuals": (BASE.with_columns(actual=pl.lit(None, pl.Float64)), "Nothing could be scored"),
    "one row": (BASE[:1], "a series needs at least 9 actuals"),
    "one bounded row": (BASE[:10], "10 forecasts scored"),
    "all unbounded": (BASE.with_columns(series=pl.int_range(300)), "Bring more history."),
    "exact forecasts": (BASE.with_columns(actual="forecast"), "100.0% covered 0 wide"),
    "no time": (BASE.drop("time"), "300 forecasts scored, with"),
    "ticks": (TICKS, "from 0 to 149.5,"),
    "ticks with leads": (TICKS.with_columns(issued=pl.col("time") - pl.int_range(300) % 3), "300 forecasts"),
    "named horizons": (BASE.with_columns(horizon=pl.Series(["near", "far", None] * 100)), "300 forecasts"),
    "a log with and without times": ([*TICKS.to_dicts(), {"forecast": 1, "actual": 2}], "301 forecasts"),
    "a wrong year": (
        pl.concat([BASE, BASE[:1].with_columns(time=datetime(9999, 1, 1))]),
        "from 4 Mar 2024 to 1 Jan 9999",
    ),
    "huge numbers": (BASE.with_columns(pl.col("forecast", "actual") * 1e97), "e+97 wide"),
}


@pytest.mark.filterwarnings("error", "ignore::streamcp.errors.FeedWarning")
@pytest.mark.parametrize("name", ODD_HISTORIES)
def test_an_odd_history_gets_a_page_that_says_what_it_can(name):
    history, expected = ODD_HISTORIES[name]
    page = page_of(history, ("split", "aci"))
    assert expected in page["verdict"]
    assert not {"nan", "nan%", "None", "inf"} & set(f"{page['verdict']} {page['methods']}".split())


def test_label_sets_are_judged_by_size_and_by_true_label():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(3), 1500)
    labels = ["cat", "dog", "owl"]
    frame = pl.DataFrame(chances, [f"p_{label}" for label in labels]).with_columns(
        actual=pl.Series([rng.choice(labels, p=row) for row in chances])
    )
    result = streamcp.backtest(frame, ("split", "aci"))
    page = Page(result)
    assert "The 90% sets held" in page["verdict"]
    assert f"{result.summary['coverage'][0]:.1%} {result.summary['width'][0]:.3f}" in page["methods"]
    assert "Winkler" not in page["methods"] + page["verdict"]
    assert page.breakdown("true label")["labels"] == labels


def test_fifty_levels_are_all_judged_and_five_are_charted():
    page = page_of(BASE, levels=range(50, 100))
    assert all(f"{level}% intervals" in page["verdict"] for level in range(50, 100))
    assert page.data["levels"] == [50, 62, 74, 87, 99]


@pytest.mark.parametrize("series", [1, 1000])
def test_a_million_rows_stay_under_ten_megabytes_with_every_miss_counted(series):
    forecast = 1e6 * noise(1_000_000)
    frame = pl.DataFrame({"forecast": forecast, "actual": forecast + noise(1_000_000, seed=1)})
    result = streamcp.backtest(frame.with_columns(series=pl.int_range(pl.len()) % series), "split")
    page = Page(result)
    assert len(page.raw) < 10_000_000
    assert len(page.lanes) == series
    misses = round(1_000_000 * (1 - result.summary["coverage"][0]))
    assert sum(sum(lane["levels"][0]["misses"]) for lane in page.lanes) == misses


def test_the_runners_up_are_thinned_alike(monkeypatch):
    monkeypatch.setattr(page_module, "FAN_NUMBERS", 70_000)
    _, *others = page_of(hourly(noise(30_000)), ("split", "aci", "dtaci")).data["views"]
    second, third = (len(view["lanes"][0]["skips"]) for view in others)
    assert second == pytest.approx(third, rel=0.05)
    assert second < 10_000


def test_a_method_that_ranks_last_for_falling_short_says_so():
    growing = noise(3000) * np.exp(np.arange(3000) / 1000)
    page = page_of(hourly(growing), ("split", "normalized"))
    assert "split fell short, which puts it behind those that held." in page["choice"]
    assert "split fell short 1." in page["methods"]


def sent(errors):
    """Bounds and quantiles that are right for standard normal errors."""
    forecast, frame = pl.col("forecast"), hourly(errors)
    reach = {
        "lower_90": -1.645,
        "upper_90": 1.645,
        "quantile_25": -0.674,
        "quantile_50": 0,
        "quantile_75": 0.674,
    }
    return frame.with_columns(**{name: forecast + shift for name, shift in reach.items()})


def test_quantiles_get_a_verdict():
    assert "Quantiles Held The furthest" in Page(streamcp.score(sent(noise(5000))))["quantile-verdict"]
    assert "Held so far" in Page(streamcp.score(sent(noise(100))))["quantile-verdict"]
    page = Page(streamcp.score(sent(noise(5000)).with_columns(pl.col("quantile_50") + 0.3)))
    assert "The 90% intervals held; some quantiles were off." in page["verdict"]
    assert (
        "Off their levels The furthest from its level was the 50% quantile, with 6"
        in page["quantile-verdict"]
    )
    assert page.data["views"][0]["quantiles"]["off"] == [False, True, False]


def test_totals_that_fall_short_are_in_the_headline():
    frame = hourly(noise(24 * 200)).with_columns(
        issued=pl.col("time").dt.truncate("1d") - pl.duration(hours=1)
    )
    rows = streamcp.backtest(frame, "split", paths=True).intervals
    assert "fell short" not in Page(streamcp.score(rows))["verdict"].lower()
    page = Page(streamcp.score(rows.with_columns(pl.col("total_lower_90", "total_upper_90") + 8)))
    assert "The 90% intervals held; the paths' totals fell short." in page["verdict"]
    assert page["verdict"].count("Fell short") == 1


def test_given_bounds_are_a_candidate_that_can_win_or_lose():
    frame = sent(noise(2000)).select(pl.exclude("^quantile.*$"))
    wide = page_of(frame.with_columns(pl.col("upper_90") + 3), levels=(80, 90))
    assert "lower than with given bounds" in wide["choice"]
    assert "streamcp run" in wide["deploy"]
    knowing = page_of(frame.with_columns(lower_90=pl.col("actual") - 0.1, upper_90=pl.col("actual") + 0.1))
    assert "Keep given bounds." in knowing["choice"]
    assert knowing["deploy"] == ""
    other_level = page_of(frame, levels=80)
    assert "90% given bounds 9" in other_level["methods"]
    assert "give --levels 90" in other_level["notes"]


def test_the_fan_shrinks_until_the_page_fits(monkeypatch):
    result = streamcp.backtest(hourly(noise(20_000)), "split")
    limit = len(Page(result).raw) - 100_000
    monkeypatch.setattr(page_module, "MOST_BYTES", limit)
    assert len(Page(result).raw) <= limit
