"""Replays tables through the engine, so that training sees each forecast exactly as serving would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamcp.errors import EventError, TableError
from streamcp.fleet.fleet import Fleet
from streamcp.methods.base.interface import Request
from streamcp.methods.base.keys import text_key
from streamcp.methods.rarecp.model import MAX_COVARIATES, MAX_SERIES, Model
from streamcp.methods.rarecp.serving import Example, serving_plan
from streamcp.methods.rarecp.situation import STATISTICS
from streamcp.settings.settings import Settings
from streamcp.tables.process import process_table
from streamcp.tables.rows import Rows


class History(NamedTuple):
    """The rows of one memory, in the order that they were learned."""

    identity: int  # Of the series, counted from 1.
    contexts: NDArray[Any]
    descriptors: NDArray[Any]
    scores: NDArray[Any]
    scales: NDArray[Any]
    known: NDArray[np.int64]  # How many of these rows had been learned when each forecast was issued.


@dataclass
class Replay:
    standardised: bool
    covariates: tuple[str, ...]
    trained: dict[str, tuple[float, float]] = field(default_factory=dict)
    histories: list[History] = field(default_factory=list)

    def model(self, weights: Any, **sizes: Any) -> Model:
        """A model of these series. Weights that are not given are zero."""
        given: dict[str, NDArray[np.float32]] = {}
        model = Model(
            self.standardised, covariates=self.covariates, trained=dict(self.trained), weights=given, **sizes
        )
        for name, shape in model.shapes().items():
            given[name] = np.broadcast_to(np.asarray(weights.get(name, 0), dtype=np.float32), shape)
        return model


def replay(
    tables: Sequence[pl.DataFrame],
    settings: Settings,
    standardised: bool,
    on_error: Callable[[EventError], object] | None = None,
) -> Replay:
    """Each table starts with a fresh engine. A bad row raises, or goes to `on_error`."""
    result = Replay(standardised, _covariates(tables))
    recorder = result.model({"gain": 1}, experts=0, hidden=0, neighbours=1, temperature=1.0, even_share=0.0)
    plan = serving_plan(Request(settings.alphas, settings.window, settings.step, {}), recorder)
    for index, table in enumerate(tables, start=1):
        for column in ("time", "forecast", "actual"):
            if column not in table.columns:
                hint = "; a row number will do, and keeps backtests off the trained rows" * (column == "time")
                raise TableError(f"training needs a column named {column}{hint}")
        report = partial(_report, on_error, f"table {index} row" if len(tables) > 1 else "row")
        processed = process_table(Fleet(settings, replace(plan, relearns=False)), table, report)
        _note_spans(result.trained, processed.rows)
        if len(result.trained) > MAX_SERIES:
            raise TableError(
                f"a model takes up to {MAX_SERIES:,} series; train on a sample, which serves the rest too"
            )
        identities = {text_key(name): place for place, name in enumerate(result.trained, start=1)}
        examples = processed.citations.reshape(-1, Example.WORDS + recorder.width + STATISTICS)
        result.histories += _by_memory(examples, identities)
    return result


def _report(on_error: Callable[[EventError], object] | None, unit: str, error: EventError) -> None:
    located = EventError(error.cause, error.position, unit=unit)
    if on_error is None:
        raise located
    on_error(located)


def _covariates(tables: Sequence[pl.DataFrame]) -> tuple[str, ...]:
    names: set[str] = set()
    for table in tables:
        names.update(name.removeprefix("x_") for name in table.columns if name.startswith("x_"))
        if isinstance(nested := table.schema.get("x"), pl.Struct):
            names.update(part.name for part in nested.fields)
    if len(names) > MAX_COVARIATES:
        raise TableError(
            f"a model takes up to {MAX_COVARIATES} x columns, and there are {len(names)}; drop some"
        )
    return tuple(sorted(names))


def _note_spans(trained: dict[str, tuple[float, float]], rows: Rows) -> None:
    """Widen each series' trained span to the times of these rows that have an outcome."""
    times = np.broadcast_to(rows.fields.get("time", np.nan), rows.count)
    settled = np.isfinite(times) & np.isfinite(rows.fields.get("actual", np.nan))
    settled[list(rows.refusals)] = False
    frame = pl.DataFrame({"code": rows.series_codes()[settled], "time": times[settled]})
    spans = frame.group_by("code").agg(first=pl.min("time"), last=pl.max("time")).sort("code")
    for code, first, last in spans.iter_rows():
        before = trained.get(rows.names[code], (first, last))
        trained[rows.names[code]] = min(first, before[0]), max(last, before[1])


def _by_memory(examples: NDArray[np.float64], identities: dict[float, int]) -> list[History]:
    heads = np.ascontiguousarray(examples[:, : Example.WORDS]).view(Example.DTYPE)[:, 0]
    order = np.lexsort((heads["group_key"], heads["series_key"]))
    keys = heads[["series_key", "group_key"]][order]
    return [
        History(
            identity=identities[heads["series_key"][rows[0]]],
            contexts=examples[rows, Example.WORDS : -STATISTICS].astype(np.float32),
            descriptors=examples[rows, -STATISTICS:].astype(np.float32),
            scores=heads["score"][rows],
            scales=heads["scale"][rows],
            known=heads["known"][rows].astype(np.int64),
        )
        for rows in np.split(order, np.flatnonzero(keys[1:] != keys[:-1]) + 1)
        if len(rows) and heads["series_key"][rows[0]] in identities
    ]
