"""One morning's files through a lasting engine."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamcp.engine import Engine, fleet_of
from streamcp.errors import ClashError, EventError, SettingsError, TableError
from streamcp.events import OWN_NAMES
from streamcp.ledger import label_text
from streamcp.settings import Settings
from streamcp.tables import OFFSET, Members, continue_sums, members_of, with_sum_limits
from streamcp_connectors.files.attention import troubled_intervals
from streamcp_connectors.files.backtesting import located
from streamcp_connectors.files.loading import Loaded
from streamcp_connectors.files.memory import Memory, Sums, packed, spelled_members, unpacked
from streamcp_connectors.files.rows.canonical import in_order
from streamcp_connectors.files.rows.times import as_instants
from streamcp_connectors.files.sheet import listed, quoted


@dataclass
class Morning:
    intervals: pl.DataFrame  # the rows that have a forecast, with their bounds
    actuals: int  # how many the files hold
    refusals: list[EventError]
    short_sums: list[str]  # that have no value for some times, since a member has none
    troubled: dict[str, int]  # the intervals that need attention, by status


@dataclass
class Data:
    """A run's files, as an engine takes them."""

    loaded: Loaded
    content: pl.DataFrame | list[dict[str, Any]]
    digest: str

    @classmethod
    def of(cls, loaded: Loaded, settings: Settings, held: list[str]) -> "Data":
        """For an engine that holds these series."""
        if len(loaded.forecasts) > 1:
            raise SettingsError(
                f"a state follows one forecast, and there are {listed(loaded.forecasts)}; choose with "
                "--forecast, and name any others to draw on with --rival"
            )
        content = (
            loaded.data if isinstance(loaded.data, list) else _as_the_engine_has_it(loaded, settings, held)
        )
        return cls(loaded, content, _digest(content))


def update(engine: Engine, data: Data, sums: Sums, before: pl.DataFrame) -> Morning:
    """Apply the files, and note them in the engine's bookmark. `sums` add to those that it remembers.

    `before` is the engine's `health`.
    """
    loaded, memory, errors, short_sums = data.loaded, Memory.of(engine), list[EventError](), list[str]()
    if isinstance(data.content, list):
        if sums or memory.sums:
            raise SettingsError("a sum of series needs a table; a log is replayed in its own order")
        actuals = sum(event.get("actual") is not None for event in data.content)
        rows, answers = pl.DataFrame(), _feed(engine, data.content, errors)
    else:
        table, actuals = data.content, data.content["actual"].count()
        if sums or memory.sums:
            members = _members(engine, table, memory.sums, sums)
            fleet_of(engine).settings = with_sum_limits(engine.settings, members)
            table, pending = continue_sums(fleet_of(engine), table, members, unpacked(memory.pending))
            memory.sums, memory.pending = {**members}, packed(pending)
            short_sums = [name for name, own in members.items() if _is_short(table, name, list(own))]
        try:
            answers = engine.process(table, on_error=errors.append, names=OWN_NAMES)
        except ClashError as error:
            raise located(error, loaded.where) from None
        answered = answers["status"].is_not_null()
        rows, answers = table.filter(answered), answers.drop(table.columns).filter(answered)
    refusals = loaded.refusals(error for error in errors if (error.position or 0) <= len(loaded.data))

    memory.habits = loaded.habits
    memory.add(data.digest)
    engine.bookmark.update(memory.bookmark())
    intervals = answers if rows.width == 0 else rows.hstack(answers)
    troubled = troubled_intervals(engine, intervals, before)
    return Morning(intervals.drop(OFFSET, strict=False), actuals, refusals, short_sums, troubled)


def start_alike(engine: Engine, likes: Mapping[str, str]) -> None:
    """A pair that was given before is passed over, so that the flag may stay in a script."""
    memory = Memory.of(engine)
    for new, old in likes.items():
        if memory.likes.get(new) != old:
            engine.start_like(new, old)
    memory.likes |= likes
    engine.bookmark.update(memory.bookmark())


def _as_the_engine_has_it(loaded: Loaded, settings: Settings, held: list[str]) -> pl.DataFrame:
    """With the engine's series and clock, and the same columns whether or not there are actuals."""
    table = loaded.table
    if "series" not in table.columns and held and "" not in held:
        if len(held) > 1:
            raise TableError(
                f"the state has the series {listed(held, 3)}, and {loaded.sheets[0].name} names none;"
                " name its column of series with --series"
            )
        table = table.select(pl.lit(held[0]).alias("series"), pl.all())
    if loaded.timezone != settings.timezone:
        for role in ("time", "issued"):
            if role in table.columns and table[role].dtype.is_temporal():
                table = as_instants(table, role, loaded.timezone)
    if settings.paths and loaded.forecasts and {"issued", "horizon"}.isdisjoint(table.columns):
        raise SettingsError(
            "a path is the forecasts that were issued together; say when with --issued or --issued-at"
        )
    if "actual" not in table.columns:
        table = in_order(table.with_columns(actual=pl.lit(None, pl.Float64)), loaded.forecasts)
    return table


def _members(engine: Engine, table: pl.DataFrame, earlier: Sums, asked: Sums) -> Members:
    """A sum keeps its first members, so that its errors stay comparable."""
    held = set(engine.names) - earlier.keys()
    members = members_of(earlier, held, must_exist=False)
    series = held.union(
        table.get_column("series", default=pl.Series([""])).cast(pl.String).fill_null("").unique()
    )
    for name, own in members_of(asked, series).items():
        if members.setdefault(name, own) != own and asked[name] != "*":
            raise SettingsError(
                f"the sum {quoted(name)} is of {listed(spelled_members(members[name]))};"
                " drop it, or use a new name"
            )
    members_of(members, series, must_exist=False)  # It refuses a series that has a sum's name.
    return members


def _is_short(table: pl.DataFrame, name: str, members: list[str]) -> bool:
    def times(series: list[str], column: str) -> int:
        return table.filter(pl.col("series").is_in(series), pl.col(column).is_not_null())["time"].n_unique()

    return any(
        times([name], column) < times(members, column) for column in ("forecast", "actual") if column in table
    )


def _feed(engine: Engine, events: list[dict[str, Any]], errors: list[EventError]) -> pl.DataFrame:
    """A log's records as rows. A path's record has a row for each of its times."""
    order = list(range(len(events)))
    if engine.settings.retire_after is None:  # Series then share nothing, and each is loaded only once.
        order.sort(key=lambda place: _series_of(events[place]))
    batch = engine.feed([events[place] for place in order], names=OWN_NAMES)
    errors += [EventError(error.cause, order[place] + 1) for place, error in batch.refusals]
    rows = []
    for _, record in sorted(zip(batch.sources, batch.records, strict=True), key=lambda pair: order[pair[0]]):
        if isinstance(record.get("time"), list):
            rows += [
                {name: value[step] if isinstance(value, list) else value for name, value in record.items()}
                for step in range(len(record["time"]))
            ]
        else:
            rows.append(record)
    return pl.DataFrame(rows or {"status": []}, strict=False, infer_schema_length=None)


def _series_of(event: dict[str, Any]) -> str:
    try:
        return label_text("series", event.get("series"))
    except EventError:
        return ""


def _digest(data: pl.DataFrame | list[dict[str, Any]]) -> str:
    """Of what was read, so that neither a file's name nor its format has a say."""
    digest = hashlib.blake2b(digest_size=12)
    if isinstance(data, list):
        digest.update(ascii(data).encode())
    else:
        for block in data.iter_slices(20_000):
            digest.update(block.write_ndjson().encode())
    return digest.hexdigest()
