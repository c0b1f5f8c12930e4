"""Events in and records out: fields, times and encoding."""

from streamcp.events.encoding import MAX_VALUE, read_number
from streamcp.events.records import Counts, Interval, Record
from streamcp.events.times import EARLIEST, LATEST

__all__ = ["EARLIEST", "LATEST", "MAX_VALUE", "Counts", "Interval", "Record", "read_number"]
