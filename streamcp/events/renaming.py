"""Brings events to the engine's own names, and refuses those whose time or series would go unread."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from itertools import repeat
from types import NoneType
from typing import Any

from streamcp.errors import EventError
from streamcp.events.fields import FIELDS, is_null
from streamcp.events.names import (
    ALIASES,
    SERIES_SEPARATOR,
    GivenNames,
    Match,
    Names,
    holds_a_date,
    is_named_like_a_series,
    unread_series,
    unread_time,
)
from streamcp.ledger.labels import label_text

OWN_KEYS = frozenset((*FIELDS, "id", "action"))
_MOST_REMEMBERED_CHARACTERS, _CHARACTERS_PER_KEY = 10_000_000, 100
_DEEPEST = 4
_MOST_WATCHED, _LONGEST_WATCHED = 100, 200


class Renamer:
    """Renames events under one set of `names`. Renaming the result again, with none given, changes nothing.

    >>> Renamer({"actual": "after.mw"}).rename({"ds": 7, "after": {"mw": 1.5}, "x_promo": 1})
    {'actual': 1.5, 'time': 7, 'x': {'promo': 1}}
    """

    def __init__(self, names: GivenNames | None = None) -> None:
        self._names = Names(names)
        given = [name for names in self._names.given.values() for name in names]
        self._paths = {name: name.split(".") for name in given if "." in name}
        own = {field for field, names in self._names.given.items() if names == (field,)}
        taken = {name.split(".")[0].lower() for name in given} - own
        self.plain_keys = OWN_KEYS - self._names.declined - taken
        """An event with only these keys needs no renaming."""
        self._matches: dict[tuple[object, ...], Match] = {}
        self._remembered = 0

    def leaves_alone(self, events: Sequence[dict[str, Any]], keys: Set[str]) -> bool:
        """Whether a batch with these `keys` needs no renaming. This is told a field at a time, for speed."""
        others = tuple(keys - self.plain_keys)
        if not others:
            return True
        if self._paths or len(others) > _MOST_WATCHED or not OWN_KEYS.isdisjoint(others):
            return False
        if len(self.match(others).unread) < len(others):
            return False

        def types(key: str) -> set[type]:
            return set(map(type, map(dict.get, events, repeat(key))))

        return NoneType not in types("time") and (
            NoneType not in types("series")
            or not any(is_named_like_a_series(key) or dict in types(key) for key in others)
        )

    def rename(self, event: Any) -> dict[str, Any]:
        """The fields, `id` and `action`. With no series, unread fields that are named like one stay too."""
        if type(event) is not dict and not isinstance(event, Mapping):
            raise EventError(f"an event must be an object, not {type(event).__name__}")
        if self._paths:
            event = {**dict(self._along_paths(event)), **event}
        keys = tuple(event)
        fields, entries, unread, objection = self._matches.get(keys) or self.match(keys)
        if objection:
            raise EventError(objection)
        renamed = {field: event[found[0]] for field, found in fields.items()}
        if len(parts := fields.get("series", ())) > 1:
            renamed["series"] = SERIES_SEPARATOR.join(label_text(key, event[key]) for key in parts)
        if "id" in event:
            renamed["id"] = event["id"]
        if "action" in unread and isinstance(event["action"], str):
            renamed["action"] = event["action"]
        for field, flat in entries.items():
            nested = renamed.get(field)
            if nested is None or isinstance(nested, Mapping):
                renamed[field] = {**{name: event[key] for name, key in flat.items()}, **(nested or {})}
        if unread and (renamed.get("time") is None or renamed.get("series") is None):
            self._check_unread(event, unread, renamed)
        return renamed

    def with_source(self, event: Any, refusal: EventError) -> EventError:
        """The same refusal, saying so if the field that it begins with was read under an alias."""
        field = refusal.cause.partition(" ")[0]
        if type(event) is dict and field in ALIASES and field not in self._names.given:
            (key, *_) = self.match(tuple(event)).fields.get(field, (field,))
            if key != field:
                return EventError(
                    f"{refusal.cause} (it was read from {key!r}; if wrongly, give --{field} none)"
                )
        return refusal

    def _along_paths(self, event: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, steps in self._paths.items():
            value: Any = event
            for step in steps:
                if not ((type(value) is dict or isinstance(value, Mapping)) and step in value):
                    break
                value = value[step]
            else:
                yield name, value

    def match(self, keys: tuple[object, ...]) -> Match:
        if known := self._matches.get(keys):
            return known
        match = self._names.match(keys)
        if len(match.entries.get("probabilities", ())) == 1:  # A lone p_mw beside an actual is no class.
            del match.entries["probabilities"]
        self._remembered += sum(len(str(key)) + _CHARACTERS_PER_KEY for key in keys)
        if self._remembered > _MOST_REMEMBERED_CHARACTERS:
            self._matches, self._remembered = {}, 0
        self._matches[keys] = match
        return match

    def _check_unread(self, event: Mapping[str, Any], unread: Sequence[str], renamed: dict[str, Any]) -> None:
        lacks_time, lacks_series = (
            renamed.get(field) is None and field not in self._names.declined for field in ("time", "series")
        )
        if lacks_time or lacks_series:
            for name, value in self._leaves({key: event[key] for key in unread}, "", _DEEPEST):
                if lacks_time and holds_a_date(name, value):
                    raise EventError(unread_time(name))
                if lacks_series and is_named_like_a_series(name) and _could_be_a_name(value):
                    renamed[name] = value

    def _leaves(self, fields: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        for key, value in fields.items():
            if (name := f"{prefix}{key}") in self._paths:
                continue
            if type(value) is not dict:
                yield name, value
            elif depth:
                yield from self._leaves(value, f"{name}.", depth - 1)


def _could_be_a_name(value: object) -> bool:
    is_fraction = isinstance(value, float) and not value.is_integer()
    return not (is_null(value) or is_fraction or isinstance(value, bool | list | tuple))


def refuse_second_series(
    first_values: dict[str, str], event: Mapping[str, Any], check: Callable[[Any], object]
) -> None:
    """Hold a renamed event's unread fields to `first_values`, which only one that passes `check` sets."""
    new = {}
    for name in event:
        if name not in OWN_KEYS:
            shown, value = ascii(name)[1:-1][:_LONGEST_WATCHED], _text(name, event[name])
            if shown not in first_values:
                new[shown] = value
            elif first_values[shown] != value:
                raise EventError(unread_series(shown, first_values[shown][:60], value[:60]))
    if new and len(first_values) < _MOST_WATCHED:
        check(event)
        first_values.update(list(new.items())[:_MOST_WATCHED])


def _text(name: str, value: object) -> str:
    try:
        return label_text(name, value)
    except EventError:
        return ascii(value)[:_LONGEST_WATCHED]
