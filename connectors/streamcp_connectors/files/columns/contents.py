"""What a column's values suggest about its role."""

import polars as pl

from streamcp.tables import UNIT_IN_HEADER
from streamcp_connectors.files import names
from streamcp_connectors.files.cells.dates import looks_like_dates
from streamcp_connectors.files.cells.numbers import is_missing, is_numeric

MOST_CATEGORIES = 100  # A column with more texts holds remarks or ids.


def is_label(column: pl.Series) -> bool:
    """Text or whole numbers. Measurements under a name such as "Zone A [MW]" do not name series."""
    if column.dtype.is_float() or column.dtype.is_nested():
        return False
    return not is_numeric(column) or (
        not UNIT_IN_HEADER.search(column.name) and not column.cast(pl.String).str.contains("[.,]").any()
    )


def is_words(column: pl.Series) -> bool:
    if column.dtype in (pl.Categorical, pl.Enum):
        return True
    return column.dtype == pl.String and not is_numeric(column) and not is_missing(column).all()


def is_category(column: pl.Series) -> bool:
    return is_words(column) and not is_number(column) and column.n_unique() <= MOST_CATEGORIES


def is_number(column: pl.Series) -> bool:
    if is_numeric(column) or column.dtype != pl.String:
        return is_numeric(column) or column.dtype == pl.Boolean
    return bool((is_missing(column) | column.str.to_lowercase().is_in(["true", "false"])).all())


def is_clock(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype == pl.Time
    sample = column.drop_nulls().head(200)
    return 2 * sample.str.contains(r"^(1899-12-3[01] )?[0-9]{1,2}:[0-9]{2}").sum() > len(sample)


def is_whole_days(column: pl.Series) -> bool:
    if column.dtype.is_temporal() and column.dtype != pl.Datetime:
        return column.dtype == pl.Date
    if column.dtype == pl.Datetime:
        return bool((column == column.dt.truncate("1d")).all())
    if not looks_like_dates(column):
        return is_day_number(column)
    return not column.str.contains(r"[1-9]0?:[0-9]|:[0-9]?[1-9]").any()


def is_day_number(column: pl.Series) -> bool:
    """20240301, or a spreadsheet's 45352."""
    if {"date", "datum"}.isdisjoint(names.words(column.name)) or not is_numeric(column):
        return False
    return bool(column.cast(pl.String).str.contains(r"^([0-9]{5}|[0-9]{8})$").all())


def has_clock(pair: pl.DataFrame) -> bool:
    """Whether the first column has a time of day of its own, so that the second adds nothing."""
    stamps = pair.to_series()
    if stamps.dtype == pl.String:
        stamps = stamps.str.replace(r"(:[0-9]{2})[-+][0-9:]+$", "${1}")
    return not is_whole_days(stamps) and 2 * stamps.n_unique() > pair.n_unique()


def without_residuals(cells: pl.DataFrame, forecasts: list[str], actual: str) -> list[str]:
    """A column that holds another's errors is no forecast, whatever it is called."""
    if len(forecasts) < 2 or not actual or not all(is_numeric(cells[h]) for h in (actual, *forecasts)):
        return forecasts
    sample = cells[[actual, *forecasts]].drop_nulls().head(100)
    values = sample.select(pl.all().cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False))
    values = values.filter(pl.all_horizontal(pl.all().abs() < 1e100))
    if values.n_unique() < 10:
        return forecasts
    columns = values[:, 1:].to_numpy()
    errors = abs(columns - values[:, :1].to_numpy())
    sizes = errors.mean(axis=0)
    return [
        header
        for header, column, size in zip(forecasts, columns.T, sizes, strict=True)
        if not ((abs(errors - abs(column)[:, None]).mean(axis=0) < sizes / 20) & (sizes < size)).any()
    ]
