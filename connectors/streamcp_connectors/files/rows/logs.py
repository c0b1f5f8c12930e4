"""JSON in which outcomes have lines of their own. It is no table, and is replayed in its own order."""

import polars as pl

from streamcp.errors import EventError, TableError
from streamcp.events import Renamer
from streamcp_connectors.files.columns.roles import Columns
from streamcp_connectors.files.formats.jsonlines import Event, read_events
from streamcp_connectors.files.sheet import Sheet, listed


def is_log(sheet: Sheet, columns: Columns) -> bool:
    """Whether some objects are forecasts and others only outcomes, or some are paths with lists of times."""
    times = [sheet.cells[header] for header in columns["time"] if sheet.text is not None]
    if any(time.dtype == pl.String and time.str.starts_with("[").any() for time in times):
        return True
    predictions = {*columns["forecast"], *columns["quantiles"], *columns["probabilities"]}
    outcomes = (shape for shape in sheet.shapes if shape.intersection(columns["actual"]))
    return bool(predictions) and any(shape.isdisjoint(predictions) for shape in outcomes)


def replay(sheet: Sheet, columns: Columns) -> tuple[list[int], list[Event]]:
    """A log's positions and events, with the engine's keys. Their values are left for it to judge."""
    for role in ("time", "forecast"):
        if len(columns[role]) > 1:
            raise TableError(
                f"a log has one {role} in each event; choose among {listed(columns[role])} with --{role}"
            )
    renamer = Renamer(columns.event_names())
    positions, events = [], []
    for position, event in read_events(sheet.name, sheet.text or b"", []):
        try:
            events.append(event if event.keys() <= renamer.plain_keys else renamer.rename(event))
            positions.append(position)
        except EventError as error:
            sheet.refuse(position, error.cause)
    return positions, events
