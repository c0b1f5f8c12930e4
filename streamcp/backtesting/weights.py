"""The weight that each rival, and the model's own quantiles, had earned when a backtest ended."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import polars as pl

from streamcp.events.fields import ENTRIES
from streamcp.events.names import Names
from streamcp.fleet.earned import earned_weights
from streamcp.fleet.fleet import Fleet
from streamcp.kernels.exact_sum import exact_sum
from streamcp.tables.entries import columns_of, flattened

_RIVAL = ENTRIES["rivals"].prefix


def weighed_inputs(history: pl.DataFrame | list[Any], names: Names) -> list[str]:
    """`forecast` and each `rival_*` if there are rivals, and `quantiles` if the model gives its own."""
    if isinstance(history, pl.DataFrame):
        table = flattened(history.clear())
        rivals, has_quantiles = set(columns_of(table, "rivals")), bool(columns_of(table, "quantiles"))
    else:
        events = [event for event in history if isinstance(event, Mapping)]
        matches = {keys: names.match(keys) for keys in set(map(tuple, events))}
        rivals = {_RIVAL + name for match in matches.values() for name in match.entries.get("rivals", ())}
        for key in {key for match in matches.values() for key in match.fields.get("rivals", ())}:
            nested = (event[key] for event in events if isinstance(event.get(key), Mapping))
            rivals |= {f"{_RIVAL}{name}" for entries in nested for name in entries}
        has_quantiles = any("quantiles" in {*match.fields, *match.entries} for match in matches.values())
    return [*["forecast"] * bool(rivals), *sorted(rivals), *["quantiles"] * has_quantiles]


def weights_by_series(fleet: Fleet, inputs: list[str]) -> pl.DataFrame:
    """A row for each series that has weighed any, with `series` and a column for each input."""
    rivals = [name.removeprefix(_RIVAL) for name in inputs if name.startswith(_RIVAL)]
    found = ((name, earned_weights(fleet, name, rivals)) for name in (fleet.store.indices if inputs else ()))
    rows = [{"series": name, **weights} for name, weights in found if weights]
    return pl.DataFrame(rows, {"series": pl.String, **dict.fromkeys(inputs, pl.Float64)})


@dataclass
class MeanWeights:
    """Means over series, by trial and input, from exact sums that add up in any order."""

    sums: dict[tuple[str, str], Fraction] = field(default_factory=dict)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, names: Mapping[str, str], by_series: pl.DataFrame) -> "MeanWeights":
        trial = " on ".join(reversed(list(names.values())))
        columns = {(trial, one.name): one.drop_nulls() for one in by_series.drop("series") if one.count()}
        sums = {key: exact_sum(column.to_numpy()) for key, column in columns.items()}
        return cls(sums, Counter({key: len(column) for key, column in columns.items()}))

    def add(self, others: Iterable["MeanWeights"]) -> "MeanWeights":
        for other in others:
            self.sums |= {key: self.sums.get(key, 0) + more for key, more in other.sums.items()}
            self.counts.update(other.counts)
        return self

    def notes(self) -> list[str]:
        notes = []
        for trial in sorted({trial for trial, _ in self.sums}):
            means = {
                name: float(self.sums[one, name] / count)
                for (one, name), count in self.counts.items()
                if one == trial
            }
            share = means.pop("quantiles", None)
            ranked = sorted(means, key=lambda name: (-means[name], name))
            parts = [f"{name} {means[name]:.0%}" for name in ranked]
            parts += [] if share is None else [f"the model's own quantiles {share:.0%} of the width"]
            series = max(count for (one, _), count in self.counts.items() if one == trial)
            over = f", as a mean over {series:,} series" if series > 1 else ""
            notes.append(f"Weights earned with {trial}{over}: {', '.join(parts)}.")
        return notes
