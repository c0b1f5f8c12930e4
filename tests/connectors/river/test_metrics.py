import math

import pandas as pd
import pytest
from river import conf, evaluate, metrics, utils

from streamcp_connectors.river import (
    ConformalRegressor,
    Coverage,
    SetCoverage,
    SetSize,
    Width,
    Winkler,
    iter_progressive_val_score,
    progressive_val_score,
)
from tests.connectors.river.scenarios import LastValue

BAND, EVERYTHING = conf.Interval(88, 112), conf.Interval(-math.inf, math.inf)
LINE = [({"t": t, "wait": 3}, float(t)) for t in range(100)]


def wrapper():
    return ConformalRegressor(LastValue(), method="split")


@pytest.mark.parametrize(("y", "level", "score"), [(112, 0.9, 24), (115, 0.9, 84), (87, 0.8, 34)])
def test_winkler_values(y, level, score):
    metric = Winkler(level).clone()
    metric.update(y, BAND)
    assert metric.get() == score


def test_weights_and_reverting():
    metric = Coverage() + Width() + Winkler()
    metric.update(100, BAND, 3)
    metric.update(115, BAND, 1)
    metric.update(115, EVERYTHING, 4)
    assert metric.get() == pytest.approx([7 / 8, 24, 39])
    assert repr(metric) == "Coverage: 87.50%\nWidth: 24 (4 unbounded)\nWinkler: 39 (4 unbounded)"
    metric.revert(115, EVERYTHING, 4)
    metric.revert(115, BAND, 1)
    assert repr(metric) == "Coverage: 100.00%\nWidth: 24\nWinkler: 24"


@pytest.mark.parametrize("missing", [None, math.nan, pd.NA])
def test_missing_labels_are_skipped(missing):
    metric, sets = Coverage() + Winkler(), SetCoverage()
    for y in (100, missing, 115):
        metric.update(y, BAND)
        sets.update(y, {100})
    metric.revert(missing, BAND)
    assert (metric.get(), sets.get()) == ([0.5, 54], 0.5)


def test_the_evaluation_skips_missing_labels_for_rivers_metrics_too():
    rows = [(x, math.nan if x["t"] % 5 == 4 else 3.0) for x, _ in LINE]
    assert progressive_val_score(rows, wrapper(), metrics.MAE() + Coverage()).get() == [
        pytest.approx(3 / 80),
        1,
    ]


def test_only_unbounded_intervals_are_worse_than_any_bounded_one():
    unbounded, bounded = Width(), Width()
    unbounded.update(0, EVERYTHING)
    bounded.update(0, conf.Interval(0, 100))
    assert bounded.is_better_than(unbounded)
    assert repr(bounded) == "Width: 100"


def test_set_metrics():
    metric = SetCoverage() + SetSize()
    for labels in ({"a"}, set(), {"a", "b"}, {"b", "c", "d"}):
        metric.update("a", labels)
    assert metric.get() == pytest.approx([0.5, 1.5])


def test_rivers_evaluation_is_told_where_to_go():
    with pytest.raises(TypeError, match=r"streamcp_connectors\.river\.progressive_val_score"):
        evaluate.progressive_val_score(LINE, wrapper(), Coverage())
    with pytest.raises(ValueError, match="SetSize metric is not compatible"):
        progressive_val_score(LINE, wrapper(), SetSize())


@pytest.mark.parametrize(
    ("timing", "lag"),
    [({}, 1), ({"delay": 5}, 5), ({"moment": "t", "delay": "wait"}, 3), ({"delay": lambda x, y: 7}, 7)],
)
def test_the_evaluation_honours_delay(timing, lag):
    recent = [utils.Rolling(kind, window_size=20) for kind in (Width, metrics.MAE)]
    progressive_val_score(LINE, wrapper(), recent, **timing)
    assert [metric.get() for metric in recent] == pytest.approx([2 * lag, lag])


def test_progress_is_printed_and_yielded(capsys):
    progressive_val_score(LINE, wrapper(), Coverage() + Width(), print_every=100, show_memory=True)
    assert capsys.readouterr().out.startswith("[100] Coverage: 100.00%, Width: 2 (9 unbounded) – ")
    reports = iter_progressive_val_score(LINE, wrapper(), Coverage() + Width(), delay=2, step=50)
    assert [(report["Step"], report["Coverage"].get()) for report in reports] == [(50, 1), (100, 1)]
