"""JSON with an object for each row: one on each line, or a list of them, which an object may wrap."""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

import orjson
import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events import ENTRIES
from streamcp_connectors.files import names
from streamcp_connectors.files.limits import MAX_JSON_CELLS
from streamcp_connectors.files.sheet import BadRow, Sheet, check_bad_rows, check_width, listed, quoted
from streamcp_connectors.jsonl import decode

Event = dict[str, Any]
BATCH_ROWS = 20_000
NESTED = {field: entries.prefix for field, entries in ENTRIES.items()}
ARRAY = re.compile(rb"\s*\[\s*\{")
COLUMNS = re.compile(rb'\s*\{\s*"(?!x"|probabilities")[^"]*":\s*\{\s*"0":')  # pandas' default layout
NEXT_OBJECT = re.compile(rb"\}[ \t]*\n\s*\{")  # with no comma before it
MOST_WRAPPERS = 10
OBJECT_LINE = re.compile(rb'^[ \t]*\{\s*"', re.MULTILINE)


def is_json(name: str, text: bytes) -> bool:
    """Judged by the first lines, since the very first may be a bad one."""
    if name.lower().endswith((".json", ".jsonl", ".ndjson")) and text.lstrip()[:1] in (b"{", b"["):
        return True
    return bool(ARRAY.match(text) or OBJECT_LINE.search(b"\n".join(text[: 2**16].split(b"\n")[:20])))


def read_events(name: str, text: bytes, bad_rows: list[BadRow]) -> Iterator[tuple[int, Event]]:
    """Each object with its line, or with its place if the file is one array."""
    if ARRAY.match(text):
        try:
            items = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise TableError(f"{name} line {error.lineno} is not valid JSON: {error.msg}") from None
        for position, item in enumerate(items, 1):
            if isinstance(item, dict):
                yield position, item
            else:
                bad_rows.append(BadRow(name, "item", position, "not a JSON object"))
                check_bad_rows(len(bad_rows), bad_rows[0])
        return
    for position, line in enumerate(io.BytesIO(text), 1):
        try:
            if not line.isspace():
                yield position, decode(line)
        except EventError as error:
            bad_rows.append(BadRow(name, "line", position, error.cause))
            check_bad_rows(len(bad_rows), bad_rows[0])


def read_json(name: str, text: bytes, wanted: Collection[str] = ()) -> Sheet:
    """The objects as rows. A `wanted` name such as "after.load" is a path into them."""
    paths = {path: path.split(".") for path in wanted if "." in path}
    if COLUMNS.match(text):
        raise TableError(
            f'{name} holds one JSON object for each column; save one for each row, as orient="records" does'
        )
    text, notes = _unwrapped(name, text)
    bad_rows: list[BadRow] = []
    events = read_events(name, text, bad_rows)
    batches: list[pl.DataFrame] = []
    positions: list[pl.Series] = []
    shapes: set[frozenset[str]] = set()
    headers: set[str] = set()
    while batch := list(islice(events, BATCH_ROWS)):
        rows = [event if NESTED.keys().isdisjoint(event) else _flatten(event) for _, event in batch]
        rows = [_with_paths(row, paths) for row in rows] if paths else rows
        orders = dict.fromkeys(map(tuple, rows))
        shapes.update(map(frozenset, orders))
        keys = dict.fromkeys(key for order in orders for key in order)
        headers.update(keys)
        check_width(name, len(headers))
        if (sum(map(len, positions)) + len(rows)) * len(headers) > MAX_JSON_CELLS:
            raise TableError(
                f"{name} has {len(headers):,} different keys, which for all its objects makes more than"
                f" the limit of {MAX_JSON_CELLS:,} cells"
            )
        if keys:
            batches.append(
                pl.DataFrame({_sound(key): _column([row.get(key) for row in rows]) for key in keys})
            )
            positions.append(pl.Series([position for position, _ in batch], dtype=pl.Int64))
    if not batches:
        first = f": {bad_rows[0]}" if bad_rows else ""
        raise TableError(f"{name} does not have one JSON object on each line{first}")
    cells = pl.concat(batches, how="diagonal_relaxed", rechunk=True)
    unit = "item" if ARRAY.match(text) else "line"
    sheet = Sheet(name, cells, pl.concat(positions), unit, verbatim=True, bad_rows=bad_rows, notes=notes)
    return replace(sheet, text=text, shapes=shapes)


def _unwrapped(name: str, text: bytes) -> tuple[bytes, list[str]]:
    """The list of rows in a text that is one object, as web services answer, and a note of where it was."""
    if ARRAY.match(text) or NEXT_OBJECT.search(text):
        return text, []
    try:
        document = json.loads(text, parse_constant=str)  # Python writes NaN, which is then a word for a gap.
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and b"{\n" in text[:100]:
            raise TableError(f"{name} line {error.lineno} is not valid JSON: {error.msg}") from None
        return text, []  # Its lines are judged one by one.
    if not isinstance(document, dict) or not (lists := dict(_lists_in(document, ()))):
        return text, []

    def merit(path: tuple[str, ...]) -> tuple[bool, int]:
        """Beside the rows there may be lists of links, or of the fields' descriptions."""
        has_times = any(names.strength("time", key) for key in _opened(lists[path][0]))
        return has_times, len(lists[path])

    best = max(lists, key=merit)
    others = [".".join(path) for path in lists if path != best and merit(path)[0]]
    rest = f", and not those under {listed(others, 3)}" if others else ""
    return json.dumps([*map(_opened, lists[best])]).encode(), [
        f"Read the rows under {quoted('.'.join(best))} in {name}{rest}."
    ]


def _lists_in(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Event]]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield path, value
    if not isinstance(value, dict) or len(path) >= MOST_WRAPPERS:
        return
    lists = {key: inner for key, inner in value.items() if inner and isinstance(inner, list)}
    heads, rows = lists.get("columns") or lists.get("fields"), lists.get("data", [None])
    if heads and all(isinstance(row, list) and len(row) == len(heads) for row in rows):
        keys = [str(head.get("name") if isinstance(head, dict) else head) for head in heads]
        yield (*path, "data"), [dict(zip(keys, row, strict=True)) for row in rows]
    # A list for each column. At the top, that is an event with a path.
    elif path and len(lists) == len(value) > 1 and len({*map(len, lists.values())}) == 1:
        yield path, [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    for key, inner in value.items():
        yield from _lists_in(inner, (*path, key))


def _opened(row: Any) -> Any:
    """With a key such as "fields.load" for each value of an inner object."""
    if not isinstance(row, dict):
        return row
    inner = {key: value for key, value in row.items() if isinstance(value, dict) and key not in NESTED}
    return {key: value for key, value in row.items() if key not in inner} | {
        f"{key}.{name}": value for key, values in inner.items() for name, value in values.items()
    }


def _with_paths(row: Event, paths: dict[str, list[str]]) -> Event:
    found = {}
    for path, steps in paths.items():
        with suppress(KeyError, TypeError):
            found[path] = reduce(getitem, steps, row)
    return found | row


def _flatten(event: Event) -> Event:
    row = dict(event)
    for key, prefix in NESTED.items():
        if isinstance(row.get(key), dict):
            row.update((prefix + name, value) for name, value in row.pop(key).items())
        elif row.get(key) is None:
            row.pop(key, None)
    return row


def _column(values: list[Any]) -> pl.Series:
    """Typed if the values agree. Otherwise text, so that one odd value costs only its own row."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        with suppress(UnicodeEncodeError):
            return pl.Series(values, dtype=pl.String if kinds else pl.Null)
    if kinds == {int} and max(filter(None, values), default=0) < 2**63:
        return pl.Series(values, dtype=pl.Int64)
    if kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return pl.Series([None if value is None else _sound(value) for value in values], dtype=pl.String)


def _sound(value: Any) -> str:
    """JSON can spell half of a character, which a table cannot hold."""
    return str(value).encode(errors="backslashreplace").decode()
