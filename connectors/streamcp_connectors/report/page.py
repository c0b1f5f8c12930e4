"""Puts the page together."""

import gzip
import os
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import numpy as np
import orjson
from jinja2 import Environment, StrictUndefined, Template
from plotly.offline import get_plotlyjs

from streamcp.backtesting import BacktestResult
from streamcp.settings import nearest_to_90
from streamcp.state import replace_file
from streamcp_connectors.files.backtesting import FileResult
from streamcp_connectors.report import advice, deploy, words
from streamcp_connectors.report.breakdowns import Breakdown, break_down
from streamcp_connectors.report.fan import fan_lanes, numbers_per_row
from streamcp_connectors.report.paths import Paths, shown_paths
from streamcp_connectors.report.quality import tallies
from streamcp_connectors.report.ranking import Candidate, rank
from streamcp_connectors.report.rolling import Rolling, roll
from streamcp_connectors.report.stretches import Stretch, worst_stretches

MOST_BYTES = 9_500_000
MOST_VIEWS, MOST_LEVELS, MOST_MESSAGES, MOST_TABLE_ROWS = 4, 5, 50, 600
FAN_NUMBERS = 1_400_000
_SCRIPTS = ("common.js", "keys.js", "fan.js", "charts.js", "distribution.js", "main.js")


@dataclass(frozen=True)
class View:
    """What is charted for one candidate."""

    candidate: Candidate
    rolling: Rolling | None
    breakdowns: list[Breakdown]
    stretches: list[list[Stretch]]
    paths: Paths | None


def write_report(result: BacktestResult, path: str | os.PathLike[str]) -> None:
    """Write a backtest as one self-contained HTML page. docs/report.md explains it."""
    replace_file(path, [render(result)], private=False)


def render(result: BacktestResult) -> bytes:
    candidates = rank(result)
    best = candidates[0]
    levels = _charted(best.history.levels)
    first = levels.index(nearest_to_90(levels))
    views = [
        View(
            candidate,
            roll(candidate.history, levels),
            break_down(candidate.history, levels),
            [worst_stretches(candidate.history, level) for level in levels],
            shown_paths(candidate.history, levels),
        )
        for candidate in [one for one in candidates if set(levels) <= set(one.history.levels)][:MOST_VIEWS]
    ]
    arguments = result.arguments if isinstance(result, FileResult) else ()
    context = {
        "is_recommended": advice.is_recommended(best),
        "result": result,
        "candidates": candidates[: MOST_TABLE_ROWS // len(best.verdicts)],
        "views": views,
        "levels": levels,
        "first": first,
        "headline": advice.headline(best),
        "choice": advice.choice(candidates),
        "weak_spots": advice.weak_spots(views[0].breakdowns, levels, first),
        "typical": advice.typical_actual(best.history),
        "commands": deploy.commands_for(best.history, arguments),
        "trial_number": [one is best.history.trial for one in result.compared].index(True),
        "all_levels": sorted({level for one in candidates for level in one.history.levels}),
        "starts_warm": bool(arguments),
        "events": deploy.sample_events(best.history, arguments),
        "tallies": tallies(result, best.history),
    }
    # How well the numbers compress is known only afterwards.
    rows = FAN_NUMBERS // numbers_per_row(levels)
    while True:
        page = _template().render(context, data=_packed(_chart_data(views, levels, first, rows))).encode()
        if len(page) <= MOST_BYTES or not rows:
            return page
        rows = rows * 2 // 3


@cache
def _template() -> Template:
    """The page, with the scripts and the style that every one has."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        helper.__name__: helper
        for helper in (words.percent, words.amount, words.p_value, words.counted, words.shown, words.period)
    }
    scripts = [get_plotlyjs(), "\n".join(map(_asset, _SCRIPTS))]
    constants = {
        "most_messages": MOST_MESSAGES,
        "version": version("streamcp"),
        "style": _asset("page.css"),
        "scripts": scripts,
        "digests": [b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    }
    return environment.from_string(_asset("page.html"), constants)


def _charted(levels: tuple[float, ...]) -> list[float]:
    places = np.linspace(0, len(levels) - 1, min(len(levels), MOST_LEVELS)).round().astype(int)
    return [levels[place] for place in places]


def _chart_data(views: list[View], levels: list[float], first: int, rows: int) -> dict[str, Any]:
    history, charted = views[0].candidate.history, []
    share = rows * 2 // 3 if len(views) > 1 else rows
    for place, view in enumerate(views):
        stretches = [stretch for at_level in view.stretches for stretch in at_level]
        lanes = fan_lanes(view.candidate.history, levels, stretches, share)
        if place == 0:  # The others get equal shares of what the chosen candidate leaves.
            share = max(0, rows - sum(len(lane["skips"]) for lane in lanes)) // max(len(views) - 1, 1)
        charted.append(
            {
                "lanes": lanes,
                "laneCount": len(view.candidate.history.starts),
                "rolling": view.rolling,
                "breakdowns": view.breakdowns,
                "quantiles": view.candidate.quantiles,
                "paths": view.paths,
            }
        )
    return {
        "levels": levels,
        "first": first,
        "dated": history.dated,
        "timed": history.timed,
        "sets": history.is_sets,
        "views": charted,
    }


def _packed(data: dict[str, Any]) -> str:
    """As base64, no name in the data can end its element or start another."""
    return b64encode(
        gzip.compress(orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY), 4, mtime=0)
    ).decode()


def _asset(name: str) -> str:
    return files("streamcp_connectors.report").joinpath("assets", name).read_text("utf-8")
