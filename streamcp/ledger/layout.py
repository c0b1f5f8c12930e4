"""The words that Python and the compiled ledger exchange, and those that a series is made of.

`Series`, `Slot`, `Entry` and `Cell` are saved as they lie, so changing them changes the state format.
"""

import math

from streamcp.jit.pointers import Int8, Int16, Int32, Pointer, Struct

MAX_CELLS = 10_000
MAX_FORECASTS_PER_TIME = 10_000


class Event(Struct):
    """One encoded event. With `HAS_CONTEXT`, a `Context` and its items follow. NaN marks what is absent."""

    series: float
    flags: float
    time: float
    issued: float
    forecast: float
    actual: float


EVENT_WORDS = Event.WORDS
HAS_FORECAST, HAS_OUTCOME, HAS_CONTEXT, DATED, TABLE_ROW, PROBABILITIES, TEXT_LABEL = (
    1 << bit for bit in range(7)
)
NAIVE_TIME, OFFSET_TIME = 1 << 7, 1 << 8  # With no `timezone` set: no zone, or one that is not UTC.

# An answer is n, the status, each level's lower and upper, each quantile, and the chance of passing the
# threshold. Below 0, the status is one of these.
NO_RECORD, WRONG_CLOCK, WRONG_KIND, NOT_A_NUMBER, TOO_MANY_CELLS, TOO_MANY_FORECASTS, MIXED_ZONES = range(
    -1, -8, -1
)


class Binding(Struct):
    """A method's `Plan`, with the operations as addresses."""

    issue: int
    learn: int
    revise: int
    score: int
    quantiles: int  # 0 if the method has none.
    relearns: int
    parameters: Pointer
    entry_words: int
    has_notes: int
    cell_words: int
    cell_links: int
    shared_words: int
    shared_links: int


BINDING_WORDS = Binding.WORDS
INTERVALS, SETS = 0, 1


class Run(Struct):
    """The settings and scratch space of one thread."""

    call: Pointer
    bindings: Pointer  # By kind of series.
    root: Pointer  # Its first link is the node that links to every series.
    lists: Pointer  # Its links are the `MEMBERS` and `SETTLEMENTS` lists.
    no_context: Pointer
    lowest: float
    highest: float
    max_open: int
    memory: int
    sets_only: int
    watch: int  # The monitor's address, or 0.
    verdict: Pointer
    probabilities: Pointer  # Those of the quantiles to answer with.
    probability_count: int
    has_chance: int  # Whether an answer has room for the chance of passing a threshold.
    answers: Pointer
    row_stride: int
    field_stride: int
    row: int
    expired: int
    refused: int


MEMBERS, SETTLEMENTS = 0, 1
MEMBER_FIELDS = ("row", "key", "included")
SETTLEMENT_FIELDS = (
    *("row", "time", "issued", "dated", "labels", "forecast", "actual", "missed"),
    *("p_value", "anomaly", "drift"),
)


class Series(Struct):
    """The head of a series' node. The hits of each level follow."""

    kind: int  # INTERVALS or SETS, fixed by the first forecast.
    dated_events: int
    tick_events: int
    timeless_forecasts: int
    latest: float  # The time of the last event that had one.
    heard: float  # The engine's clock when the series was last seen to be active, for retiring it.
    events_at_check: int
    slot_count: int
    entry_count: int  # Entries ever handed out, the free ones included.
    free_entry: int
    cell_count: int
    last_cell: int
    ready_count: int
    pending: int  # Open forecasts and waiting outcomes.
    stamp: int
    strays: int
    floor: float  # Settled times up to here have been forgotten.
    frontier: float  # The latest time that has been learned.
    oldest_pending: float  # No slot before this time is pending...
    oldest_open: float  # ...or open.
    learned: int
    missing: int
    repeated: int
    revised: int
    late: int
    expired: int


SERIES_WORDS = Series.WORDS
COUNTERS = ("learned", "missing", "repeated", "revised", "late", "expired")
FIRST_COUNTER = SERIES_WORDS - len(COUNTERS)
SLOTS, ENTRIES, READY_TIMES, CELLS, SHARED, PATHS, SERIES_LINKS = range(7)
"""A series' links. `PATHS` belongs to `streamcp.paths`."""


class Slot(Struct):
    """One time of a series. Slots lie in time order."""

    time: float
    actual: float  # NaN until an outcome comes, and `MISSING` after a null one.
    last: Int32  # The last of a ring of entries in `issued` order, or `NONE`.
    stamp: Int32  # `UNSETTLED`, `QUEUED`, or the series' stamp when nothing was left to learn.


SLOT_WORDS = Slot.WORDS
MISSING = -math.inf
NONE = -1
UNSETTLED, QUEUED = 0, -1

# Events without a time get made-up ones, in steps that a float can hold, below every real time.
TIMELESS_START, TIMELESS_STEP, TIMELESS_END = -(2.0**62), 1024.0, -(2.0**60)


class Entry(Struct):
    """One forecast. Its bounds and the method's memo follow."""

    issued: float  # -inf where absent, so that it sorts and compares.
    forecast: float
    following: Int32
    ticket: Int32  # The cell's count of forecasts until it is learned, then the method's ticket.
    n: Int32
    cell: Int16
    status: Int8
    stage: Int8


ENTRY_WORDS = Entry.WORDS
OPEN, READY, LEARNED, CLOSED, IGNORED = range(5)


class Cell(Struct):
    """One horizon and group of a series. Cell i links to its method state at 2i, its monitor at 2i + 1."""

    labels: float
    lead: float
    forecasts: int
    lessons: int
    backlog: float


CELL_WORDS = Cell.WORDS
