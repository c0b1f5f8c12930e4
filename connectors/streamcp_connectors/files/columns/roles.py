"""Which of a table's columns plays which role."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamcp.backtesting import NO_BOUNDS, has_known_level, sent_columns
from streamcp.errors import TableError
from streamcp.events import ENTRIES, OWN_NAMES, SERIES_WORDS
from streamcp.tables import find_bounds
from streamcp_connectors.files import names
from streamcp_connectors.files.cells.dates import looks_like_dates
from streamcp_connectors.files.cells.numbers import is_numeric
from streamcp_connectors.files.cells.periods import calendar_columns
from streamcp_connectors.files.cells.slots import slot_minutes
from streamcp_connectors.files.choices import ENTRY_FIELDS, Choices
from streamcp_connectors.files.columns.contents import (
    has_clock,
    is_category,
    is_clock,
    is_day_number,
    is_label,
    is_number,
    is_whole_days,
    is_words,
    without_residuals,
)
from streamcp_connectors.files.habits import Habits
from streamcp_connectors.files.sheet import DoubtError, listed, quoted

METHOD_INPUTS = ("scale", "lower", "upper", "weight")
IDENTITY = ("series", "time", "issued", "horizon", "group")
ROLES = (*IDENTITY, "forecast", "actual", "rival", "threshold", "capacity", "context", *METHOD_INPUTS)
ALSO_BOUNDS, ONLY_BOUNDS = "also bounds", "only bounds"  # to compare in a backtest, and to score
NEEDED = ("forecast", "actual")
PREFIXES = {role: ENTRIES[field].prefix for role, field in ENTRY_FIELDS.items()}
ROW_NUMBERS = {"", "index", "unnamed0", "fold", "window", "split"}


class MissingColumnError(DoubtError):
    """A table lacks its forecasts or its actuals, which another file may have."""


@dataclass(frozen=True)
class Columns:
    """Each filled role's columns. Roles include "quantiles", "probabilities" and "bounds"."""

    roles: dict[str, tuple[str, ...]]
    declined: tuple[str, ...] = ()  # roles that the user set to "none"

    def __getitem__(self, role: str) -> tuple[str, ...]:
        return self.roles.get(role, ())

    def has(self, header: str) -> bool:
        return any(header in headers for headers in self.roles.values())

    @property
    def has_only_actuals(self) -> bool:
        return not any(self[role] for role in ("forecast", "quantiles", "probabilities", "lower", "bounds"))

    def event_names(self) -> dict[str, Any]:
        """The same choice as the engine's `names`. An event has its time in one field."""
        names: dict[str, Any] = dict.fromkeys(
            (ENTRY_FIELDS.get(role, role) for role in self.declined), "none"
        )
        for role in ROLES:
            if len(self[role]) == 1 or (self[role] and role in ("series", *ENTRY_FIELDS)):
                is_known = self[role] == (role,) and role not in OWN_NAMES
                names |= {} if is_known else {ENTRY_FIELDS.get(role, role): list(self[role])}
        return names

    def habits(self) -> Habits:
        return Habits(columns={role: [list(self[role])] for role in ROLES if self[role]})

    def describe(self) -> list[tuple[str, str]]:
        order = (*ROLES, "quantiles", "probabilities", "bounds")
        return [(role, listed(self[role])) for role in order if self[role]]


def recognise(
    cells: pl.DataFrame,
    choices: Choices,
    inputs: Collection[str] = (),
    without: str | None = None,
    others: Sequence[str] = (),
) -> Columns:
    """Assign the columns.

    `inputs` are those of METHOD_INPUTS that the chosen methods read, and ALSO_BOUNDS or ONLY_BOUNDS.
    `without` is "forecast" or "actual" if another file has that column.
    `others` are the headers of all files.
    """
    search = _Search(cells, others, choices.named(without) if without else ())
    unwanted = {without} if without else set()
    if without == "forecast":
        unwanted = {*ROLES, "quantiles", "probabilities"} - {"series", "time", "actual"}
    wanted = [role for role in ROLES if role not in unwanted]
    search.roles = dict.fromkeys(unwanted, ())
    if ONLY_BOUNDS in inputs and without != "forecast":
        if not find_bounds(cells.columns):
            raise MissingColumnError(NO_BOUNDS)
        search.roles["bounds"] = tuple(sent_columns(cells.columns))
    for role in wanted:
        search.take_named(role, choices.named(role))
    # A header that earlier files had in one role may now be named in the other, as in a file of actuals.
    claimed = {
        h
        for name in (choices.named(without) if without else ())
        for h in names.matching(name, cells.columns, others)
    }
    for role in wanted:
        search.take_usual(role, choices.habits.columns.get(role, ()), claimed)
    settled = set(search.roles)
    search.take_prefixed()
    for role in ("issued", "time", "series", "horizon", "group", "threshold"):
        search.take_best(role, names.USUAL)
    search.take_times()
    for role in METHOD_INPUTS:
        if role in inputs:
            search.take_best(role, names.POSSIBLE)
    search.take_values()
    if ALSO_BOUNDS in inputs and search.roles.get("forecast"):
        search.take_bounds()
    if search.unfound:
        raise TableError(search.unfound[0])
    # A constant column names the one series, unless earlier files have left it without a name.
    search.take_series(even_constant=bool(choices.habits.headers("series") or not choices.habits.columns))
    for role in set(NEEDED) - settled:
        _check_same_subject(role, search.roles.get(role, ()), choices.habits.headers(*NEEDED))
    return Columns(
        {role: found for role, found in search.roles.items() if found},
        tuple(role for role in ROLES if choices.named(role) == ("none",)),
    )


def _check_same_subject(role: str, headers: Iterable[str], earlier: list[str]) -> None:
    """Another zone's export, or another quantity's, must not continue a series unasked."""
    for header in headers:
        ours, known = names.subject(header) - {"y"}, [names.subject(other) - {"y"} for other in earlier]
        if known and not any(ours <= theirs or theirs <= ours for theirs in known):
            raise DoubtError(
                f"{quoted(header)} is about something else than {quoted(earlier[0])}, which was read before;"
                f" if it continues the same series, give --{role} {shlex.quote(header)}",
                _guess(role, [header]),
            )


class _Search:
    def __init__(self, cells: pl.DataFrame, others: Sequence[str], elsewhere: Sequence[str]) -> None:
        self.cells, self.others = cells, others
        self.elsewhere = elsewhere  # What the flags call the forecasts or actuals that another file has.
        self.roles: dict[str, tuple[str, ...]] = {}
        self.unfound: list[str] = []  # They matter only if the table has the values that are sought.

    @property
    def free(self) -> list[str]:
        taken = {header for found in self.roles.values() for header in found}
        return [header for header in self.cells.columns if header not in taken]

    def take_named(self, role: str, asked: tuple[str, ...]) -> None:
        if asked == ("none",) and role not in NEEDED and "none" not in self.cells.columns:
            self.roles[role] = ()
        elif asked:
            found = tuple(dict.fromkeys(header for name in asked for header in self._find(role, name)))
            for other, taken in self.roles.items():
                if role in NEEDED and (shared := set(found) & set(taken)):
                    raise TableError(f"{quoted(shared.pop())} cannot be both --{other} and --{role}")
            if found:
                self.roles[role] = found

    def _find(self, role: str, name: str) -> list[str]:
        found = names.matching(name, self.cells.columns, self.others)
        if len(found) > 1:
            raise DoubtError(f"--{role} {quoted(name)}: it fits {listed(found)}", _guess(role, found[:1]))
        if not found:
            problem = f"--{role} {quoted(name)}: no such column. There are {listed(self.cells.columns, 30)}"
            if role in NEEDED:
                raise MissingColumnError(problem)
            self.unfound.append(problem)
        return found

    def take_usual(self, role: str, earlier: Iterable[list[str]], claimed: Collection[str]) -> None:
        """The columns that played the role in earlier files. Of optional inputs, any may be absent."""
        free = {names.fold(header): header for header in self.free if header not in claimed}
        for headers in earlier:
            found = tuple(free[name] for name in map(names.fold, headers) if name in free)
            if role not in self.roles and found and (len(found) == len(headers) or role in PREFIXES):
                self.roles[role] = found

    def take_prefixed(self) -> None:
        for role, prefix in PREFIXES.items():
            found = [header for header in self.free if header.lower().startswith(prefix)]
            found = [
                h
                for h in found
                if is_number(self.cells[h]) or (role == "context" and is_category(self.cells[h]))
            ]
            if self.roles.get(role) != ():
                self.roles[role] = (*self.roles.get(role, ()), *found)
        medians = [
            h for h in self.roles.get("forecast", ()) if names.percentile(h) == 50 and not _says_forecast(h)
        ]
        candidates = {*self.free, *medians}
        self.roles.setdefault(
            "quantiles", _quantiles(self.cells, [h for h in self.cells.columns if h in candidates])
        )
        chances = [header for header in self.free if header.startswith("p_") or header == "probabilities"]
        # Beside a forecast, p_* are no chances of classes, unless it is in words and so the likeliest class.
        forecasts = [h for h in self._candidates("forecast", names.POSSIBLE) if not is_words(self.cells[h])]
        if "forecast" not in self.roles and not forecasts:
            self.roles["probabilities"] = (
                tuple(chances) if len(chances) > 1 or "probabilities" in chances else ()
            )

    def _candidates(self, role: str, least: int) -> list[str]:
        """The free columns that suggest the role most strongly."""
        strengths = {header: names.strength(role, header) for header in self.free}
        best = max(least, *strengths.values(), 0)
        return [header for header, strength in strengths.items() if strength == best]

    def _settle(self, role: str, candidates: list[str]) -> None:
        if len(candidates) > 1:
            raise _ambiguous(role, candidates)
        if candidates:
            self.roles[role] = (candidates[0],)

    def take_best(self, role: str, least: int) -> None:
        if role not in self.roles:
            self._settle(role, self._candidates(role, least))

    def take_times(self) -> None:
        dated = [header for header in self.free if looks_like_dates(self.cells[header])]
        if "time" not in self.roles and not dated and (parts := calendar_columns(self.free)):
            self.roles["time"] = parts
        if "time" not in self.roles:
            named = [header for header in self.free if names.strength("time", header)]
            found = [h for h in dated if h in named or names.is_utc(h)] or dated
            found = found or [header for header in named if is_numeric(self.cells[header])]
            # Dates that cannot be read are reported as such, not passed over.
            found = found or [header for header in named if set(names.words(header)) & names.TIME_WORDS]
            found = [h for h in found if not names.strength("issued", h)] or found
            if len(found) > 1:  # A date beside the timestamps of that day says less than they do.
                counts = {h: self.cells[h].n_unique() for h in found}
                most = max(counts.values())
                found = [h for h in found if 2 * counts[h] > most or not is_whole_days(self.cells[h])]
            # The same instants twice, in UTC and in local time.
            found = list(filter(names.is_utc, found)) or found
            found = [header for header in found if not names.is_end(header)] or found
            self._settle("time", found)
        if len(time := self.roles.get("time", ())) == 1:
            self._complete_time(time[0], dated)
        if "issued" not in self.roles and self.roles.get("time"):
            if is_numeric(self.cells[self.roles["time"][0]]):  # Dates may be a spreadsheet's day numbers.
                dated += [h for h in self.free if "date" in names.words(h) and is_numeric(self.cells[h])]
            found = [h for h in self.free if h in dated and names.strength("issued", h)]
            self._settle("issued", list(filter(names.is_utc, found)) or found)

    def _complete_time(self, time: str, dated: list[str]) -> None:
        """Join a column of dates and a column of times of day."""
        if is_clock(self.cells[time]):
            days = [h for h in dated if h in self.free and not names.strength("issued", h)]
            days = days or [h for h in self.free if is_day_number(self.cells[h])]
            if len(days) > 1:
                raise _ambiguous("time", days, [days[0], time])
            if not days:
                raise DoubtError(
                    f"{quoted(time)} holds times of day, and the date is missing; give it as in"
                    " --date 2024-03-01, or give --date name if each file's name has it",
                    {"date": "2024-03-01"},
                )
            self.roles["time"] = (days[0],) if has_clock(self.cells[days[0], time]) else (days[0], time)
        elif is_whole_days(self.cells[time]):
            clocks = [h for h in self.free if is_clock(self.cells[h]) and not names.strength("issued", h)]
            clocks = [header for header in clocks if not names.is_end(header)] or clocks
            clocks = clocks or list(filter(names.is_hour, self.free))
            numbered = (h for h in self.free if names.joined(h) in names.MARKET_PERIOD_NAMES)
            clocks = clocks or [header for header in numbered if slot_minutes(self.cells[header])]
            if len(clocks) > 1:
                raise _ambiguous("time", clocks, [time, clocks[0]])
            self.roles["time"] = (time, *clocks)

    def take_values(self) -> None:
        own = [header for header in self.free if not names.is_comparison(header, self.cells.columns)]
        numeric = [header for header in own if is_numeric(self.cells[header])]
        forecasts = list(self.roles.get("forecast", ()))
        if "forecast" not in self.roles:
            named = [header for header in own if names.strength("forecast", header)]
            named = [header for header in named if not names.is_tail_quantile(header)] or named
            forecasts = [header for header in named if header in numeric] or named
        if "actual" not in self.roles:
            self._take_actual(forecasts, numeric)
        if "forecast" in self.roles or self.roles.get("probabilities"):
            return
        (actual,) = self.roles["actual"] or ("",)
        rest = [header for header in numeric if header != actual]
        # Nixtla's layout: every other column is a model, under any name.
        nixtla = actual.lower() == "y" and "ds" in map(str.lower, self.roles.get("time", ()))
        if nixtla and not any(names.strength("forecast", header) >= names.USUAL for header in forecasts):
            forecasts = [header for header in rest if _could_be_model(header)]
        if not forecasts and not actual and self.roles.get("issued"):  # as forecast hubs publish them
            forecasts = [header for header in rest if names.joined(header) == "value"]
        if not forecasts and (
            self.roles["quantiles"]
            or self.roles.get("bounds")
            or (self.roles.get("lower") and self.roles.get("upper"))
        ):
            # The engine itself knows a median under its own name.
            medians = [h for h in self.roles["quantiles"] if names.percentile(h) == 50]
            points = medians or [header for header in rest if names.joined(header) == "mean"]
            self.roles["forecast"] = tuple(h for h in points[:1] if not _says_forecast(h))
            return  # quantile forecasts need no point forecast
        if not forecasts:
            raise _absent(["forecast"], "no column is named like a forecast", rest)
        # Where a file has several quantities, only forecasts of the actual's own can be compared with it.
        forecasts = without_residuals(self.cells, forecasts, actual)
        actual = actual or " ".join(self.elsewhere)
        if topic := names.subject(actual) - {"y"}:
            same = [header for header in forecasts if topic <= names.subject(header)]
            forecasts = same or _likest(actual, forecasts) or forecasts
        self.roles["forecast"] = tuple(forecasts)

    def _take_actual(self, forecasts: list[str], numeric: list[str]) -> None:
        topics = {names.subject(header) for header in forecasts} - {frozenset()}
        rest = [header for header in self.free if header not in forecasts]
        found = [header for header in self._candidates("actual", names.POSSIBLE) if header in rest]
        found = [header for header in found if header in numeric] or found
        paired = {header for forecast in forecasts or self.elsewhere for header in _likest(forecast, found)}
        # "load" beside "load_forecast"
        twins = [h for h in rest if h in numeric and names.subject(h) in topics]
        paired |= {twin for twin in twins if paired and not _likest(twin, found)}
        found = [header for header in rest if header in paired] or found or twins
        is_labels = bool(self.roles.get("probabilities"))
        if not found and (forecasts or "forecast" in self.roles or self.roles["quantiles"] or is_labels):
            targets = [header for header in rest if names.joined(header) in names.TARGET_NAMES]
            found = [header for header in targets if is_labels or not is_words(self.cells[header])]
        if (
            not found
            and (forecasts or self.roles["quantiles"])
            and all(map(names.names_no_quantity, forecasts))
        ):
            found = [h for h in rest if h in numeric and names.joined(h) in names.QUANTITY_NAMES]
            found = found or [h for h in numeric if " ".join(names.subject(h)) in names.QUANTITY_NAMES]
        if not found:
            problem = "it has no actuals (what really happened), or no column is named like them"
            lacking = (
                ["actual"] if forecasts or "forecast" in self.roles or self.roles["quantiles"] else NEEDED
            )
            raise _absent(lacking, problem, [header for header in numeric if header in rest])
        if len(paired) > 1:
            raise DoubtError(
                f"it has forecasts and actuals of {len(found)} quantities, so the actual could be any of"
                f" {listed(found)}; choose, as in --actual {shlex.quote(found[0])}",
                {"actual": found[0]},
            )
        self._settle("actual", found)

    def take_bounds(self) -> None:
        forecasts = self.roles["forecast"]
        found = filter(has_known_level, find_bounds(h for h in self.free if is_numeric(self.cells[h])))
        own = (bounds for bounds in found if bounds.belong_to(forecasts, [*forecasts, *self.free]))
        self.roles["bounds"] = tuple(header for bounds in own for header in bounds.columns)

    def take_series(self, even_constant: bool) -> None:
        """A column such as "station" names the series if its values repeat, unlike a row's own id."""
        if "series" in self.roles:
            return
        named = [header for header in self.free if names.strength("series", header)]
        counts = {h: self.cells[h].drop_nulls().n_unique() for h in named if is_label(self.cells[h])}
        varying = [header for header, count in counts.items() if 1 < count <= self.cells.height / 2]
        time = list(self.roles.get("time", ()))
        if counts and not varying and time and 2 * self.cells.n_unique(time) <= self.cells.height:
            # One day's file may have a single row for each series.
            varying = [h for h, count in counts.items() if count > 1 and SERIES_WORDS & set(names.words(h))]
        finest = min(varying, key=lambda header: (-counts[header], len(header), header), default="")
        if len(varying) > 1 and self.cells.n_unique(varying) == counts[finest]:
            varying = [finest]  # the others only describe it, as a region does a station
        if len(varying) > 1:
            raise _ambiguous("series", varying, varying)
        constant = [header for header, count in counts.items() if count == 1 and even_constant]
        self._settle("series", varying or constant[:1])


def _says_forecast(quantile: str) -> bool:
    return bool(re.match("forecast[ _]?p", names.fold(quantile)))


def _quantiles(cells: pl.DataFrame, headers: list[str]) -> tuple[str, ...]:
    """P10 and Q1 mean other things too, so without "forecast" it takes one on each side of the median."""
    levels = {h: level for h in headers if (level := names.percentile(h)) is not None}
    if plain := tuple(filter(_says_forecast, levels)):
        return plain
    if "status" in cells.columns:  # These are our own results.
        levels = {h: level for h, level in levels.items() if not re.fullmatch(r"quantile_[0-9.]+", h)}
    levels = {h: level for h, level in levels.items() if level and not is_words(cells[h])}
    is_fan = min(levels.values(), default=50) < 50 < max(levels.values(), default=50)
    return tuple(levels) if is_fan and len(set(levels.values())) == len(levels) else ()


def _likest(header: str, others: list[str]) -> list[str]:
    """Those of the others that share most with the header's subject, if any shares something."""
    best = max((names.likeness(header, other) for other in others), default=0)
    return [other for other in others if best and names.likeness(header, other) == best]


def _could_be_model(header: str) -> bool:
    parts = set(names.words(header))
    derived = parts & {"lo", "hi", "lower", "upper", "ql", "error", "residual"}
    return not derived and names.joined(header) not in ROW_NUMBERS and header != "column 1"


def _guess(role: str, headers: list[str]) -> dict[str, Any]:
    return {role: tuple(headers) if getattr(Choices(), role) == () else headers[0]}


def _ambiguous(role: str, candidates: list[str], example: list[str] | None = None) -> DoubtError:
    example = example or candidates[:1]
    flags = " ".join(f"--{role} {shlex.quote(header)}" for header in example)
    message = f"the {role} could be any of {listed(candidates)}; choose, as in {flags}"
    return DoubtError(message, _guess(role, example))


def _absent(roles: Collection[str], problem: str, numeric: list[str]) -> MissingColumnError:
    flags = " ".join(f"--{role} COLUMN" for role in roles)
    elsewhere = f", and add the file with the {[*roles][-1]}s if that is another"
    if not numeric:
        return MissingColumnError(f"{problem}. Name a column of numbers with {flags}{elsewhere}")
    guess: dict[str, Any] = {}
    for role, header in zip(roles, reversed(numeric), strict=False):
        guess |= _guess(role, [header])
    return MissingColumnError(
        f"{problem}. Its columns of numbers are {listed(numeric)}. Name yours with {flags}{elsewhere}", guess
    )
