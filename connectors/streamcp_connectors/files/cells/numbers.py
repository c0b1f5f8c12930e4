"""Numbers as people write them. The decimal mark is decided once, from every number in the file."""

from collections.abc import Sequence

import polars as pl

from streamcp.errors import TableError
from streamcp_connectors.files.sheet import DoubtError, quoted

MISSING = ["", "-", "--", "–", "—", ".", "?", "n/a", "n.a.", "na", "n/e", "nan", "nat", "null", "none", "nd"]
MISSING += ["#n/a", "#nv", "<na>", "\\n", "missing"]
SYMBOLS = r"[$€£¥%]"
GAPS = r"[\s'\u2019]"  # thousands separators that are never a decimal mark
MANY = 50


def _pattern(mark: str) -> str:
    other = "," if mark == "." else r"\."
    # Groups of two, as in 12,34,567, are Indian.
    groups = rf"({other}[0-9]{{2}})*{other}[0-9]{{3}}|({other}[0-9]{{3}})+|({GAPS}[0-9]{{3}})+"
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({groups}))"
    return rf"^[-+]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


PATTERNS = {mark: _pattern(mark) for mark in ".,"}


def is_missing(column: pl.Series) -> pl.Series:
    """Which cells are empty, or hold a usual word for a missing value."""
    if column.dtype != pl.String:
        return column.is_null()
    return column.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def is_numeric(column: pl.Series) -> bool:
    """Whether most of a column's values are numbers, under either decimal mark."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    sample = column.drop_nulls()
    sample = sample.gather_every(len(sample) // 2000 + 1)
    text = _tidy(sample.filter(~is_missing(sample)))
    return 2 * (text.str.contains(PATTERNS["."]) | text.str.contains(PATTERNS[","])).sum() > len(text)


def decimal_mark(
    used: Sequence[pl.Series], others: Sequence[pl.Series], point_is_decimal: bool, usual: str | None = None
) -> str | None:
    """The decimal mark of the `used` columns, or None if it makes no difference or the format fixes it.

    The file's `others`, and then the `usual` mark, are asked only if those columns leave it open.
    """
    text = _texts(used)
    if not text.str.contains(",", literal=True).any() and point_is_decimal:
        return None
    point, comma, both = _evidence(text)
    if min(len(point), len(comma)) * 10 > max(len(point), len(comma)):
        raise DoubtError(
            f"some numbers have a decimal point ({quoted(point[0])}) and some a decimal comma"
            f" ({quoted(comma[0])}); write them one way, or keep one kind with --decimal",
            {"decimal": "."},
        )
    if not len(point) and not len(comma):
        if both.is_empty():
            return None
        point, comma, _ = _evidence(_texts([column for column in others if is_numeric(column)]))
    if len(point) != len(comma):
        return "." if len(point) > len(comma) else ","
    if usual:
        return usual
    # 987 among many like 1,234: neither a fixed nor a free number of decimals would write that.
    marks = {mark for mark in ".," if both.str.contains(mark, literal=True).any()}
    if len(marks) == 1 and both.n_unique() >= MANY and text.str.contains(r"^-?[1-9][0-9]{2}$").any():
        return "," if marks == {"."} else "."
    whole = both[0].replace(",", "").replace(".", "")
    as_whole, as_fraction = ("','", "'.'") if "." in both[0] else ("'.'", "','")
    raise DoubtError(
        f"{quoted(both[0])} could be {whole} (--decimal {as_whole}) or {both[0].replace(',', '.')}"
        f" (--decimal {as_fraction}), and no other number settles it",
        {"decimal": "."},
    )


def parse_numbers(column: pl.Series, mark: str) -> tuple[pl.Series, pl.Series]:
    """A column as floats, null where missing, and which of its cells are not finite numbers."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        values = column.cast(pl.Float64).fill_nan(None)
        return values, values.is_infinite().fill_null(False)
    if column.dtype != pl.String:
        raise TableError(f"the column {quoted(column.name)} holds {column.dtype}, not numbers")
    values = (
        column.cast(pl.Float64, strict=False)
        if mark == "."
        else pl.repeat(None, len(column), dtype=pl.Float64, eager=True)
    )
    unread = ~values.is_finite().fill_null(False)
    rest = column.filter(unread)
    text = _tidy(rest)
    digits = text.str.replace_all(f"{GAPS}|[{',' if mark == '.' else '.'}]", "").str.replace(",", ".")
    parsed = digits.cast(pl.Float64, strict=False)
    good = (text.str.contains(PATTERNS[mark]) & parsed.is_finite()).fill_null(False)
    rows = unread.arg_true()
    values = values.scatter(rows, parsed.set(~good, None)).alias(column.name)
    if rest.str.contains("%", literal=True).any():
        values = _in_one_unit(values, column.str.contains("%", literal=True).fill_null(False))
    return values, unread.scatter(rows, ~good & ~is_missing(rest))


def _in_one_unit(values: pl.Series, is_percent: pl.Series) -> pl.Series:
    """51% is 51, except among fractions, as which a spreadsheet holds its own percentages."""
    percents, bare = (values.filter(rows).abs().cast(pl.Float64).mean() for rows in (is_percent, ~is_percent))
    are_fractions = (
        isinstance(percents, float) and isinstance(bare, float) and 0 < bare < min(percents / 10, 2)
    )
    return (values / 100).zip_with(is_percent, values) if are_fractions else values


def _tidy(text: pl.Series) -> pl.Series:
    """Without currency signs, and with one spelling of a minus: accountants write (5) and 5-."""
    if text.str.contains(r"[^0-9.,]").any():
        text = text.str.normalize("NFKC").str.replace_all(SYMBOLS, "").str.strip_chars()
        text = text.str.replace(r"^[−–-]\s*([0-9.,])", "-${1}").str.replace(
            r"^\(([0-9].*)\)$|^([0-9].*)-$", "-${1}${2}"
        )
    return text


def _texts(columns: Sequence[pl.Series]) -> pl.Series:
    texts = [column.drop_nulls() for column in columns if column.dtype == pl.String]
    return pl.concat([pl.Series(dtype=pl.String), *texts])


def _evidence(text: pl.Series) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The values that need a decimal point, those that need a comma, and those that read both ways."""
    marked = _tidy(text.filter(text.str.contains("[.,]")))
    point, comma = (marked.str.contains(PATTERNS[mark]) for mark in ".,")
    return marked.filter(point & ~comma), marked.filter(comma & ~point), marked.filter(point & comma)
