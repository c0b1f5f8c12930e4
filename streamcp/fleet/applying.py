"""Hands a batch to the compiled loop. Every route but a single call ends here."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat

import numpy as np

from streamcp.errors import EventError
from streamcp.events.columns import Columns, Floats, Ints
from streamcp.events.encoding import LEDGER_REFUSALS
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.apply import Column, may_refuse_rows
from streamcp.ledger.binding import NO_CONTEXT, Runner
from streamcp.ledger.layout import NO_RECORD, NONE, Event

_WORDS = {name: word for word, name in enumerate([*(Event.DTYPE.names or ()), *NO_CONTEXT])}
_BLANK_EVENT = [NO_CONTEXT.get(name, math.nan) for name in _WORDS]


@contextmanager
def placed(fleet: Fleet, batch: Columns) -> Iterator[Floats]:
    """Each series' place in the store. A new one keeps its place only if some row of it is accepted."""
    store, names, new = fleet.store, batch.names, []
    known: list[int | None] = [None] * len(names)
    if {str}.issuperset(map(type, names)):
        known = list(map(store.indices.get, names))
    if None in known:
        codes = batch.series_codes()
        used = codes[batch.refusals.spared(batch.count)].tolist() if batch.refusals else range(len(names))
        causes = {}
        for code in dict.fromkeys(used if batch.count else ()):
            if known[code] is None:
                try:
                    known[code] = index = store.index(names[code])
                    new.append(store.names[index])
                except EventError as error:
                    causes[code] = error.cause
        if causes:
            batch.refusals.add(np.isin(codes, list(causes)), lambda row: causes[int(codes[row])])
    try:
        yield np.array(known, np.float64)
    finally:
        store.drop_unopened(new)


def by_series(batch: Columns, indices: Floats) -> Ints:
    """The rows to take. Series share nothing, and one whose rows come together is fetched only once."""
    if len(indices) > 1:
        places = np.fmax(indices, 0)  # A series that has no place has only refused rows.
        order = places.astype(np.min_scalar_type(int(places.max())))[batch.codes].argsort(kind="stable")
    else:
        order = np.arange(batch.count)
    return order[batch.refusals.spared(batch.count)[order]] if batch.refusals else order


class Application:
    """A batch as the compiled loop takes it: where each field's column lies, and where the answers go.

    `runner.apply(runner.address, start, stop)` then applies a stretch of `order`, or else of the rows.
    """

    def __init__(self, fleet: Fleet, batch: Columns, indices: Floats, order: Ints | None) -> None:
        self._fleet, self._fields = fleet, dict(batch.fields)
        self.order = None if order is None else np.ascontiguousarray(order, np.int64)
        has_chance = "threshold" in batch.fields or bool(batch.contexts)
        self.answers = np.empty((2 + len(fleet.decoder.value_names) + has_chance, batch.count))
        """A row for each word of an answer, and a column for each of the batch's rows."""
        self.answers[1] = NO_RECORD
        self._event = np.array([*_BLANK_EVENT, *repeat(0.0, 2 * len(batch.items))])
        self._event[_WORDS["flags"]] = batch.flags
        self.series = indices[batch.series_codes()]
        self._fields["series"] = self.series
        columns = [(values.ctypes.data, _WORDS[name], 0.0) for name, values in self._fields.items()]
        columns += [(values.ctypes.data, NONE, key) for key, values in batch.items.values()]
        self._columns = np.array(columns, Column.DTYPE)
        self._limits = None
        if fleet.settings.sum_limits and batch.count:
            names = (fleet.store.names.get(index) for index in indices.tolist())
            self._limits = np.array(list(map(fleet.settings.limits_of, names)))[batch.series_codes()]
        self._contexts = np.frombuffer(b"".join(batch.contexts.values()))
        self._addresses = np.zeros(batch.count if batch.contexts else 0, np.int64)
        if batch.contexts:
            sizes = np.fromiter(map(len, batch.contexts.values()), np.int64)
            self._addresses[list(batch.contexts)] = self._contexts.ctypes.data + sizes.cumsum() - sizes

    def aim(self, runner: Runner) -> Runner:
        runner.aim(self._event.copy(), self.answers.T)
        runner.job[["columns", "column_count", "order", "contexts", "limits"]] = (
            self._columns.ctypes.data,
            len(self._columns),
            0 if self.order is None else self.order.ctypes.data,
            self._addresses.ctypes.data if len(self._addresses) else 0,
            0 if self._limits is None else self._limits.ctypes.data,
        )
        return runner

    def refusals(self) -> dict[int, str]:
        """The rows that the ledger has refused."""
        refused = np.flatnonzero(self.answers[1] < NO_RECORD).tolist()
        return {row: LEDGER_REFUSALS[int(self.answers[1, row])] for row in refused}

    def objections(self, runner: Runner, start: int, stop: int) -> dict[int, str]:
        """The rows that the ledger would refuse, in a stretch of the order. `runner` is aimed at this batch.

        Where a quick look cannot rule a refusal out, the rows are tried and taken back.
        """
        if not may_refuse_rows(runner.address, start, stop):
            return {}
        assert self.order is not None
        rows, store, trial = self.order[start:stop], self._fleet.store, self.aim(self._fleet.new_runner())
        put_back = store.back_up(store.names[int(index)] for index in np.unique(self.series[rows]))
        try:
            trial.apply(trial.address, start, stop)
        finally:
            put_back()
        statuses, self.answers[1, rows] = self.answers[1, rows].astype(np.int64).tolist(), NO_RECORD
        pairs = zip(rows.tolist(), statuses, strict=True)
        return {row: LEDGER_REFUSALS[status] for row, status in pairs if status < NO_RECORD}
