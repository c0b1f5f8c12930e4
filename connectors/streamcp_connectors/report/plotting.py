"""One series' intervals and misses as a plotly figure, for a notebook."""

from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

from streamcp.backtesting import Scored
from streamcp.errors import SettingsError
from streamcp.settings import nearest_to_90, tidy_level
from streamcp_connectors.report.history import History
from streamcp_connectors.report.words import listed, percent, shown

BLUE, GREY, RED = "#3b78d8", "#6b7686", "#d2382c"  # They show on light and dark templates alike.
MOST_SVG_ROWS = 20_000


def figure(scored: Scored, series: str | None, level: float | None) -> Any:
    """Of several forecasts for one time, the latest is drawn. An unbounded side reaches the edge."""
    history = History(scored)
    if history.is_sets:
        raise SettingsError("plot draws intervals; for label sets, write the report")
    level = nearest_to_90(history.levels) if level is None else tidy_level(level)
    if level not in history.levels:
        raise SettingsError(f"the levels are {listed(list(map(str, history.levels)))}, not {level}")
    lane = _lane(history, series)
    rows, outcomes = np.flatnonzero(history.lane == lane), history.outcomes[level]
    x = history.rows["local" if history.dated else "at"].to_numpy()[rows]
    forecast, actual = history.floats("forecast")[rows], history.floats("actual")[rows]
    lower, upper, missed = outcomes.lower[rows], outcomes.upper[rows], outcomes.missed[rows]
    values = np.concatenate([forecast, actual, lower, upper, [0.0] * (not np.isfinite(forecast).any())])
    low, high = np.min(values[np.isfinite(values)]), np.max(values[np.isfinite(values)])
    pad = 0.05 * (high - low or 1)

    trace = go.Scattergl if len(rows) > MOST_SVG_ROWS else go.Scatter
    edge = {"x": x, "mode": "lines", "line": {"width": 0}, "legendgroup": "interval"}
    traces = [
        trace(**edge, y=np.maximum(lower, low - 2 * pad), name="lower", showlegend=False, **_hover(lower)),
        trace(
            **edge,
            y=np.minimum(upper, high + 2 * pad),
            name=f"{level}% interval",
            fill="tonexty",
            fillcolor="rgba(59, 120, 216, 0.25)",
            **_hover(upper),
        ),
        trace(x=x, y=forecast, name="forecast", mode="lines", line={"color": BLUE, "width": 1}),
        trace(x=x, y=actual, name="actual", mode="lines", line={"color": GREY, "width": 1.3}),
        trace(x=x[missed], y=actual[missed], name="miss", mode="markers", marker={"color": RED, "size": 6}),
    ]
    count = int(history.scored[rows].sum())
    covered = f"{percent(1 - missed.sum() / count)} of {count:,} covered" if count else "no actuals yet"
    title = " · ".join(filter(None, (history.lane_name(lane), shown(scored.method), covered)))
    layout = {"title": _plain(title), "hovermode": "x unified", "yaxis": {"range": [low - pad, high + pad]}}
    return go.Figure(traces, layout)


def _lane(history: History, series: str | None) -> int:
    names = history.rows["series"].gather(history.starts)
    if names.is_empty():
        raise SettingsError("there is no interval to plot")
    first = history.rows["series"][history.rows["row"].arg_min() or 0]
    if (lane := names.index_of(first if series is None else series)) is None:
        some = ", ".join(repr(shown(name)) for name in names.unique(maintain_order=True).head(5))
        raise SettingsError(f"there is no series {series!r}; the first are {some}")
    return lane


def _hover(bounds: Any) -> dict[str, Any]:
    return {"text": np.char.mod("%.6g", bounds), "hovertemplate": "%{text}"}


def _plain(text: str) -> str:
    """Plotly reads tags and entities in a title, and a notebook reads maths between dollars."""
    return escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")
