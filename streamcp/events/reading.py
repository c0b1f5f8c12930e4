"""Reads Python values into a batch, a field at a time.

Columns take only ordinary values. A row with any other is *odd*, and goes through `Encoder` as a single call
would. So a rare kind of event needs no rule here, and refusals are worded in one place.
"""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import compress, count, repeat
from operator import is_not
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.columns import Coded, Columns, Floats, Ints, Mask
from streamcp.events.contexts import add_calendar, add_labels, add_series_keys, add_text_feature, void_marks
from streamcp.events.encoding import Encoder, check_echo, keyed_names
from streamcp.events.fields import ANY_NUMBER, ENTRIES, FIELDS, Range
from streamcp.ledger.layout import DATED, EVENT_WORDS, HAS_CONTEXT, HAS_FORECAST, HAS_OUTCOME, Event

Values = list[Any] | NDArray[Any]
"""One for each row, or an array that broadcasts to the rows' shape."""

_NUMBER_TYPES = frozenset((NoneType, float, int, np.float64))
_LABEL_TYPES = frozenset((NoneType, str, int, float))  # Two that are equal are one label, unlike 1 and True.
_EVENT_FIELDS = (Event.DTYPE.names or ())[1:]
_MOST_CELLS_PER_ENTRY = 4  # Where events have different entries, columns would be mostly empty.


def read_events(encoder: Encoder, events: Sequence[dict[str, Any]], keys: Set[str]) -> Columns:
    """`keys` holds every key of the events, which have the engine's own names."""
    given = {name: _column(events, name) for name in keys if name in FIELDS or name == "id"}
    has_actual = "actual" in keys and _mask(map(dict.__contains__, events, repeat("actual")))
    return read_values(encoder, (len(events),), given, has_actual, events.__getitem__)


def read_values(
    encoder: Encoder,
    shape: tuple[int, ...],
    given: Mapping[str, Any],
    has_actual: Mask | bool,
    event_at: Callable[[int], Mapping[str, Any]],
) -> Columns:
    """`given` has `Values` by field. Those of a field such as `x` are objects, or else come by entry."""
    reader = _Reader(encoder, shape, given)
    batch = reader.read(has_actual)
    rows = sorted({*reader.odd.nonzero()[0].tolist(), *batch.refusals})
    batch.refusals.clear()
    packed = {}
    for row in rows:
        try:
            packed[row] = encoder.encode_event(event_at(row), index=0)
        except EventError as error:
            batch.refusals[row] = error.cause
    if packed:
        size = 8 * EVENT_WORDS
        heads = np.frombuffer(b"".join(each[:size] for each in packed.values()), Event.DTYPE)
        for name in _EVENT_FIELDS:
            batch.fields[name][list(packed)] = heads[name]
        batch.contexts = {row: each[size:] for row, each in packed.items() if len(each) > size}
    return batch


def _column(events: Sequence[dict[str, Any]], name: Any) -> list[Any]:
    return list(map(dict.get, events, repeat(name)))


def _mask(truths: Any) -> Mask:
    return np.frombuffer(bytes(truths), np.bool_)


def _listed(values: Values) -> list[Any]:
    if isinstance(values, list):
        return values
    return list(values.ravel()) if values.dtype.kind in "mM" else values.ravel().tolist()


class _Reader:
    def __init__(self, encoder: Encoder, shape: tuple[int, ...], given: Mapping[str, Any]) -> None:
        self._encoder, self._shape, self._given = encoder, shape, given
        self._batch = Columns(math.prod(shape))
        self.odd = np.zeros(self._batch.count, np.bool_)

    def read(self, has_actual: Mask | bool) -> Columns:
        batch, given, encoder = self._batch, self._given, self._encoder
        batch.fields.update(
            zip(_EVENT_FIELDS, np.full((len(_EVENT_FIELDS), batch.count), math.nan), strict=True)
        )
        batch.fields.update(
            {name: self._numbers(given[name]) for name in ("forecast", "actual") & given.keys()}
        )
        void_marks(encoder, batch)
        has_forecast = ~np.isnan(batch.fields["forecast"])
        self.odd |= ~(has_forecast | has_actual)
        for name in (
            ("forecast", "quantiles", "lower", "upper") & given.keys() if not has_forecast.all() else ()
        ):
            self.odd |= self._is_given(given[name]) & ~has_forecast
        if "probabilities" in given:
            self.odd |= self._is_given(given["probabilities"])
        try:
            check_echo(given.get("id"))
        except EventError:
            self.odd |= self._is_given(given["id"])
        if "series" in given:
            batch.codes, batch.names = self._coded(given["series"])
        kinds = self._read_times(has_forecast) * ~self.odd
        flags = has_forecast * (HAS_FORECAST | HAS_CONTEXT) | has_actual * HAS_OUTCOME | kinds
        batch.fields["flags"] = flags.astype(np.float64)
        if has_forecast.any():
            add_calendar(encoder, batch, has_forecast & (kinds & DATED > 0))
            self._read_context(has_forecast)
        return batch

    def _read_times(self, has_forecast: Mask) -> Ints:
        fields, kinds = self._batch.fields, np.zeros(self._batch.count, np.int64)
        if "time" in self._given:
            fields["time"], kinds = self._times("time")
            for dated in self._encoder.clock_objections:
                self.odd |= ~np.isnan(fields["time"]) & ((kinds > 0) == dated)
        if "issued" in self._given:
            fields["issued"], of_issue = self._times("issued", has_forecast)
            has_both = ~np.isnan(fields["issued"] + fields["time"])
            self.odd |= has_both & ((kinds ^ of_issue) & DATED > 0)
            kinds |= of_issue * has_both
        return kinds

    def _read_context(self, has_forecast: Mask) -> None:
        batch, given, encoder = self._batch, self._given, self._encoder
        for _, name, allowed in encoder.context_numbers:
            if name in given:
                batch.fields[name] = self._numbers(given[name], allowed)
        for name in encoder.plan.needs:
            self.odd |= has_forecast & np.isnan(batch.fields.get(name, math.nan))
        if "threshold" in given and not encoder.plan.quantiles:
            self.odd |= ~np.isnan(batch.fields["threshold"])
        for field in encoder.entry_fields:
            if field in given:
                self._read_entries(field, given[field])

        def labels(name: str) -> Coded | None:
            if name not in given:
                return None
            codes, values = self._coded(given[name])
            return np.where(has_forecast, codes, len(values)), [*values, None]

        add_labels(encoder, batch, labels("horizon"), labels("group"))
        add_series_keys(encoder, batch)

    def _read_entries(self, field: str, given: Values | Mapping[Any, Values]) -> None:
        try:
            entries = given if isinstance(given, Mapping) else self._by_entry(field, given)
            keyed = keyed_names(field, tuple(entries))
        except EventError:
            self.odd |= self._is_given(given)
            return
        for name, text, _, key in keyed:
            values = entries[name]
            is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            if field == "x" and not is_numeric and str in map(type, _listed(values)):
                add_text_feature(self._batch, text, key, self._coded(values))
            else:
                numbers = self._numbers(values, ENTRIES[field].values, takes_switches=field == "x")
                self._batch.items[ENTRIES[field].prefix + text] = key, numbers
        if field != "x" and keyed:
            self._encoder.bind_ensembles()

    def _by_entry(self, field: str, column: Values) -> dict[Any, Values]:
        """Raises unless the objects are alike enough to share columns."""
        if not isinstance(column, list) or not {dict, NoneType}.issuperset(map(type, column)):
            raise EventError("not all are objects")
        present = list(compress(column, column))
        names = set().union(*present)
        # Whether a quantile's name is a fraction depends on the names beside it.
        most_cells = sum(map(len, present)) * (1 if field == "quantiles" else _MOST_CELLS_PER_ENTRY)
        if len(names) * len(present) > most_cells or not {str}.issuperset(map(type, names)):
            raise EventError("their names differ")
        nothing: dict[str, Any] = {}
        objects = present if len(present) == len(column) else [each or nothing for each in column]
        return {name: _column(objects, name) for name in sorted(names)}

    def _spread(self, found: NDArray[Any], values: Values) -> NDArray[Any]:
        """For each row, what was found for its value."""
        if isinstance(values, list) or values.shape == self._shape:
            return found
        spread = np.empty(self._shape, found.dtype)
        spread[...] = found.reshape(values.shape)
        return spread.ravel()

    def _is_given(self, values: Values | Mapping[Any, Values]) -> Mask | bool:
        if isinstance(values, Mapping):
            return True
        return self._spread(_mask(map(is_not, _listed(values), repeat(None))), values)

    def _numbers(self, values: Values, allowed: Range = ANY_NUMBER, takes_switches: bool = False) -> Floats:
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf" + "b" * takes_switches:
            numbers = values.astype(np.float64, order="C").ravel()
        else:
            listed, types = _listed(values), _NUMBER_TYPES | {bool} if takes_switches else _NUMBER_TYPES
            if not types.issuperset(map(type, listed)):
                listed = [value if type(value) in types else math.inf for value in listed]
            try:
                numbers = np.fromiter(listed, np.float64, len(listed))
            except OverflowError:
                numbers = np.full(len(listed), math.inf)
        numbers = self._spread(numbers, values)
        self.odd |= allowed.excludes(numbers)
        return numbers

    def _times(self, name: str, wanted: Mask | None = None) -> tuple[Floats, Ints]:
        values = self._given[name]
        is_dates = isinstance(values, np.ndarray) and values.dtype.kind == "M"
        found = self._encoder.clock.read_many(name, values.ravel() if is_dates else _listed(values))
        times, kinds = (self._spread(each, values) for each in found)
        if wanted is not None:
            times, kinds = np.where(wanted, times, math.nan), kinds * wanted
        self.odd |= kinds < 0
        return times, kinds

    def _coded(self, values: Values) -> Coded:
        listed = _listed(values)
        if not _LABEL_TYPES.issuperset(map(type, listed)):
            return self._spread(np.arange(len(listed)), values), listed
        places = dict(zip(dict.fromkeys(listed), count(), strict=False))
        codes = np.fromiter(map(places.__getitem__, listed), np.int64, len(listed))
        return self._spread(codes, values), list(places)
