"""The words that Python and the compiled ledger exchange, and those that a series is made of.

A series' structs are saved as they lie, so changing one needs a new version of the ledger's schema.
"""

import math

from streamcp.jit.pointers import Float32, Int8, Int16, Int32, Pointer, Struct

MAX_CELLS = 10_000
MAX_SPANS = 64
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
RETRACTION = 1 << 9  # The event voids the actuals from its `time` to its `issued`.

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
    memo_words: int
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
    lists: Pointer  # Its links are the lists below.
    no_context: Pointer
    lowest: float
    highest: float
    max_open: int
    least_memory: int  # Settled times that a series remembers, however old.
    most_memory: int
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
    noticed: int
    lists_landings: int


MEMBERS, SETTLEMENTS, LANDINGS, NOTICES, LIST_COUNT = range(5)
MEMBER_FIELDS = ("row", "key", "included")
SETTLEMENT_FIELDS = (
    *("row", "time", "issued", "dated", "labels", "forecast", "actual", "missed"),
    *("p_value", "anomaly", "drift"),
)
LANDING_FIELDS = ("series", "time", "issued", "labels", "actual", "fate")
"""Where each accepted event went. Its time may be a made-up one, or that of the forecast that it settled."""
OUTCOME_ONLY, FRESH, REPEAT, REPLACES = range(4)
NOTICE_FIELDS = ("kind", "series", "time", "dated")
WENT_STALE, REVISED_TOO_LATE = range(2)


class Series(Struct):
    """The start of a series' node. The five structs below follow, then two counts for each level."""

    kind: int  # INTERVALS or SETS, fixed by the first forecast.
    key: float  # `Context.series_key`.
    dated_events: int
    tick_events: int
    naive_events: int
    offset_events: int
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
    span_count: int
    pending: int  # Open forecasts and waiting outcomes.
    stamp: int
    frontier: float  # The series' present: the latest time learned, unless that proved a wrong clock's.
    last_learned: float
    behind: int  # Times learned in a row that were new, but behind the frontier.
    oldest_pending: float  # No slot before this time is pending...
    oldest_open: float  # ...or open.
    reach: float  # How far back revisions have come, if past the usual history.
    resent: float  # The last forecast's time that had been forgotten.
    last_status: int
    last_drift: float
    learned: int
    missing: int
    repeated: int
    revised: int
    late: int
    expired: int
    replaced: int


class Cadence(Struct):
    """How a series' forecasts and outcomes are spaced. See `cadence.py`."""

    first: float  # The times of its earliest and its furthest forecast.
    furthest: float
    made: float  # When the last forecast was issued, or failing that its time.
    step: float
    pause: float  # The longest of the recent gaps between times, such as a weekend.
    frontier: float  # The series' own, as the last forecast saw it.
    deliveries: int  # How often that has moved.
    silence: float  # The longest since it did...
    last_silence: float  # ...and between the two moves before.
    usual_silence: float


class Settling(Struct):
    """How long a series' readings take to become final. See `settling.py`."""

    is_holding: int
    hold: float
    newest: float  # The time of the newest reading, from which ages are counted.
    stragglers: int
    revised_until: float
    until_review: int


class Relearning(Struct):
    """How far the method's state is from the facts. See `relearning.py`."""

    lessons: int
    spent: int  # Forecasts that have been replayed.
    damage: float  # Lessons since the checkpoint that have proved wrong...
    deep_damage: float  # ...and those before it.
    damaged_at: int  # The count of lessons at the last damage...
    checkpoint_at: int  # ...and at the checkpoint.
    has_forgotten: int


class Regime(Struct):
    """A series' excursion from its usual errors, if any. See `regimes.py`."""

    quiet: int  # Times since the last surprise.
    habit: float  # How much more it takes to count as extreme, after recent excursions.
    direction: int  # 1 while errors are far larger than usual, -1 while far smaller, and otherwise 0.
    start: float
    length: int
    total: float  # Of its errors, each over the usual one.
    ordinary_run: int
    is_saved: int
    is_restarted: int


class Backlog(Struct):
    """The open forecasts that outcomes without a time have found. See `pairing.py`."""

    usual: int
    excess: int  # By how many it has exceeded that, throughout the last block of outcomes.
    lowest: int
    highest: int
    count: int
    blocks: int
    earlier_count: int
    earlier_error: float
    own_error: float
    shifted_error: float


CADENCE = Series.WORDS
SETTLING = CADENCE + Cadence.WORDS
RELEARNING = SETTLING + Settling.WORDS
REGIME = RELEARNING + Relearning.WORDS
BACKLOG = REGIME + Regime.WORDS
HITS = BACKLOG + Backlog.WORDS
"""Each level's hits, then each one's settled forecasts that were sent before the level was asked for."""
COUNTERS = ("learned", "missing", "repeated", "revised", "late", "expired", "replaced")
SLOTS, ENTRIES, READY_TIMES, CELLS, SHARED, PATHS, SPANS, ITEMS, CHECKPOINT, SERIES_LINKS = range(10)
"""A series' links. `PATHS` belongs to `streamcp.paths`."""


class Slot(Struct):
    """One time of a series. Slots lie in time order."""

    time: float
    actual: float  # NaN until an outcome comes, and `MISSING` after a null one.
    last: Int32  # The last of a ring of entries in `issued` order, or `NONE`.
    stamp: Int32  # `UNSETTLED`, `QUEUED`, or the series' stamp when nothing was left to learn.
    age: Float32  # At the last revision that mattered.
    moved: Int8  # How much it mattered, from 0 to 100.
    marks: Int8


SLOT_WORDS = Slot.WORDS
MISSING = -math.inf
NONE = -1
UNSETTLED, QUEUED = 0, -1
REVISED, BEHIND, PAIRED, ABSURD, FORMER, OBSOLETE = (1 << bit for bit in range(6))
"""A slot's marks. The last three are those of `regimes.py`, and keep it out of relearning."""

# Events without a time get made-up ones, in steps that a float can hold, below every real time.
TIMELESS_START, TIMELESS_STEP, TIMELESS_END = -(2.0**62), 1024.0, -(2.0**60)


class Entry(Struct):
    """One forecast. Its bounds and the method's memo follow and, if the method relearns, a `Replay`."""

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


class Replay(Struct):
    """What it takes to issue a forecast again."""

    lag: Float32  # From the latest outcome that it knew to its own time.
    utc_offset: Int16  # Minutes.
    in_method: Int8  # Whether the method's state has learned it.
    in_checkpoint: Int8  # Whether the checkpoint has it, at its present stage.


class Cell(Struct):
    """One horizon and group of a series. Cell i links to its method state at 2i, its monitor at 2i + 1."""

    labels: float
    lead: float
    group: float
    horizon: float
    forecasts: int
    forecasts_at_lesson: int
    lessons: int
    backlog: float
    errors_seen: int
    usual_error: float


CELL_WORDS = Cell.WORDS


class Span(Struct):
    """A run of times that were settled and have been forgotten. Spans lie in time order."""

    first: float
    last: float


SPAN_WORDS = Span.WORDS
