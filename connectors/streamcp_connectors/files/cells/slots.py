"""A day's slots as markets label them: hours 1 to 24, periods 1 to 96, or each by the time of its end.

Operators label the days when the clocks change in two ways. Some count on from midnight, to 23 or 25.
Others follow the clock, and skip or repeat a label.
"""

import math
from datetime import timedelta

import polars as pl

from streamcp_connectors.files import names

# A mark such as the X of 02X tells a repeated hour from the first.
LABEL = r"^(?:HE ?|H)?(?<number>[0-9]{1,3})(?::(?<minute>[0-9]{2})(?::00)?|[.,]0+)? ?[A-Z*]?$"
# By the highest label. A day on which the clocks change has an hour more or less.
MINUTES = {24: 60, 25: 60, 46: 30, 48: 30, 50: 30, 92: 15, 96: 15, 100: 15, 288: 5, 300: 5}
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def slot_minutes(column: pl.Series) -> int:
    """The length of the slots that a column labels, or 0 if it holds times of day or anything else."""
    labels = _labels(column.unique()).drop_nulls("number")
    if labels.is_empty():
        return 0
    says_end = names.is_end(column.name)
    if labels["minute"].count():
        ends = (labels["number"] * 60 + labels["minute"].fill_null(0)).to_list()
        by_end = says_end or (names.is_hour(column.name) and 24 * 60 in ends)
        return math.gcd(60, *ends) if by_end and min(ends) > 0 else 0
    numbers = labels["number"].to_list()
    if min(numbers) == 0 or (min(numbers) > 1 and max(numbers) > 25):
        return 0
    return MINUTES.get(max(numbers), 60 if says_end and max(numbers) < 24 else 0)


def slot_starts(
    days: pl.Series, column: pl.Series, minutes: int, zone: str | None, lanes: pl.DataFrame
) -> pl.Series:
    """Instants in `zone`, or else clock readings. Rows that agree in `lanes` list each day's slots once."""
    length, labels = timedelta(minutes=minutes), _labels(column)
    number = ((labels["number"] * 60 + labels["minute"]) // minutes).fill_null(labels["number"])
    days = days.dt.replace_time_zone(None) if days.dtype == pl.Datetime else days
    table = pl.DataFrame({"day": days.cast(pl.Datetime("us")), "number": number, "text": labels["text"]})
    day, elapsed = pl.col("day"), pl.duration(minutes=(pl.col("number") - 1) * minutes, time_unit="us")
    if zone is None:
        return table.select(day + elapsed).to_series()

    def placed(clock: pl.Expr, skipped_as: timedelta, ambiguous: pl.Expr | None = None) -> pl.Expr:
        side = pl.lit("earliest") if ambiguous is None else ambiguous
        return pl.coalesce(
            reading.dt.replace_time_zone(zone, ambiguous=side, non_existent="null")
            for reading in (clock, clock + skipped_as)
        )

    table = table.with_columns(midnight=placed(day, HOUR), lane=lanes.hash_rows()).with_row_index("row")
    table = table.with_columns(lasts=placed(day + DAY, HOUR) - pl.col("midnight"))
    counted = pl.col("midnight") + elapsed
    odd = table.filter(pl.col("lasts") != DAY, pl.col("number").is_not_null())
    if odd.is_empty():
        return table.select(counted).to_series()

    own_day, label, row = ("lane", "day"), pl.col("number"), pl.col("row").cast(pl.Int64)
    # A 25 that stands between 2 and 3 is the repeated hour.
    odd = odd.with_columns(
        number=pl.when(label > DAY // length, label.shift() < label - 1, label.shift(-1) < label)
        .then(label.shift())
        .otherwise(label)
        .over(own_day),
        forwards=row * pl.when(label.first() > label.last()).then(-1).otherwise(1).over(own_day),
    ).sort("text", "forwards")
    odd = odd.with_columns(repeats=~label.is_first_distinct().over(own_day))
    side = pl.when("repeats").then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    odd = odd.with_columns(by_clock=placed(day + elapsed, -HOUR, side))
    is_period = names.joined(column.name) in names.MARKET_PERIOD_NAMES and not labels["minute"].count()
    clock_fails = (pl.col("by_clock").n_unique() < label.n_unique()) | (label.max() > DAY // length)
    counts_on = (label.max() * minutes <= pl.col("lasts").dt.total_minutes()) & (
        clock_fails | (~pl.col("repeats").any() & is_period)
    )
    starts = odd.select(pl.when(counts_on.over(own_day)).then(counted).otherwise("by_clock")).to_series()
    odd = pl.DataFrame({"row": odd["row"], "start": starts})
    table = table.join(odd, on="row", how="left", maintain_order="left")
    return table.select(pl.coalesce("start", counted)).to_series()


def ends_as_instants(ends: pl.Series, zone: str, lanes: pl.DataFrame) -> pl.Series:
    """The end of a range may be read off the clock as it was just before a change."""
    rows = pl.DataFrame({"lane": lanes.hash_rows(), "end": ends}).hash_rows()
    is_first, instant = rows.is_first_distinct(), timedelta(microseconds=1)
    side = is_first.replace_strict({True: "earliest", False: "latest"})
    plain = ends.dt.replace_time_zone(zone, ambiguous=side, non_existent="null")
    before = (ends - instant).dt.replace_time_zone(zone, ambiguous=side, non_existent="null") + instant
    return before.zip_with(plain.is_null() | (is_first & rows.is_duplicated()), plain)


def clock_text(column: pl.Series) -> pl.Series:
    """Without the day that a spreadsheet puts before a time."""
    text = column.cast(pl.String)
    return text.str.replace(r"^1899-12-3[01] ", "").str.replace(r"^1900-01-01 00:00:00$", "24:00")


def _labels(column: pl.Series) -> pl.DataFrame:
    text = pl.Series(dtype=pl.String) if column.dtype.is_nested() else clock_text(column).str.to_uppercase()
    return text.str.extract_groups(LABEL).struct.unnest().cast(pl.Int64).with_columns(text=text)
