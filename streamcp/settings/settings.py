"""An engine's settings, checked and brought to one spelling."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import islice
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streamcp.errors import SettingsError
from streamcp.methods.base.interface import Plan, Request
from streamcp.methods.registry import DEFAULT_METHOD, find_method, label_set_method
from streamcp.settings.calendars import Holidays, tidy_holidays
from streamcp.settings.spans import MICROS_PER_UNIT, tidy_span

MAX_LEVELS = 50
MAX_QUANTILES = 999
MAX_MARKS = 100
MAX_WINDOW = 10_000_000
LEAST_ANOMALY_RATE = 1e-9
SET_OPTIONS = ("score", "per_class", "randomized", "never_empty")

# These may change between a save and a resume. A model may move, since its digest is compared instead.
FREE_SETTINGS = {
    "limits",
    "max_open",
    "holidays",
    "memory",
    "missing",
    "max_series",
    "retire_after",
    "monitor",
    "paths",
    "anomaly_rate",
    "drift_threshold",
    "model",
    "names",
    "quantiles",
    "sum_limits",
}


@dataclass(frozen=True)
class Settings:
    """See docs/reference.md for each. Build one with `Settings.of`, which checks it."""

    method: str = DEFAULT_METHOD
    levels: tuple[float, ...] = (90,)
    window: int = 1000
    step: float | None = None
    limits: tuple[float | None, float | None] = (None, None)
    delay: float | str = 0.0
    timezone: str | None = None
    time_unit: str | None = None
    by: str | None = None
    max_open: int = 200_000
    memory: int | None = None
    max_series: int = 1_000_000
    retire_after: float | str | None = None
    monitor: bool = False
    paths: bool = False
    anomaly_rate: float = 0.01
    drift_threshold: float = 100.0
    quantiles: tuple[float, ...] = ()
    utc: bool = False
    holidays: Holidays | None = None
    missing: tuple[float, ...] = ()
    sum_limits: Mapping[str, tuple[float | None, float | None]] | None = None
    """By name, the limits of the sums of series for which `limits` do not hold. `sums` fills them in."""
    names: Mapping[str, str | list[str]] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    chosen: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The names that were given, and not left to their defaults."""

    @classmethod
    def of(cls, **keywords: Any) -> "Settings":
        """Settings from `Engine`'s keywords. None means the default; other names are the method's options."""
        given = {name: value for name, value in keywords.items() if value is not None}
        chosen = frozenset(given)
        given.setdefault("window", find_method(given.get("method", cls.method)).window)
        own = {name: given.pop(name, getattr(cls, name)) for name in SETTING_NAMES}
        for name, choices in (("time_unit", tuple(MICROS_PER_UNIT)), ("by", ("lead",))):
            if own[name] not in (None, *choices):
                raise SettingsError(f"{name} must be one of {', '.join(choices)}, not {own[name]!r}")
        for name in ("window", "max_open", "memory", "max_series"):
            if own[name] is not None:
                own[name] = _whole(name, own[name], 10**8 if name == "max_series" else MAX_WINDOW)
        ranges = {"step": (0, 1), "anomaly_rate": (LEAST_ANOMALY_RATE, 1), "drift_threshold": (1, 1e300)}
        for name, (low, high) in ranges.items():
            own[name] = None if own[name] is None else _number(name, own[name], low, high)
        for name in ("delay", "retire_after"):
            own[name] = None if own[name] is None else tidy_span(name, own[name], own["time_unit"])
        if own["retire_after"] == 0:
            raise SettingsError("retire_after must be more than zero")
        own.update(levels=_levels(own["levels"]), limits=_limits(own["limits"]), monitor=bool(own["monitor"]))
        own.update(paths=bool(own["paths"]), missing=_marks(own["missing"]))
        own.update(quantiles=_quantiles(own["quantiles"]), utc=bool(own["utc"]), names=_names(own["names"]))
        own["sum_limits"] = {
            name: _limits(pair) for name, pair in dict(own["sum_limits"] or {}).items()
        } or None
        own["holidays"] = tidy_holidays(own["holidays"])
        _check_timezone(own["timezone"])
        return cls(**own, options=_options(own["method"], given), chosen=chosen)

    def keywords(self) -> dict[str, Any]:
        """What `Settings.of` and `Engine` take to make these settings again. It is valid JSON."""
        return {**{name: getattr(self, name) for name in SETTING_NAMES}, **self.options}

    def differences(self, other: "Settings") -> list[str]:
        """Why state saved under `other` does not fit these settings."""
        ours, theirs = self.keywords(), other.keywords()
        names = (
            ["method"]
            if self.method != other.method
            else sorted((ours.keys() | theirs.keys()) - FREE_SETTINGS)
        )
        return [
            f"{name} was {theirs.get(name)!r} and is now {ours.get(name)!r}"
            for name in names
            if ours.get(name) != theirs.get(name)
        ]

    def limits_of(self, series: str | None = None) -> tuple[float, float]:
        lowest, highest = (
            self.sum_limits.get(series, self.limits) if self.sum_limits and series else self.limits
        )
        return -math.inf if lowest is None else lowest, math.inf if highest is None else highest

    @property
    def level_names(self) -> tuple[str, ...]:
        """The levels as they appear in `lower_90` and `upper_97.5`."""
        return tuple(map(str, self.levels))

    @property
    def quantile_names(self) -> tuple[str, ...]:
        """The fields and columns of the quantiles, such as `quantile_5` and `quantile_97.5`."""
        return tuple(f"quantile_{percent}" for percent in self.quantiles)

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(round(1 - level / 100, 9) for level in self.levels)

    @property
    def answers_sets(self) -> bool:
        return find_method(self.method).sets is not None

    @property
    def sets_only(self) -> bool:
        """Naming an option of label sets says that every series is a classification."""
        return any(name in self.options for name in SET_OPTIONS)

    def plan(self) -> Plan:
        method = find_method(self.method)
        return method.plan(self._request({name: self.options[name] for name in method.options}))

    def set_plan(self) -> Plan:
        chosen = {name: value for name, value in self.options.items() if name in SET_OPTIONS}
        sets = label_set_method()
        return sets.plan(self._request({**sets.options, **(find_method(self.method).sets or {}), **chosen}))

    def _request(self, options: Mapping[str, Any]) -> Request:
        return Request(self.alphas, self.window, self.step, options)


SETTING_NAMES = tuple(item.name for item in fields(Settings) if item.name not in ("options", "chosen"))


def option_names(method_name: str) -> list[str]:
    method = find_method(method_name)
    return [*method.options, *(SET_OPTIONS if method.sets is not None else ())]


def _options(method_name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    options, known = dict(find_method(method_name).options), option_names(method_name)
    for name, value in given.items():
        if name not in known:
            offer = f"its own are {', '.join(known)}" if known else "it has none of its own"
            raise SettingsError(f"{name!r} is not a setting of method {method_name!r}; {offer}")
        default = (label_set_method().options if name in SET_OPTIONS else options)[name]
        if isinstance(value, os.PathLike) or name == "model":
            value = os.path.abspath(value)
        elif type(default) is float and isinstance(value, Real):
            value = _as_typed(value)
        elif type(default) is int and isinstance(value, Integral):
            value = int(value)
        if default is not None and type(value) is not type(default):
            raise SettingsError(f"{name} must be of type {type(default).__name__}, not {value!r}")
        options[name] = value
    return options


def _number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise SettingsError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return _as_typed(value)


def _as_typed(value: Real) -> float:
    """The decimal that a narrow float stands for: float32's 0.8 is 0.8, not 0.800000012."""
    return float(str(value) if isinstance(value, np.floating) else value)


def _whole(name: str, value: Any, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= high:
        raise SettingsError(f"{name} must be a whole number from 1 to {high:,}, not {value!r}")
    return int(value)


def nearest_to_90(levels: Iterable[float]) -> float:
    """The level that stands for the others, wherever only one is used."""
    return min(levels, key=lambda level: abs(level - 90))


def tidy_level(level: Any) -> float:
    """A level as a percentage, and as an `int` where it is whole. A value below 1 is a fraction."""
    percent = _number("a level", level, 0, 100)
    if float(np.float32(percent)) == percent:  # Such as 0.800000011920929, from a float32 column.
        percent = float(str(np.float32(percent)))
    percent = round(percent * 100 if percent < 1 else percent, 6)
    if not 0 < percent < 100:
        raise SettingsError(f"a level must lie between 0 and 100, not {level!r}")
    return int(percent) if percent.is_integer() else percent


def _levels(given: Any) -> tuple[float, ...]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    levels = sorted({tidy_level(level) for level in (given if many else [given])})
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise SettingsError(f"give from 1 to {MAX_LEVELS} levels")
    return tuple(levels)


def as_percents(name: str, values: Iterable[Any]) -> list[float]:
    """Quantiles' places as percentages, and as `int` where whole. If all lie below 1, they are fractions."""
    numbers = [_number(name, value, 0, 100) for value in values]
    scale = 100 if all(number < 1 for number in numbers) else 1
    percents = [round(number * scale, 6) for number in numbers]
    for number, percent in zip(numbers, percents, strict=True):
        if not 0 < percent < 100:
            raise SettingsError(f"{name} must lie between 0 and 100 percent, not {number:g}")
    return [int(percent) if percent.is_integer() else percent for percent in percents]


def _quantiles(given: Any) -> tuple[float, ...]:
    if isinstance(given, str):
        given = [number for part in given.split(",") for number in _spelled_quantiles(part)]
    many = list(islice(given, 100 * MAX_QUANTILES)) if isinstance(given, Iterable) else [given]
    percents = sorted(set(as_percents("each of quantiles", many)))
    if len(percents) > MAX_QUANTILES:
        raise SettingsError(f"give at most {MAX_QUANTILES} quantiles")
    return tuple(percents)


def _spelled_quantiles(text: str) -> Iterable[float]:
    if run := re.fullmatch(r"\s*(\d{1,3})\s*\.\.\s*(\d{1,3})\s*", text):
        first, last = sorted(map(int, run.groups()))
        return range(first, last + 1)
    try:
        return [float(text.strip(" %"))]
    except ValueError:
        raise SettingsError(f"quantiles takes percentages such as 5,50,95 or 1..99, not {text!r}") from None


def _marks(given: Any) -> tuple[float, ...]:
    if isinstance(given, str):
        try:
            given = [] if given.strip().lower() == "none" else [float(part) for part in given.split(",")]
        except ValueError:
            raise SettingsError(f"missing takes numbers such as 0,-999, or none, not {given!r}") from None
    many = list(islice(given, MAX_MARKS + 1)) if isinstance(given, Iterable) else [given]
    if len(many) > MAX_MARKS:
        raise SettingsError(f"give at most {MAX_MARKS} values for missing")
    return tuple(sorted({_number("each of missing", mark, -1e100, 1e100) for mark in many if mark == mark}))


def _names(given: Any) -> dict[str, str | list[str]] | None:
    """`streamcp.events.Names` says which fields there are."""
    if given is not None and not isinstance(given, Mapping):
        raise SettingsError(f"names must map fields to your names, such as {{'time': 'ts'}}, not {given!r}")
    names: dict[str, str | list[str]] = {}
    for role, chosen in (given or {}).items():
        parts = list(chosen) if isinstance(chosen, tuple | list) else [] if chosen is None else [chosen]
        if not all(isinstance(part, str) and part for part in parts):
            raise SettingsError(f"the name for {role} must be text, not {chosen!r}")
        if parts:
            names[role] = parts if parts[1:] else parts[0]
    return names or None


def _limits(given: Any) -> tuple[float | None, float | None]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise SettingsError(f"limits must be a pair such as (0, None), not {given!r}")
    low, high = (
        None if value in (None, absent) else _number("a limit", value, -1e100, 1e100)
        for value, absent in zip(given, (-math.inf, math.inf), strict=True)
    )
    if low is not None and high is not None and low >= high:
        raise SettingsError(f"the lower limit {low:g} must lie below the upper limit {high:g}")
    return low, high


def _check_timezone(name: Any) -> None:
    try:
        if name is not None:
            ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise SettingsError(f"unknown time zone {name!r}; use a name such as Europe/Paris") from None
