"""The compiled bounds against a twin that works from the records alone, by sorting."""

import lzma

import numpy as np
import pytest

import streamcp
from streamcp.errors import StateError
from streamcp.ledger.outcomes import path_words
from streamcp.paths.archive import Archive
from tests.paths.test_book import correlated, days, fed, new_engine, path
from tests.state import version_2
from tests.state.day_ahead import END
from tests.state.test_released_version_2 import EXPECTED

LEVELS, LENGTH = (70, 90), 6


def guarded(ordered, rank, tame, center, scale):
    """The values at a rank from each end."""
    low, high = ordered[[rank - 1, -rank]]
    if tame > rank:
        low = max(low, center - 3 * max(center - ordered[tame - 1], scale))
        high = min(high, center + 3 * max(ordered[-tame] - center, scale))
    return np.array([low, high])


def line_of(totals, past, forecast):
    errors, forecasts, centers = np.array([day["means"] for day in past]).T
    raw = errors + centers - forecasts
    slope = np.polyfit(forecasts, raw, 1)[0] * len(raw) / (len(raw) + 10)
    means = np.sort(forecast + raw + slope * (forecast - forecasts))
    ratio = np.abs(means - means.mean()).sum() / np.abs(errors - errors.mean()).sum()
    own, line = (each[-1 - len(raw) // 10] - each[len(raw) // 10] for each in (totals, LENGTH * means))
    weight = 0.7 / (1 + ratio**8) * (own < 3 * line and line < 3 * own and ratio < 3)
    return weight, LENGTH * means


def twin_bounds(past, centers, scales, forecast):
    """By target, level and side. The band's are standardised."""
    errors, count = np.array([day["errors"] for day in past]).reshape(-1, LENGTH), len(past)
    laid, least, most = centers + scales * errors, -errors.min(axis=1), errors.max(axis=1)
    below, above = (np.sort(side)[int(0.8 * count)] if count >= 40 else 0 for side in (least, most))
    excesses, totals = np.sort(np.maximum(least - below, most - above)), np.sort(laid.sum(axis=1))
    weight, line = line_of(totals, past, forecast) if count >= 40 else (0, totals)
    ordered = [excesses, totals, np.sort(laid.max(axis=1))]
    sizes = [(-(below + above) / 2, 1), (centers.sum(), scales.sum()), (centers.max(), scales.max())]
    bounds = np.tile([-np.inf, np.inf], (3, len(LEVELS), 1))
    for target, tails in enumerate((1, 2, 2)):
        rank = count
        for place, alpha in enumerate(1 - np.array(LEVELS) / 100):
            rate, step = alpha, 0.02 * 175 / max(count, 175) * min(1, 10 * alpha)
            for day in past:
                (low, high), (first, last) = day["bounds"][target, place], day["facts"][target]
                if np.isfinite(low) and day["is_whole"]:
                    rate = np.clip(
                        rate + step * (alpha - (first < low or last > high)), alpha / 8, 1.5 * alpha
                    )
            rank = min(rank, max(int(rate / tails * (count + 1) + 1e-9), 1))
            if (count + 1) * alpha + 1e-9 >= tails:
                reach = rank, min(int(alpha / tails * (count + 1) + 1e-9) + 7, count // 4 + 1), *sizes[target]
                low, high = own = guarded(ordered[target], *reach)
                if target == 1:
                    low, high = (1 - weight) * own + weight * guarded(line, *reach)
                bounds[target, place] = (low, high) if target else (-below - high, above + high)
    return bounds


def test_the_bounds_are_the_twins_as_paths_come_and_leave():
    random = np.random.default_rng(0)
    forecasts = np.repeat(random.uniform(-20, 20, 400), LENGTH)
    actuals = 0.95 * forecasts + correlated(len(forecasts))
    actuals[random.integers(400, size=40) * LENGTH + 2] = np.nan
    actuals[[25 * LENGTH + 1, 60 * LENGTH + 1, 70 * LENGTH + 4]] += 20, -20, 20  # Wild, but no failed days.
    events = [path(at, LENGTH, at - 1, actuals, forecasts[at]) for at in range(0, len(actuals), LENGTH)]
    past = []
    for record in fed(new_engine(LEVELS), events):
        lower, upper, own = (
            np.array(record["lower_90"]),
            np.array(record["upper_90"]),
            actuals[record["time"]],
        )
        if not np.isfinite(upper).all():
            continue
        centers, scales = (lower + upper) / 2, 0.375 * (upper - lower) + (upper - lower).mean() / 8
        bounds = twin_bounds(past, centers, scales, record["forecast"][0])
        for place, level in enumerate(LEVELS):
            band = np.maximum(centers + scales * bounds[0, place, 1], record[f"upper_{level}"])
            assert record[f"band_upper_{level}"] == pytest.approx(band)
            found = [
                record[f"{name}_{side}_{level}"] for name in ("total", "peak") for side in ("lower", "upper")
            ]
            assert found == pytest.approx(bounds[1:, place].ravel())
        errors, known = (own - centers) / scales, np.flatnonzero(~np.isnan(own))
        day = {"bounds": bounds, "is_whole": len(known) == LENGTH}
        day["errors"] = np.interp(range(LENGTH), known, errors[known])
        day["facts"] = [(errors.min(), errors.max()), [own.sum()] * 2, [own.max()] * 2]
        day["means"] = np.nanmean(own - centers), record["forecast"][0], centers.mean()
        past = [*past[-365:], day]
    assert record["path_n"] == 366


@pytest.mark.parametrize("field", ["level_count", "count", "length", "kept", "is_open"])
@pytest.mark.parametrize("value", [-1, 0, 2, 30_000])
def test_damaged_counts_are_refused(field, value):
    engine = new_engine()
    fed(engine, days(correlated(6 * 20)))
    archive = Archive(words := path_words(engine._fleet.store.root, 0).copy())
    assert len(archive.paths) == 20
    (archive.head if field.endswith("count") else archive.paths)[field][-1] = value
    with pytest.raises(StateError, match="its paths"):
        Archive(words)


def test_a_path_that_version_2_saved_is_still_a_repeat():
    engine = streamcp.Engine.from_snapshot(lzma.decompress((version_2.FOLDER / "auto.xz").read_bytes()))
    store = engine._fleet.store

    def saved():
        return Archive(path_words(store.root, store.indices["load"])).paths["first"].tolist()

    before = saved()
    sent = [event for event in version_2.events("auto", 0, version_2.SAVED_AT) if "rivals" in event]
    earlier, record = fed(engine, sent[-4:-2])
    assert record["path_n"] == earlier["path_n"] + 1 > 1
    assert saved() == before


def test_paths_that_version_2_saved_all_teach_as_they_did():
    engine = streamcp.Engine.from_snapshot(lzma.decompress((version_2.FOLDER / "auto.xz").read_bytes()))
    records = fed(engine, list(version_2.events("auto", version_2.SAVED_AT, END)))
    pairs = [pair for pair in zip(records, EXPECTED["auto"]["later"], strict=True) if "path_n" in pair[0]]
    assert len(pairs) == 6
    for now, then in pairs:
        assert now["path_n"] == then["path_n"]
        for name in ("band", "total", "peak"):  # Higher levels rested on a wild actual, which is now guarded.
            lower, upper = (np.array(then[f"{name}_{side}_80"]) for side in ("lower", "upper"))
            for side, bound in (("lower", lower), ("upper", upper)):
                assert np.all(abs(now[f"{name}_{side}_80"] - bound) < 0.1 * (upper - lower))
