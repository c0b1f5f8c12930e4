"""The names that fields go by, in events and in tables: the engine's own, their aliases, and the user's."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamcp.errors import SettingsError
from streamcp.events.fields import ENTRIES, FIELDS, is_quoted_number

GivenNames = Mapping[str, str | Sequence[str]]
NONE = "none"
SERIES_SEPARATOR = "/"
OWN_NAMES = {"capacity": "capacity"}
"""The fields that are read only if the user names them, since feeds use their names for other things too."""


def own_names(*given: GivenNames | None) -> dict[str, str] | None:
    """The `names` that read again what any of these have brought to the engine's names."""
    wanted = {field for names in given for field in Names(names).given}
    return {field: name for field, name in OWN_NAMES.items() if field in wanted} or None


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Whole names, in lower case and with their words run together.
ALIASES = {
    "time": _set("ds timestamp datetime targettime targetdate validtime deliverystart deliverytime mtu"),
    "issued": _set(
        "cutoff issuedat issuetime issuedate issuedtime origin forecastorigin origintime origindate asof"
        " referencetime inittime basetime runtime rundate publishtime publishedat modelrun"
    ),
    "series": _set("uniqueid seriesid seriesname itemid tsid timeseriesid"),
    "horizon": _set("h lead leadtime forecasthorizon stepsahead fh"),
    "forecast": _set("yhat ypred"),
    "actual": _set("y ytrue"),
    "lower": _set("yhatlower lowerbound lo"),
    "upper": _set("yhatupper upperbound hi"),
}
_FIELD_OF = {alias: field for field, aliases in ALIASES.items() for alias in aliases}

SERIES_WORDS = _set(
    "station site meter sensor detector feeder region zone area country city location node store item sku"
    " product plant asset customer client symbol ticker authority respondent"
)
_NAME_WORDS = _set("id name code key no number")
# What has an id of its own without being a series.
_MESSAGE_WORDS = _set(
    "request event message msg trace span correlation transaction tx run batch job task forecast prediction"
    " model row record session order version sequence reading measurement observation sample schema"
)
_TIME_WORDS = _set("time ts timestamp date datetime epoch at")
_DATE_TEXT = re.compile(r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})(?![\d.])|\d{8}T\d\d")
_LONGEST_NAME = 200
_EARLIEST_EPOCH = 1e8  # 1973, in seconds.


def _words(name: str) -> tuple[str, ...]:
    return _split(name[-_LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _split(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s_-]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _folded(name: str) -> str:
    return "".join(_words(name))


def is_named_like_a_series(name: str) -> bool:
    """True of `region` and `meter_id`, and not of `request_id`, `time_zone` or `store_size`."""
    words = _words(name.rpartition(".")[2])
    if words[1:] and words[-1] in _NAME_WORDS:
        return words[-2] in SERIES_WORDS or (words[-1] == "id" and words[-2] not in _MESSAGE_WORDS)
    return bool(words) and words[-1] in SERIES_WORDS and _TIME_WORDS.isdisjoint(words)


def holds_a_date(name: str, value: object) -> bool:
    """A number counts only under a name such as `ts` or `created_at`."""
    if isinstance(value, str):
        return bool(_DATE_TEXT.match(value))
    if isinstance(value, int | float):
        return value >= _EARLIEST_EPOCH and not _TIME_WORDS.isdisjoint(_words(name.rpartition(".")[2]))
    if isinstance(value, list):
        return bool(value) and not isinstance(value[0], list) and holds_a_date(name, value[0])
    return isinstance(value, date | np.datetime64)


def how_to_name(field: str, name: str) -> str:
    return f"give --{field} {shlex.quote(name)} (in Python, names={{{field!r}: {name!r}}})"


def unread_time(name: str) -> str:
    name = name[:_LONGEST_NAME]
    return f"there is no time, but {name!r} holds a date; {how_to_name('time', name)}, or --time none"


def unread_series(name: str, first: str, second: str) -> str:
    return (
        f"there is no series, but {name!r} was {first!r} and is now {second!r}; "
        f"{how_to_name('series', name)}, or --series none"
    )


def ambiguous(field: str, names: Sequence[str]) -> str:
    listed = " and ".join(map(repr, names))
    return f"{listed} could each be the {field}; choose one: {how_to_name(field, names[0])}"


class Match(NamedTuple):
    """What the keys of an event, or the columns of a table, stand for."""

    fields: dict[str, tuple[str, ...]]
    """The key of each field. Only `series` may have several, to be joined by `SERIES_SEPARATOR`."""
    entries: dict[str, dict[str, str]]
    """Entries written flat, such as `{"x": {"promo": "x_promo"}}`."""
    unread: tuple[str, ...]
    objection: str | None
    """Set if two aliases compete for one field."""


class Names:
    """Finds each field under the user's name for it, or else its own, or else an alias.

    >>> Names({"forecast": "ARIMA"}).match(["unique_id", "ds", "ARIMA", "note"]).fields
    {'forecast': ('ARIMA',), 'series': ('unique_id',), 'time': ('ds',)}
    """

    def __init__(self, given: GivenNames | None = None) -> None:
        self.given: dict[str, tuple[str, ...]] = {}
        self.declined: set[str] = set()
        """The fields that the user says there are none of, or that need a name and have none."""
        for field, chosen in (given or {}).items():
            names = (chosen,) if isinstance(chosen, str) else tuple(chosen)
            if field not in FIELDS:
                raise SettingsError(f"{field!r} is not a field; names may be given for {', '.join(FIELDS)}")
            if len(names) > 1 and field != "series" and field not in ENTRIES:
                raise SettingsError(f"give one name for {field}, not {', '.join(names)}")
            if [name.lower() for name in names] == [NONE]:
                self.declined.add(field)
            elif names and (names != (field,) or field in OWN_NAMES):
                self.given[field] = names
        self.declined |= OWN_NAMES.keys() - self.given.keys()

    def match(self, keys: Iterable[object]) -> Match:
        free = {key: _folded(key) for key in keys if isinstance(key, str)}
        fields, entries = self._given_among(free)
        for key in [*(key for keys in fields.values() for key in keys), *_keys_of(entries), "id"]:
            free.pop(key, None)

        candidates: dict[str, list[tuple[int, str]]] = {}
        for key, folded in free.items():
            field = folded if folded in FIELDS else _FIELD_OF.get(folded)
            if field and (field not in OWN_NAMES or field in self.given):
                candidates.setdefault(field, []).append(((key != field) + (folded != field), key))
        objection = None
        for field, ranked in candidates.items():
            best = [key for rank, key in ranked if rank == min(ranked)[0]]
            if field not in fields and field not in self.declined:
                fields[field] = (best[0],)
                objection = ambiguous(field, best) if best[1:] else objection
            for _, key in ranked:
                del free[key]

        for field, kind in ENTRIES.items():
            flat = {key.removeprefix(kind.prefix): key for key in free if key.startswith(kind.prefix)}
            if field == "quantiles":
                flat = {name: key for name, key in flat.items() if is_quoted_number(name)}
            elif field == "probabilities":
                flat.pop("value", None)  # The monitor's own p_value.
                flat = {} if "forecast" in fields or "quantiles" in entries else flat
            if flat and field not in self.declined:
                entries[field] = flat | entries.get(field, {})
        flat_keys = set(_keys_of(entries))
        return Match(fields, entries, tuple(key for key in free if key not in flat_keys), objection)

    def _given_among(
        self, keys: Mapping[str, str]
    ) -> tuple[dict[str, tuple[str, ...]], dict[str, dict[str, str]]]:
        by_folded = {folded: key for key, folded in keys.items()}
        fields, entries = {}, {}
        for field, names in self.given.items():
            found = {name: name if name in keys else by_folded.get(_folded(name)) for name in names}
            present = {name: key for name, key in found.items() if key is not None}
            if field in ENTRIES and present:
                entries[field] = {
                    name.removeprefix(ENTRIES[field].prefix): key for name, key in present.items()
                }
            elif len(present) == len(names):
                fields[field] = tuple(present.values())
        return fields, entries


def _keys_of(entries: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [key for flat in entries.values() for key in flat.values()]
