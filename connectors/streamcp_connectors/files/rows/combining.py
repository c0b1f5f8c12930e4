"""Several files as one table: stacked, or forecasts joined to their actuals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.choices import AGGREGATES, Choices
from streamcp_connectors.files.columns.roles import IDENTITY
from streamcp_connectors.files.habits import Habits
from streamcp_connectors.files.rows.canonical import FILE, POSITION, Part, in_order, is_in_forecasts_unit
from streamcp_connectors.files.rows.checks import first_forecast, keys_of, misfit, shift_notes
from streamcp_connectors.files.rows.clashes import without_clashes
from streamcp_connectors.files.rows.steps import Steps
from streamcp_connectors.files.rows.times import as_instants, is_zoned
from streamcp_connectors.files.sheet import DoubtError, Sheet, listed, quoted


@dataclass(frozen=True)
class Joining:
    """What the caller says about bringing forecasts and actuals together."""

    choices: Choices
    partial: bool  # whether actuals that no forecast here is for stay, as rows of their own
    by_ends: bool  # whether a time is the end of its range
    missing: Collection[float]


def combine(parts: list[Part], sheets: list[Sheet], how: Joining) -> tuple[Part, Steps]:
    sides = [[part for part in parts if part.columns.has_only_actuals == side] for side in (False, True)]
    stacks = [_stack(side, sheets, how.choices.habits) for side in sides if side]
    if len(stacks) == 2:
        return _join(stacks[0], stacks[1], sheets, how)
    whole = without_clashes(stacks[0], sheets)
    halves = _halves(whole)
    if how.choices.aggregate in ("sum", "mean") and whole.zone and len(halves) == 1:
        halves = {role: replace(whole, frame=_on_one_clock([whole], True)[0]) for role in halves}
    steps = _steps_of(halves, how)
    if not steps.differ or how.choices.aggregate == "none":
        return whole, steps
    if len(halves) == 1:
        is_new = steps.actual != how.choices.habits.steps.get("actual")
        is_fitted = steps.finer in halves and (how.choices.aggregate or (steps.finer == "actual" and is_new))
        return _at_one_step(halves, steps, how)[steps.finer] if is_fitted else whole, steps
    if how.choices.aggregate:
        return _join(replace(halves["forecast"], notes=[]), halves["actual"], sheets, how)
    note = f"Check the steps: {steps}. If one covers several of the other, give --aggregate sum or mean."
    return replace(whole, notes=[*whole.notes, note]), steps


def _halves(whole: Part) -> dict[str, Part]:
    """The rows that have forecasts and those that have actuals, of those sides that have any."""
    frame, halves = whole.frame, {}
    values = [name for name in frame.columns if is_in_forecasts_unit(name, whole.forecasts)]
    if values:
        rows = frame.drop("actual", strict=False).filter(pl.any_horizontal(pl.col(values).is_not_null()))
        halves["forecast"] = replace(whole, frame=rows)
    if "actual" in frame.columns:
        rows = frame[[*keys_of(frame), "actual", FILE, POSITION]].drop_nulls("actual")
        halves["actual"] = replace(whole, frame=rows, forecasts=())
    return {role: half for role, half in halves.items() if half.frame.height}


def _steps_of(sides: dict[str, Part], how: Joining) -> Steps:
    zone = next((side.zone for side in sides.values()), None)
    return Steps.of({role: side.frame for role, side in sides.items()}, how.choices.habits.steps, zone)


def _at_one_step(sides: dict[str, Part], steps: Steps, how: Joining) -> dict[str, Part]:
    """Without --aggregate this stops, unless pairing equal times fits far better than a sum or a mean."""

    def by(aggregate: str) -> dict[str, Part]:
        if aggregate == "none":
            return sides
        return sides | {steps.finer: steps.coarsened(sides[steps.finer], aggregate, how.by_ends, how.missing)}

    if how.choices.aggregate:
        return by(how.choices.aggregate)
    fits = {}
    for aggregate in AGGREGATES if len(sides) == 2 else ():
        tried = by(aggregate)
        if (error := misfit(first_forecast(tried["forecast"]), tried["actual"].frame)) is not None:
            fits[aggregate] = error / (1 if aggregate == "none" else 1.25)
    best = min(fits, key=fits.__getitem__) if len(fits) > 1 else None
    if best == "none":
        note = f"Paired equal times, which fit best, although {steps}. --aggregate says otherwise."
        return sides | {"actual": replace(sides["actual"], notes=[*sides["actual"].notes, note])}
    raise DoubtError(
        f"the steps differ: {steps}. Give --aggregate sum for amounts such as MWh, --aggregate mean for rates"
        " such as MW, or --aggregate none to pair equal times" + (f"; the {best} fits best" if best else ""),
        {"aggregate": best or "mean"},
    )


def _stack(parts: list[Part], sheets: list[Sheet], habits: Habits) -> Part:
    first = parts[0]
    for part in parts[1:]:
        if set(part.forecasts) != set(first.forecasts):
            raise TableError(
                f"the files have different forecasts, {listed(first.headers)} and {listed(part.headers)};"
                " name those to compare with --forecast"
            )
    frames = _on_one_clock(parts)
    frame = pl.concat(frames, how="diagonal_relaxed")
    if len(parts) > 1:
        frame = frame.sort(FILE, maintain_order=True)
    notes = [note for part in parts for note in part.notes]
    topics = {
        file: part.topic
        for part in parts
        if "series" not in part.frame.columns
        for file in part.frame[FILE].unique()
    }
    if habits.columns:
        named = {
            file: _known_name(sheets[file], topic, habits) for file, topic in topics.items() if habits.topics
        }
    else:
        named = _file_names(frame, first, topics, sheets)
        notes += ["The files hold different series, so each is named after its file."] if named else []
    if named:
        own = pl.col("series").cast(pl.String) if "series" in frame.columns else None
        frame = frame.with_columns(series=pl.coalesce(pl.col(FILE).replace_strict(named, default=None), own))
    zones = {part.zone for part in parts} - {None}
    return replace(
        first,
        frame=in_order(frame, first.forecasts),
        zone=zones.pop() if len(zones) == 1 else None,
        span=max((part.span for part in parts if part.span), default=None),
        notes=notes,
        habits=Habits(topics={name: topics[file] for file, name in named.items()}),
    )


def _join(forecasts: Part, actuals: Part, sheets: list[Sheet], how: Joining) -> tuple[Part, Steps]:
    """Each forecast with the actual for its series and time."""
    if not all("time" in part.frame.columns for part in (forecasts, actuals)):
        raise TableError(
            "forecasts and actuals in separate files need a time column each; add one, or name it with --time"
        )
    zone = forecasts.zone or actuals.zone
    zoned = {is_zoned(part.frame["time"]) for part in (forecasts, actuals)}
    zone_is_open = len(zoned) > 1 and not (zone or how.choices.utc)
    sides = [replace(part, zone=part.zone or zone) for part in (forecasts, actuals)]
    frames = _with_like_series(_on_one_clock(sides, zone is not None))
    forecasts, actuals = (
        without_clashes(replace(part, frame=frame), sheets) for part, frame in zip(sides, frames, strict=True)
    )
    halves, habits = {"forecast": forecasts, "actual": actuals}, how.choices.habits
    steps = _steps_of(halves, how)
    were_paired = (steps.forecast, steps.actual) == (habits.steps.get("forecast"), habits.steps.get("actual"))
    if steps.differ and (how.choices.aggregate or not were_paired):
        forecasts, actuals = _at_one_step(halves, steps, how).values()
    left, keys = forecasts.frame, keys_of(forecasts.frame)
    right = actuals.frame.drop_nulls("actual").unique(keys, keep="first", maintain_order=True)
    found = left[keys].join(right, on=keys, how="left", nulls_equal=True, maintain_order="left")["actual"]
    frame = left.with_columns(actual=pl.coalesce(found, "actual" if "actual" in left.columns else None))
    notes = [*forecasts.notes, *actuals.notes]
    notes += shift_notes(forecasts, replace(actuals, frame=right), zone_is_open, not habits.columns)
    if how.partial:
        rest = right.join(left, on=keys, how="anti", nulls_equal=True, maintain_order="left")
        frame = pl.concat([frame, rest], how="diagonal_relaxed")
    elif found.count() or left.is_empty() or right.is_empty():
        elsewhere = "" if forecasts.columns is actuals.columns else " in another file"
        notes.append(f"{found.count():,} of {frame.height:,} forecasts found their actual{elsewhere}.")
    else:
        one, other = (_example(side, keys, sheets) for side in (left, right))
        is_unmet = "series" in keys and left.join(right, on="series", how="semi").is_empty()
        remedy = (
            "; name each file's own column with --series, and keep one model and target in a file" * is_unmet
        )
        raise TableError(
            f"no forecast has an actual for the same series and time: {one}, and {other}{remedy}"
        )
    habits = forecasts.habits.then(actuals.habits)
    frame = in_order(frame, forecasts.forecasts)
    return replace(forecasts, frame=frame, zone=zone, span=actuals.span, notes=notes, habits=habits), steps


def _with_like_series(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Both with the series as text, if either has one."""
    named = [frame["series"].cast(pl.String) for frame in frames if "series" in frame.columns]
    if len(named) == 1 and named[0].n_unique() > 1:
        which, other = ("forecasts", "actuals")[:: 1 if "series" in frames[0].columns else -1]
        raise TableError(
            f"the {which} are for several series, such as {quoted(named[0][0])}, but the {other} name none;"
            " keep one with --where, or give them a column of series, or a column of values for each series"
        )
    if not named:
        return frames
    return [
        frame.cast({"series": pl.String})
        if "series" in frame.columns
        else frame.with_columns(series=pl.lit(named[0].first(), pl.String))
        for frame in frames
    ]


def _example(frame: pl.DataFrame, keys: Sequence[str], sheets: list[Sheet]) -> str:
    row = frame.sort(keys, maintain_order=True).row(0, named=True)
    series = f"{quoted(row['series'])} at " if "series" in row else ""
    return f"{sheets[row[FILE]].where(row[POSITION])} is for {series}{row['time']}"


def _on_one_clock(parts: list[Part], in_utc: bool = False) -> list[pl.DataFrame]:
    """The frames, with times that can be compared: in UTC, unless all are spelled alike."""
    frames = [part.frame for part in parts]
    for role in ("time", "issued"):
        kinds = {frame[role].dtype for frame in frames if role in frame.columns}
        temporal = {kind.is_temporal() for kind in kinds}
        if len(temporal) > 1 or (role == "time" and len({role in frame.columns for frame in frames}) > 1):
            raise TableError(f"only some of the files have dates as their {role}; run them separately")
        if temporal == {True} and (in_utc or len(kinds) > 1 or len({part.zone for part in parts}) > 1):
            frames = [as_instants(frame, role, part.zone) for frame, part in zip(frames, parts, strict=True)]
        elif len(kinds) > 1:
            frames = [frame.cast({role: pl.Float64}) if role in frame.columns else frame for frame in frames]
    return frames


def _file_names(
    frame: pl.DataFrame, first: Part, topics: dict[int, str], sheets: list[Sheet]
) -> dict[int, str]:
    """Files without a series column continue one series, unless they are plainly about different things."""
    files = frame[FILE].n_unique()
    if not topics or files == 1:
        return {}
    rows = frame.filter(pl.col(FILE).is_in(list(topics)))
    topic = pl.col(FILE).replace_strict(topics)
    keys = [name for name in IDENTITY[1:] if name in frame.columns]
    # Exports of consecutive periods may share a few rows at their edges.
    shared = rows.select((pl.col(FILE).n_unique().over(topic, *keys) > 1).mean()).item() if keys else 1
    compared = [name for name in (*first.forecasts, "actual") if name in frame.columns]
    values = pl.struct(first.forecasts or compared or FILE).n_unique().over(topic, *keys)
    distinct = shared > 0.1 and (not keys or rows.select((values > 1).mean()).item() > shared / 2)
    if not distinct and len(set(topics.values())) == 1 and len(topics) == files:
        return {}
    firsts = {subject: file for file, subject in sorted(topics.items(), reverse=True)}
    owners = {file: file if distinct else firsts[subject] for file, subject in topics.items()}
    stems = {file: _stem(sheets[file]) for file in set(owners.values())}
    if len(set(stems.values())) < len(stems):
        stems = {file: sheets[file].name for file in stems}
    return {file: stems[owner] for file, owner in owners.items()}


def _known_name(sheet: Sheet, topic: str, habits: Habits) -> str:
    """The series of a later file, by its headers' subject or else by its name, whatever date that has."""

    def letters(name: str) -> set[str]:
        return {word for word in names.words(name) if not word.isdigit()}

    alike = [name for name, subject in habits.topics.items() if subject == topic]
    found = (
        alike if len(alike) == 1 else [name for name in habits.topics if name in (_stem(sheet), sheet.name)]
    )
    found = found or [name for name in habits.topics if set() < letters(name) <= letters(_stem(sheet))]
    if len(found) != 1:
        raise TableError(
            f"the series are named after their files, {listed(list(habits.topics))}, and {sheet.name} is not"
            " plainly one of them; rename it, or add a series column"
        )
    return found[0]


def _stem(sheet: Sheet) -> str:
    return Path(sheet.name).name.split(".")[0]
