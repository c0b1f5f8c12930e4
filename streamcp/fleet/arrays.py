"""Moves the arguments of `predict_many` and `observe_many` through the compiled loop."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.errors import EventError
from streamcp.events.decoding import label_sets, members_by_row
from streamcp.events.fields import ENTRIES
from streamcp.events.reading import read_values
from streamcp.events.records import REFUSED, ByLevel, Intervals
from streamcp.fleet.applying import Application, by_series, placed
from streamcp.fleet.fleet import Fleet
from streamcp.ledger.binding import Runner
from streamcp.ledger.layout import MEMBER_FIELDS, MEMBERS

OnError = Callable[[EventError], object] | None


class Arrays:
    """An event's fields, each an array or an object of arrays, that broadcast to one shape."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.given: dict[str, Any] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        for field, value in fields.items():
            if field in ENTRIES and isinstance(value, Mapping):
                own = self.given[field] = {name: _array(f"{field}.{name}", value[name]) for name in value}
                shapes |= {f"{field}.{name}": array.shape for name, array in own.items()}
            elif value is not None or field == "actual":
                self.given[field] = _array(field, value)
                shapes[field] = self.given[field].shape
        try:
            self.shape = np.broadcast_shapes(*shapes.values())
        except ValueError:
            shown = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
            raise EventError(f"the arguments do not broadcast to one shape: {shown}") from None

    def __getitem__(self, row: int) -> dict[str, Any]:
        """The event of one place in C order."""
        place = np.unravel_index(row, self.shape)

        def pick(given: Any) -> Any:
            if isinstance(given, dict):
                return {name: pick(each) for name, each in given.items()}
            value = np.broadcast_to(given, self.shape)[place]
            return value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value

        event: dict[str, Any] = pick(self.given)
        return event


def _array(name: str, value: Any) -> NDArray[Any]:
    if getattr(getattr(value, "dtype", None), "time_zone", None):  # NumPy would lose a polars column's zone.
        value = value.to_list()
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), None, value.data)  # type: ignore[call-overload,no-any-return]
    try:
        return np.asarray(value)
    except ValueError:
        raise EventError(f"{name} has rows of different lengths") from None


def apply_arrays(fleet: Fleet, runner: Runner, arrays: Arrays, on_error: OnError) -> Intervals:
    """Without `on_error`, a bad value raises before any is applied."""
    batch = read_values(
        fleet.encoder, arrays.shape, arrays.given, "actual" in arrays.given, arrays.__getitem__
    )
    with placed(fleet, batch) as indices:
        order = by_series(batch, indices)
        application = Application(fleet, batch, indices, order)
        application.aim(runner)
        if on_error is None:
            batch.refusals.update(application.objections(runner, 0, len(order)))
            if batch.refusals:
                fleet.tally[REFUSED] += 1
                raise refusal_at(arrays, *min(batch.refusals.items()))
        troubled = runner.apply(runner.address, 0, len(order))
    batch.refusals.update(application.refusals() if troubled else ())
    fleet.tally[REFUSED] += len(batch.refusals)

    answers, settings = application.answers, fleet.settings
    if batch.refusals:
        answers[:, list(batch.refusals)] = math.nan
    intervals = Intervals(
        settings.levels, settings.quantiles, answers, arrays.shape, "threshold" in arrays.given
    )
    if "probabilities" in arrays.given:
        included = members_by_row(runner.take(MEMBERS, len(MEMBER_FIELDS)))
        sets = np.full((len(settings.levels), batch.count), None)
        for row in order[~np.isnan(answers[1, order])].tolist():
            found = label_sets(arrays[row]["probabilities"], included.get(row, {}), len(sets))
            for level, labels in enumerate(found):
                sets[level, row] = labels
        intervals.sets = ByLevel(zip(settings.levels, sets.reshape(len(sets), *arrays.shape), strict=True))
        intervals.lower = intervals.upper = ByLevel()
    if settings.monitor:
        intervals.settlements = fleet.settlements(runner, arrays)
    fleet.count_toward_retiring(batch.count - len(batch.refusals))
    if troubled:
        fleet.give_warnings(runner)
    for row, cause in sorted(batch.refusals.items()):
        assert on_error is not None
        on_error(refusal_at(arrays, row, cause))
    return intervals


def refusal_at(arrays: Arrays, row: int, cause: str) -> EventError:
    place = ", ".join(map(str, np.unravel_index(row, arrays.shape)))
    return EventError(cause, row + 1, arrays[row], unit="value", place=place)
