"""Which columns hold bounds that some tool has made already, and Nixtla's names for ours."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from streamcp.events.fields import ENTRIES

PATH_TARGETS = ("band", "total", "peak")
PROPHET = "yhat"
_NUMBER = r"\d{1,2}(?:\.\d+)?"
_SIDE = re.compile(rf"(?:(.*)[ _.-])?(lo|hi|lower|upper)(?:[ _]?bound)?(?:[ _.-]?({_NUMBER})%?)?", re.I)
_POINT = re.compile(r"(?:(?:forecast|prediction|pred|yhat)[ _.-]?)?", re.I)
_MARK = r"(?<![a-z])[pq]|ql|quantile|percentile|confidence|^(?=0[.,]|.*%$)"  # A bare one is 0.1 or 10%.
_QUANTILE = re.compile(rf"(.*?)({_MARK})[ _.-]?(0,\d+|{_NUMBER})( ?%)?(?![^\W_]|\.\d)(.*)", re.I)
UNIT_IN_HEADER = re.compile(r"\[[^\]]*\]|\([^)]*\)")
_INPUTS = (ENTRIES["x"].prefix, ENTRIES["rivals"].prefix)
_LONGEST_HEADER = 300


@dataclass(frozen=True)
class Bounds:
    """The intervals of one tool or model."""

    stem: str
    """What the headers share, such as the "ETS" of `ETS-lo-90`. It is empty for `lower_90` and `P10`."""
    sides: dict[float | None, tuple[str, str]]
    """The lower and the upper column by level, which is None if the headers do not state it."""

    @property
    def name(self) -> str:
        return f"{self.stem if _words(self.stem) else 'given'} bounds"

    @property
    def columns(self) -> list[str]:
        return [column for pair in self.sides.values() for column in pair]

    @property
    def are_ours(self) -> bool:
        return all(pair == (f"lower_{level}", f"upper_{level}") for level, pair in self.sides.items())

    def forecast_among(self, headers: Iterable[str]) -> str | None:
        """The point forecast that they lie around, if their stem names one."""
        wanted = _words(self.stem)
        return next((header for header in headers if wanted and _words(header) == wanted), None)

    def belong_to(self, forecasts: Collection[str], headers: Iterable[str]) -> bool:
        """False for the bounds of a forecast column that is left out of a backtest."""
        return self.forecast_among(headers) in (None, *forecasts)


def _words(header: str) -> str:
    return re.sub(r"forecast|[\W_]", "", UNIT_IN_HEADER.sub("", header).lower())


def _percent(number: float, may_be_fraction: bool = False) -> float:
    number = round(number * (100 if may_be_fraction and number < 1 else 1), 6)
    return int(number) if number.is_integer() else number


def quantile_in(header: str) -> tuple[str, float] | None:
    """What a header gives a quantile of, and which one in percent.

    >>> [quantile_in(header) for header in ("Wind P05 [MW]", "yhat_0.1", "forecast_p0.5", "10")]
    [('Wind', 5), ('yhat', 10), ('forecast', 0.5), None]
    """
    text = UNIT_IN_HEADER.sub("", header[:_LONGEST_HEADER]).strip()
    rest = _POINT.sub("", text, count=1)
    if not (found := _QUANTILE.fullmatch(rest)):
        return None
    before, mark, number, sign, after = found.groups()
    percent = _percent(float(number.replace(",", ".")), may_be_fraction=mark.lower() != "p" and not sign)
    return (text.removesuffix(rest) + before + after).strip(" _.-"), percent


def find_bounds(headers: Iterable[object]) -> list[Bounds]:
    """Pairs of sides, and pairs of quantiles that lie equally far from the median.

    >>> for found in find_bounds(["y", "ETS-lo-80", "ETS-hi-80", "Wind P05 [MW]", "Wind P95 [MW]", "P50"]):
    ...     print(found.name, found.sides)
    ETS bounds {80: ('ETS-lo-80', 'ETS-hi-80')}
    Wind bounds {90: ('Wind P05 [MW]', 'Wind P95 [MW]')}
    """
    pairs: dict[tuple[str, bool], dict[float | None, dict[bool, str]]] = {}
    for header in headers:
        if not isinstance(header, str) or header.startswith(_INPUTS) or len(header) > _LONGEST_HEADER:
            continue
        if side := _SIDE.fullmatch(UNIT_IN_HEADER.sub("", header).strip()):
            stem, is_upper = (side[1] or "").strip(" _.-"), side[2].lower() in ("hi", "upper")
            level = _percent(float(side[3]), may_be_fraction=True) if side[3] else None
        elif quantile := quantile_in(header):
            stem, percent = quantile
            is_upper, level = percent > 50, _percent(abs(100.0 - 2 * percent))
        else:
            continue
        if level is None or 0 < level < 100:
            pairs.setdefault((stem, not side), {}).setdefault(level, {})[is_upper] = header
    found = []
    for (stem, _), by_level in pairs.items():
        whole = {level: (pair[False], pair[True]) for level, pair in by_level.items() if len(pair) == 2}
        levels: list[float | None] = [*sorted(level for level in whole if level)] or [None]
        found += [Bounds(stem, {level: whole[level] for level in levels})] if whole else []
    return [one for one in found if not any(_accompany(one, other) for other in found)]


def _accompany(one: Bounds, other: Bounds) -> bool:
    """Whether `one` only comes along with `other`, as do our paths' bounds and those of Prophet's trend."""
    if other.are_ours:
        return one.stem in PATH_TARGETS or one.columns[0].startswith("quantile_")
    return other.stem == PROPHET != one.stem and None in one.sides


def nixtla_names(answers: pl.DataFrame, model: str) -> pl.DataFrame:
    """Our bounds around a model's forecasts, as `utilsforecast` expects them."""
    return pl.DataFrame(
        answers[column].alias(f"{model}-{side}-{level}")
        for found in find_bounds(answers.columns)
        for level, pair in found.sides.items()
        for side, column in zip(("lo", "hi"), pair, strict=True)
    )
