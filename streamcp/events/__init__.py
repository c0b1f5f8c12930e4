"""Events in and records out: fields and their names, times and encoding."""

from streamcp.events.actions import is_action
from streamcp.events.fields import ENTRIES, FIELDS, MAX_VALUE, read_number
from streamcp.events.names import ALIASES, OWN_NAMES, SERIES_SEPARATOR, SERIES_WORDS, Match, Names, own_names
from streamcp.events.records import Counts, Interval, Record
from streamcp.events.renaming import OWN_KEYS, Renamer
from streamcp.events.times import EARLIEST, LATEST, to_datetime

__all__ = [
    "ALIASES",
    "EARLIEST",
    "ENTRIES",
    "FIELDS",
    "LATEST",
    "MAX_VALUE",
    "OWN_KEYS",
    "OWN_NAMES",
    "SERIES_SEPARATOR",
    "SERIES_WORDS",
    "Counts",
    "Interval",
    "Match",
    "Names",
    "Record",
    "Renamer",
    "is_action",
    "own_names",
    "read_number",
    "to_datetime",
]
