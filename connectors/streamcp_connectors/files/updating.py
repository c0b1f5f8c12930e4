"""One morning's files through a lasting engine."""

import hashlib
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamcp.engine import Engine
from streamcp.errors import ClashError, EventError, SettingsError, TableError
from streamcp_connectors.files.backtesting import located
from streamcp_connectors.files.canonical import in_order
from streamcp_connectors.files.combining import as_instants
from streamcp_connectors.files.loading import Loaded
from streamcp_connectors.files.memory import Memory
from streamcp_connectors.files.sheet import listed
from streamcp_connectors.files.writing import BLOCK_ROWS


@dataclass
class Morning:
    intervals: pl.DataFrame  # the rows that have a forecast, with their bounds
    actuals: int  # how many the files hold
    refusals: list[EventError]
    is_repeat: bool
    """The engine had taken the same data before. It may now have undone later revisions: do not save it."""


def update(engine: Engine, loaded: Loaded, memory: Memory) -> Morning:
    """Apply the files, and note them in `memory` and in the engine's bookmark."""
    if len(loaded.forecasts) > 1:
        raise SettingsError(
            f"a state follows one forecast, and there are {listed(loaded.forecasts)}; choose with --forecast,"
            " and name any others to draw on with --rival"
        )
    errors: list[EventError] = []
    if isinstance(loaded.data, list):
        digest, actuals = _digest(loaded.data), sum(event.get("actual") is not None for event in loaded.data)
        rows, answers = pl.DataFrame(), _feed(engine, loaded.data, errors)
    else:
        table = _as_the_engine_has_it(engine, loaded)
        digest, actuals = _digest(table), table["actual"].count()
        try:
            answers = engine.process(table, on_error=errors.append, names={})
        except ClashError as error:
            raise located(error, loaded.where) from None
        answered = answers["status"].is_not_null()
        rows = table.filter(answered)
        answers = answers.filter(answered).drop(table.columns)
    refusals = loaded.refusals(errors)

    is_repeat = digest in memory.digests
    if not is_repeat:
        memory.habits = loaded.habits
        memory.add(digest, answers)
        engine.bookmark.update(memory.bookmark())
    elif (first := memory.answers_to(digest)) is not None and first.shape == answers.shape:
        answers = first if first.columns == answers.columns else answers
    return Morning(answers if rows.width == 0 else rows.hstack(answers), actuals, refusals, is_repeat)


def _as_the_engine_has_it(engine: Engine, loaded: Loaded) -> pl.DataFrame:
    """With the engine's series and clock, and the same columns whether or not there are actuals."""
    table, held = loaded.frame, engine.names
    if "series" not in table.columns and held and "" not in held:
        if len(held) > 1:
            raise TableError(
                f"the state has the series {listed(list(held), 3)}, and {loaded.sheets[0].name} names none;"
                " name its column of series with --series"
            )
        table = table.select(pl.lit(next(iter(held))).alias("series"), pl.all())
    if loaded.timezone != engine.settings.timezone:
        for role in ("time", "issued"):
            if role in table.columns and table[role].dtype.is_temporal():
                table = as_instants(table, role, loaded.timezone)
    if "actual" not in table.columns:
        table = in_order(table.with_columns(actual=pl.lit(None, pl.Float64)), loaded.forecasts)
    return table


def _feed(engine: Engine, events: list[dict[str, Any]], errors: list[EventError]) -> pl.DataFrame:
    """A log's records as rows. A path's record has a row for each of its times."""
    batch = engine.feed(events, names={})
    errors += [EventError(error.cause, place + 1) for place, error in batch.refusals]
    rows = []
    for record in batch.records:
        if isinstance(record.get("time"), list):
            rows += [
                {name: value[step] if isinstance(value, list) else value for name, value in record.items()}
                for step in range(len(record["time"]))
            ]
        else:
            rows.append(record)
    return pl.DataFrame(rows or {"status": []}, strict=False, infer_schema_length=None)


def _digest(data: pl.DataFrame | list[dict[str, Any]]) -> str:
    """Of what was read, so that neither a file's name nor its format has a say."""
    digest = hashlib.blake2b(digest_size=12)
    if isinstance(data, list):
        digest.update(ascii(data).encode())
    else:
        for block in data.iter_slices(BLOCK_ROWS):
            digest.update(block.write_ndjson().encode())
    return digest.hexdigest()
