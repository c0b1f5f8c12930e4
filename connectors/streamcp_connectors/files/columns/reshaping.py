"""Tables that are laid out another way, turned into one row for each series and time."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files import names
from streamcp_connectors.files.cells.dates import looks_like_dates
from streamcp_connectors.files.cells.numbers import is_numeric
from streamcp_connectors.files.choices import Choices
from streamcp_connectors.files.columns.contents import is_words
from streamcp_connectors.files.columns.roles import NEEDED
from streamcp_connectors.files.formats import layout
from streamcp_connectors.files.habits import Habits
from streamcp_connectors.files.limits import MAX_COLUMNS, MAX_RESHAPED_CELLS
from streamcp_connectors.files.sheet import DoubtError, Sheet, listed, quoted

PLACE, LABEL, TURN = "\n place", "\n label", "\n turn"
MOST_KINDS = 50
MOST_QUANTILES = 200


@dataclass(frozen=True)
class WideLayout:
    """A file with a column for each series."""

    role: str  # of its values
    column: str  # the header of the series' names in the files that have them in rows
    series: dict[str, str]  # by header


def reshape(sheets: list[Sheet], choices: Choices) -> tuple[list[Sheet], Choices]:
    """The sheets, and the choices with whatever their layouts have settled."""
    sheets = [_turned(sheet, choices) for sheet in sheets]
    wide = WideLayout(**choices.habits.wide) if choices.habits.wide else None
    if wide is None:
        wide, choices = _find_wide(sheets, choices)
    if wide is None:
        return sheets, choices
    choices = replace(choices, habits=choices.habits.then(Habits(wide=asdict(wide))))
    return [_gather(sheet, wide.series, wide.column, wide.role) for sheet in sheets], choices


def _turned(sheet: Sheet, choices: Choices) -> Sheet:
    gappy = [column for column in sheet.cells if 2 * column.null_count() >= len(column)]
    filled = sheet.filled_down([c for c in gappy if names.strength("series", c.name) or looks_like_dates(c)])
    gathered = _gather_slots(filled)
    turned = _spread_kinds(_spread_quantiles(gathered), choices)
    if turned is gathered is not filled and (role := _role_of_file(sheet)):
        turned = replace(turned, cells=turned.cells.drop(role, strict=False).rename({"value": role}))
    return sheet if turned is filled else turned


def _gather_slots(sheet: Sheet) -> Sheet:
    """A column for each hour or period of the day."""
    header, labels = layout.slot_columns(sheet.cells.columns)
    if labels:  # A day's total is no part of any hour.
        sheet = replace(
            sheet, cells=sheet.cells.drop(h for h in sheet.cells.columns if layout.TOTAL.fullmatch(h))
        )
    return _gather(sheet, labels, header, "value")


def _spread_quantiles(sheet: Sheet) -> Sheet:
    """A row for each quantile, as forecast hubs publish them."""
    cells = sheet.cells
    level = next((header for header in cells.columns if names.joined(header) in names.LEVEL_NAMES), None)
    values = [h for h in cells.columns if names.joined(h) == "value" or names.strength("forecast", h)]
    if level is None or len(values) != 1 or cells[level].dtype.is_nested():
        return sheet
    numbers = cells[level].cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
    percents = numbers * 100 if ((numbers > 0) & (numbers < 1)).any() else numbers
    percents = percents.set(~percents.is_between(0, 100, closed="none").fill_null(False), None)
    headers = {percent: f"forecast_p{percent:g}" for percent in percents.drop_nulls().unique()}
    if not 1 < len(headers) <= MOST_QUANTILES:
        return sheet
    if others := percents.null_count():
        sheet = replace(sheet, notes=[*sheet.notes, f"Rows of {sheet.name} with no quantile: {others:,}."])
    return _spread(sheet, percents.replace_strict(headers, default=None).alias(level), values[0])


def _spread_kinds(sheet: Sheet, choices: Choices) -> Sheet:
    """One column of values, and another that says which are forecasts and which actuals."""
    cells = sheet.cells
    if any(_role_of(header, choices) for header in cells.columns):
        return sheet
    values = _value_columns(cells)
    has_issue_times = any(names.strength("issued", header) for header in cells.columns)
    found = []
    for column in filter(is_words, cells) if len(values) == 1 else ():
        kinds = column.drop_nulls().unique(maintain_order=True).cast(pl.String)
        kinds = kinds.clear() if kinds.str.to_lowercase().is_in(["true", "false"]).all() else kinds
        roles = {_role_of(kind, choices) for kind in kinds} if len(kinds) <= MOST_KINDS else set()
        # Beside issue times, labels such as "2 weeks ahead" are leads of one forecast.
        if "actual" in roles or ("forecast" in roles and not has_issue_times):
            found.append((len(roles - {None}), column, kinds))
    if not found:
        return sheet
    _, column, kinds = max(found, key=lambda candidate: candidate[0])
    first = {names.spelling(kind): kind for kind in reversed(kinds)}
    spelled = {kind: first[names.spelling(kind)] for kind in kinds}
    if values[0] != "value":
        note = (
            f"Read the values in {quoted(values[0])} of {sheet.name} by their kind in {quoted(column.name)}."
        )
        sheet = replace(sheet, notes=[*sheet.notes, note])
    return _spread(sheet, column.cast(pl.String).replace(spelled), values[0])


def _find_wide(sheets: Sequence[Sheet], choices: Choices) -> tuple[WideLayout | None, Choices]:
    """A file whose headers are the series that another file names in a column."""
    layouts = list({tuple(sheet.cells.columns): sheet for sheet in reversed(sheets)}.values())
    for long in layouts if len(layouts) > 1 else ():
        for column in filter(is_words, long.cells):
            labels = column.drop_nulls().unique().cast(pl.String).sort().head(MAX_COLUMNS)
            by_subject = {subject: label for label in labels if (subject := names.subject(label))}
            for wide in layouts:
                found = {
                    h: by_subject[s] for h in wide.cells.columns if (s := names.subject(h)) in by_subject
                }
                is_wide = wide is not long and 1 < len(found) == len(set(found.values()))
                if is_wide and not any(is_words(wide.cells[header]) for header in found):
                    role, choices = _role_of_wide(wide, list(found), long, choices)
                    series = choices.series or (column.name,)
                    return WideLayout(role, column.name, found), replace(choices, series=series)
    return None, choices


def _role_of_wide(wide: Sheet, headers: list[str], long: Sheet, choices: Choices) -> tuple[str, Choices]:
    other = dict(zip(NEEDED, reversed(NEEDED), strict=True))
    if role := next(filter(None, (_role_of(header, choices) for header in long.cells.columns)), None):
        return other[role], choices
    values = _value_columns(long.cells)
    role = _role_of(headers[0], choices) or _role_of_file(wide) or other.get(_role_of_file(long) or "")
    if len(values) == 1 and (
        role == "forecast" or (not role and names.subject(values[0]) & names.QUANTITY_NAMES)
    ):
        return "forecast", replace(choices, actual=values[0])
    if len(values) == 1 and role:
        return role, replace(choices, forecast=(values[0],))
    example = shlex.quote(values[0]) if len(values) == 1 else "COLUMN"
    raise DoubtError(
        f"{wide.name} has a column for each series ({listed(headers, 3)}) and {long.name} a row; say what"
        f" the second holds, with --actual {example} or --forecast {example}",
        {"actual": values[0]} if values else {},
    )


def _role_of(header: str, choices: Choices) -> str | None:
    """Whether a header is that of forecasts or of actuals, by the flags, by habit or by its own words."""
    for role in NEEDED:
        asked = any(names.matching(name, [header]) for name in choices.named(role))
        if asked or header in choices.habits.headers(role):
            return role
    return next((role for role in NEEDED if names.strength(role, header)), None)


def _role_of_file(sheet: Sheet) -> str | None:
    words = set(names.words(Path(sheet.name).name))
    roles = [
        role
        for role, said in zip(NEEDED, (names.FORECAST_WORDS, names.ACTUAL_WORDS), strict=True)
        if words & said
    ]
    return roles[0] if len(roles) == 1 else None


def _value_columns(cells: pl.DataFrame) -> list[str]:
    unnamed = [h for h in cells.columns if not (names.is_known(h) or names.is_hour(h))]
    unnamed = [header for header in unnamed if names.joined(header) not in names.MARKET_PERIOD_NAMES]
    unnamed = [header for header in unnamed if names.DERIVED_WORDS.isdisjoint(names.words(header))]
    usual = [
        h for h in unnamed if names.joined(h) in names.VALUE_NAMES or names.subject(h) & names.QUANTITY_NAMES
    ]
    return [h for h in usual if not is_words(cells[h])] or [h for h in unnamed if is_numeric(cells[h])]


def _gather(sheet: Sheet, labels: Mapping[str, str], label: str, value: str) -> Sheet:
    """The columns in `labels` as rows, each with its label and its value."""
    found = {header: labels[header] for header in sheet.cells.columns if header in labels}
    if not found:
        return sheet
    kept = [header for header in sheet.cells.columns if header not in (*found, label, value)]
    _check_size(sheet, sheet.cells.height * len(found) * (len(kept) + 2))
    long = sheet.cells[[*kept, *found]].with_columns(sheet.positions.alias(PLACE))
    long = long.unpivot(index=[*kept, PLACE], variable_name=LABEL, value_name=value)
    long = long.sort(PLACE, maintain_order=True).with_columns(pl.col(LABEL).replace_strict(found))
    note = f"Read the columns {quoted(next(iter(found)))} to {quoted([*found][-1])} of {sheet.name} as rows."
    cells = long.drop(PLACE).rename({LABEL: label})
    return replace(sheet, cells=cells, positions=long[PLACE], notes=[*sheet.notes, note], text=None)


def _spread(sheet: Sheet, headers: pl.Series, value: str) -> Sheet:
    """A column of values for each of `headers`. Rows that agree in all other columns become one."""
    kept = [header for header in sheet.cells.columns if header not in (headers.name, value)]
    kept = [header for header in kept if not _restates(sheet.cells[header], headers)]
    if not kept or set(kept) & set(headers.unique()):
        return sheet
    long = sheet.cells.with_columns(headers.alias(LABEL), sheet.positions.alias(PLACE)).drop_nulls(LABEL)
    # A repeat stays a row of its own: it may be the second of two local hours, or a clash.
    long = long.with_columns(pl.int_range(pl.len()).over(*kept, LABEL).alias(TURN))
    long = long.with_columns(pl.col(PLACE).min().over(*kept, TURN))
    _check_size(sheet, long.n_unique([*kept, TURN]) * (headers.n_unique() + len(kept)))
    wide = long.pivot(LABEL, index=[*kept, TURN, PLACE], values=value, maintain_order=True)
    return replace(sheet, cells=wide.drop(TURN, PLACE), positions=wide[PLACE], text=None)


def _restates(column: pl.Series, kinds: pl.Series) -> bool:
    """Whether a column only says more about each row's kind, as a code or a unit does."""
    has_role = names.is_known(column.name) and names.strength("series", column.name) != names.POSSIBLE
    if not is_words(column) or has_role or looks_like_dates(column):
        return False
    return column.n_unique() > 1 and pl.DataFrame([column, kinds]).n_unique() == kinds.n_unique()


def _check_size(sheet: Sheet, cells: int) -> None:
    if cells > MAX_RESHAPED_CELLS:
        raise TableError(
            f"{sheet.name} has {cells:,} cells once it is reshaped; the limit is {MAX_RESHAPED_CELLS:,}"
        )
