"""Builds records from the compiled loop's answers."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.events.columns import Floats
from streamcp.events.encoding import Encoder
from streamcp.events.lists import zipped
from streamcp.events.records import ECHOED, Record
from streamcp.events.times import format_time
from streamcp.ledger.labels import class_key, label_text
from streamcp.methods.base.interface import STATUSES
from streamcp.settings.settings import Settings

_STATUSES = np.array(STATUSES, object)
_REPEATED = ("id", *ECHOED)


def label_sets(
    probabilities: Mapping[Any, Any], included: Mapping[float, int], level_count: int
) -> list[list[Any]]:
    """For each level, the caller's own labels in its set, the likeliest first."""
    masks = dict(zip(probabilities, map(included.get, _class_keys(*probabilities)), strict=True))
    ranked = sorted(filter(masks.get, masks), key=str)
    ranked.sort(key=lambda label: -float(probabilities[label]))
    return [[label for label in ranked if (masks[label] or 0) >> level & 1] for level in range(level_count)]


@lru_cache(maxsize=128, typed=True)
def _class_keys(*labels: Any) -> list[float]:
    return [class_key(label_text("label", label)) for label in labels]


class Decoder:
    def __init__(self, settings: Settings, encoder: Encoder) -> None:
        self._names = settings.level_names
        self._encoder = encoder
        self._labels = encoder.store.labels
        self.bound_names = [f"{side}_{level}" for level in self._names for side in ("lower", "upper")]
        self.value_names = [*self.bound_names, *settings.quantile_names]
        """What an answer holds between the status and the chance of passing the threshold."""

    def record(self, event: Mapping[str, Any], answer: list[float], included: Mapping[float, int]) -> Record:
        """One forecast's record. `included` is for a label set."""
        record = {name: event[name] for name in _REPEATED if name in event}
        if event.get("probabilities") is None:
            forecast = event.get("forecast")
            record["forecast"] = (
                self._encoder.read_forecast(None, event)[0] if forecast is None else float(forecast)
            )
            record.update(zip(self.value_names, answer[2:], strict=False))
            if event.get("threshold") is not None and not math.isnan(answer[-1]):
                record["probability_above"] = answer[-1]
        else:
            sets = label_sets(event["probabilities"], included, len(self._names))
            record.update({f"set_{level}": labels for level, labels in zip(self._names, sets, strict=True)})
        record["n"], record["status"] = int(answer[0]), STATUSES[int(answer[1])]
        return record

    def records(
        self,
        events: Sequence[dict[str, Any]],
        keys: Set[str],
        rows: list[int],
        answers: Floats,
        forecasts: Floats,
        included: Mapping[int, Mapping[float, int]],
    ) -> list[Record]:
        """`record` for these rows of `events`, a field at a time, which is faster."""
        asked = events if len(rows) == len(events) else [events[row] for row in rows]
        if "probabilities" in keys:
            triples = zip(asked, answers.T.tolist(), rows, strict=True)
            return [self.record(event, answer, included.get(row, {})) for event, answer, row in triples]
        columns, lacking = {}, []
        for name in _REPEATED:
            if name in keys:
                try:
                    columns[name] = list(map(itemgetter(name), asked))
                except KeyError:
                    columns[name] = [event.get(name) for event in asked]
                    lacking.append(name)
        records = zipped(columns | self._columns(forecasts, answers, "threshold" in keys), len(rows))
        for name in lacking:
            for record, event in zip(records, asked, strict=True):
                if name not in event:
                    del record[name]
        for place in np.flatnonzero(np.isnan(answers[-1])).tolist() if "threshold" in keys else ():
            del records[place]["probability_above"]
        return records

    def path_record(self, event: Mapping[str, Any], forecasts: Floats, answers: Floats) -> Record:
        """One record for a path, with a list wherever a forecast's record has a value of its own."""
        record = {name: event[name] for name in _REPEATED if name in event}
        record |= self._columns(forecasts, answers, event.get("threshold") is not None)
        if chances := record.get("probability_above"):
            record["probability_above"] = [None if math.isnan(chance) else chance for chance in chances]
        return record

    def _columns(self, forecasts: Floats, answers: Floats, has_chance: bool) -> dict[str, list[Any]]:
        names = [*self.value_names, *["probability_above"] * has_chance]
        counts, statuses = answers[:2].astype(np.intp)
        columns = {"forecast": forecasts.tolist(), **dict(zip(names, answers[2:].tolist(), strict=False))}
        return columns | {"n": counts.tolist(), "status": _STATUSES[statuses].tolist()}

    def settlement(self, event: Mapping[str, Any], row: Sequence[float]) -> Record:
        """The monitoring record of a forecast that this event settled."""
        _, time, issued, dated, labels, forecast, actual, missed, p_value, anomaly, drift = row
        horizon, group = self._labels.spellings.get(labels, (None, None))
        own_time = event.get("time")
        known = {
            "series": event.get("series"),
            "time": own_time if own_time is not None or math.isnan(time) else format_time(time, bool(dated)),
            "issued": None if math.isnan(issued) else format_time(issued, bool(dated)),
            "horizon": horizon,
            "group": group,
            "forecast": None if math.isnan(forecast) else forecast,
            "actual": _spelled(event, actual) if math.isnan(forecast) else actual,
        }
        return {
            **{name: value for name, value in known.items() if value is not None},
            **{f"hit_{name}": not int(missed) >> level & 1 for level, name in enumerate(self._names)},
            "p_value": p_value,
            "anomaly": bool(anomaly),
            "drift": bool(drift),
        }


def _spelled(event: Mapping[str, Any], key: float) -> Any:
    """A label as the caller wrote it. One that came first, and that the forecast does not list, is None."""
    spellings = (
        label for label in (event.get("actual"), *(event.get("probabilities") or ())) if label is not None
    )
    return next((label for label in spellings if class_key(label_text("label", label)) == key), None)


def members_by_row(members: NDArray[np.float64]) -> dict[int, dict[float, int]]:
    """For each row, each member's key and a bit for each level whose set has it."""
    included: defaultdict[int, dict[float, int]] = defaultdict(dict)
    for row, key, mask in zip(*members.T.tolist(), strict=True):
        included[int(row)][key] = int(mask)
    return included
