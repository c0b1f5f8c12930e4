"""The words that Python and the compiled ledger exchange, and those that a series is made of.

A series' structs are saved as they lie, so changing one needs a new version of the ledger's schema.
The ranges in their annotations are checked on loading.
"""

import math
from typing import Annotated

from streamcp.jit.pointers import Count, Finite, Int8, Int16, Int32, Pointer, Struct, Within
from streamcp.methods.base.interface import STATUSES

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
    lists: Pointer  # Its links are the lists and the scratch space below.
    no_context: Pointer
    lowest: float
    highest: float
    capacity: float  # Of the forecast in hand, or infinity.
    max_open: int
    least_memory: int  # Settled times that a series remembers, however old.
    most_memory: int
    sets_only: int
    watch: int  # The monitor's address, or 0.
    verdict: Pointer
    explain: int  # The address of the method's `Explainer`, while explanations are asked for...
    explanation_words: int  # ...and the words that it fills.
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


MEMBERS, SETTLEMENTS, LANDINGS, NOTICES, EXPLANATIONS = range(5)
SPARE_BOUNDS, SPARE_CONTEXT, SPARE_SLOTS, CODER, RUN_LINKS = range(EXPLANATIONS + 1, EXPLANATIONS + 6)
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


# Events without a time get made-up ones, in steps that a float can hold, below every real time.
TIMELESS_START, TIMELESS_STEP, TIMELESS_END = -(2.0**62), 1024.0, -(2.0**60)
EARLIEST, LATEST = -6.3e16, 2.54e17  # Just outside the years 1 to 9999.

TIMES = Within(2 * TIMELESS_START, LATEST, also=(math.nan, -math.inf, math.inf))
DURATIONS, STEPS = Within(-math.inf, math.inf), Within(0, 2 * LATEST)
Time = Annotated[float, TIMES]
Duration = Annotated[float, DURATIONS]
"""Both are converted when a series resumes under another zone or unit of time."""
WIDEST_UNIT = 1e30
Unit = Annotated[float, Within(1 / WIDEST_UNIT, WIDEST_UNIT)]
Status = Annotated[Int8, Within(0, len(STATUSES) - 1)]


class Series(Struct):
    """The start of a series' node. The structs below follow, then two counts for each level."""

    kind: Annotated[int, Within(INTERVALS, SETS)]  # Fixed by the first forecast.
    entry_words: int  # Its binding's, which every step to an entry needs.
    key: float  # `Context.series_key`.
    dated_events: Count
    tick_events: Count
    naive_events: Count
    offset_events: Count
    timeless_forecasts: Annotated[int, Within(0, 2**50)]
    latest: Time  # Of the last event that had one.
    heard: Time  # The engine's clock when the series was last seen to be active, for retiring it.
    events_at_check: int
    slot_start: Count  # Unused slots before the first, so that earlier times are cheap to add.
    slot_count: Count
    entry_count: Count  # Entries ever handed out, the free ones included.
    free_entry: int
    cell_count: Annotated[int, Within(0, MAX_CELLS)]
    last_cell: Count
    ready_count: Count
    pending: Count  # Open forecasts and waiting outcomes.
    forecasts: Count
    times: Count  # That have been learned, each counted once.
    frontier: Time  # The series' present: the latest time whose outcome the method may know.
    last_learned: Time
    behind: Count  # Times learned in a row that were new, but behind the frontier.
    moved_back_at: int  # `times` when the frontier last moved back.
    oldest_pending: Time  # No slot before this time is pending...
    oldest_open: Time  # ...or open.
    unit: Unit  # Of its last forecast. See `units.py`.
    unit_per_capacity: Annotated[float, Within(0, math.inf)]
    borrowed_until: Time  # The frontier of the series that it started like.
    last_drift: Time
    last_status: Status
    learned: Count
    missing: Count
    repeated: Count
    revised: Count
    late: Count
    expired: Count
    replaced: Count


class Cadence(Struct):
    """How a series' times are spaced, followed by their latest gaps. A replay works it out again."""

    step: Annotated[float, STEPS]  # 0 until the first vote. See `step.py`.
    is_regular: int
    last_time: Time
    gap_count: Count
    doubts: int
    position: Count  # Times that the frontier has passed.
    first: Time  # Of its earliest and its furthest forecast.
    furthest: Time
    advances: Count  # How often the furthest has moved.
    made: Time  # When the last forecast was issued, or failing that its time.
    pause: Duration  # The longest of the recent gaps between times, such as a weekend.
    frontier: Time  # The series' own, as the last forecast saw it.
    deliveries: Count  # How often that has moved.
    silence: Duration  # The longest since it did...
    last_silence: Duration  # ...and between the two moves before.
    usual_silence: Duration


VOTES = 16
CADENCE_WORDS = Cadence.WORDS + VOTES


class Readings(Struct):
    """Followed by the `Revisions` of first, second and third readings. See `revisions.py`."""

    newest: Time  # The time of the newest reading, from which ages are counted.
    stragglers: int
    is_revised: int  # Whether any of the three is being followed.


class Revisions(Struct):
    """What becomes of the readings that have been revised so many times."""

    age: Duration  # By which a reading has usually been revised...
    batch_age: Duration  # ...and the greatest in the latest batch of revisions.
    batch_weight: float  # What that batch has counted for so far.
    is_batch_open: int
    judged_until: Time  # Earlier readings have been revised or have stood. Infinite while none is revised.
    revised_until: Time
    judged: float  # Readings behind the averages below.
    stood: int  # In a row.
    revised_share: float
    useless_share: float
    bias: Annotated[float, Within(-1, 1)]  # The usual revision, as a share of the reading.
    level: float  # The usual size of a reading...
    error: float  # ...and of the error once it is revised, from its own mean.
    mean_error: float
    is_holding: int
    has_held: int


class History(Struct):
    """What a series remembers beside its live part. See `history/`."""

    keeper: int  # Of its absent parts, or 0. It is not saved.
    block_count: Count
    sealed_slots: Count
    sealed_until: Time
    seal_at: int  # A count of live slots.
    has_unsealed: int  # Since it last sealed.
    until_forgetting: int
    span_count: Annotated[int, Within(0, MAX_SPANS)]
    resent: Time  # The last forecast's time that had been forgotten.
    reach: Duration  # How far back outcomes have been changed.
    lone_reach: Duration  # The same for one change that no other has matched yet...
    lone_time: Time  # ...and its time.
    reached_at: Time  # The frontier when the reach was last needed.


class Replay(Struct):
    """How far the method's state is from the history. See `history/replay.py`."""

    edited: Time  # The earliest time that has changed since the last replay, or infinity.
    missed_edits: Count  # Those that were older than the base.
    is_urgent: int
    recent: Annotated[float, Within(0, 100)]  # The number of recent replays.
    last_at: int  # `Series.times` at the last.
    resume_at: Time  # Nothing that waits to be replayed is earlier.
    origin: Time  # The method's state knows of nothing earlier.
    lag: Duration  # The usual time from the frontier to when a forecast is made.
    lag_votes: int
    review_at: int  # The position at which the base may have to move.


class Backlog(Struct):
    """The open forecasts that outcomes without a time have found. See `pairing.py`."""

    usual: Count
    excess: Count  # By how many it has exceeded that, throughout the last block of outcomes.
    lowest: Count
    highest: int
    count: int
    blocks: int
    earlier_count: int
    earlier_error: float
    own_error: float
    shifted_error: float


CADENCE = Series.WORDS
READINGS = CADENCE + CADENCE_WORDS
REVISIONS, VERSIONS, REVISIONS_WORDS = READINGS + Readings.WORDS, 3, Revisions.WORDS
HISTORY = REVISIONS + VERSIONS * REVISIONS_WORDS
REPLAY = HISTORY + History.WORDS
BACKLOG = REPLAY + Replay.WORDS
HITS = BACKLOG + Backlog.WORDS
"""Each level's hits, then each one's settled forecasts that were sent before the level was asked for."""
COUNTERS = ("learned", "missing", "repeated", "revised", "late", "expired", "replaced")
SLOTS, ENTRIES, READY_TIMES, CELLS, SHARED, PATHS, SPANS, ITEMS, LIKENESS = range(9)
SCHEDULE, BASE, NEXT_BASE, BLOCKS, SERIES_LINKS = range(LIKENESS + 1, LIKENESS + 6)
"""A series' links. `PATHS` is laid out in `paths.py`."""


class Slot(Struct):
    """One time of a series. Slots lie in time order."""

    time: Time
    actual: float  # NaN until an outcome comes, and `MISSING` after a null one or a retraction.
    first: float  # The first value that came, or the one that was retracted.
    last: Int32  # The last of a ring of entries in `issued` order, or `NONE`.
    count: Int16  # Of those entries.
    stage: Int8  # Above `SETTLED`, it is spared by that many more rounds of forgetting.
    marks: Int8


SLOT_WORDS = Slot.WORDS
MISSING = -math.inf
NONE = -1
REMOVED, QUEUED, UNSETTLED, SETTLED = range(-2, 2)
REVISED, BEHIND, PAIRED, FILLED = VERSIONS, 4, 8, 16
"""A slot's marks. The `REVISED` bits count its revisions. `BEHIND` the frontier it got its first forecast, or
was `FILLED` since the last replay."""
OPEN, READY, LEARNED, CLOSED, IGNORED = range(5)
UNROUNDED = 127


class Entry(Struct):
    """One forecast. The bounds that it was sent and the method's memo follow."""

    issued: Time  # -inf where absent, so that it sorts and compares.
    forecast: Finite
    known: Time  # It knew the outcomes up to this time, which is before its own.
    following: Int32
    order: Int32  # The series' count of forecasts.
    ticket: Int32  # The cell's count of forecasts until it is learned, then the method's ticket.
    n: Annotated[Int32, Within(0, 2**31)]
    cell: Annotated[Int16, Within(0, MAX_CELLS)]
    utc_offset: Int16  # Minutes.
    status: Status
    stage: Int8
    flags: Int8
    digits: Int8  # The decimals of its bounds, or `UNROUNDED`.


ENTRY_WORDS = Entry.WORDS
KEPT, HOLIDAY, SCALED, IDLE, UNISSUED, UNLEARNED = (1 << bit for bit in range(6))
"""An entry's flags. The method took note of a `KEPT` one, and never sees an `IDLE` one, whose capacity is 0.
The last two wait for a replay to reach them."""


class Scaling(Struct):
    """It ends the items of an entry that is `SCALED`."""

    capacity: Annotated[float, Within(0, math.inf)]
    unit: Unit


SCALING_WORDS, NO_CAPACITY = Scaling.WORDS, math.inf


class Likeness(Struct):
    """How a series' first forecasts compare with another's, whose usual size at each hour follows."""

    left: int  # Forecasts still to compare.
    own: float
    other: float
    is_dated: int
    has_capacity: int


LIKENESS_HOURS, HOURS = Likeness.WORDS, 24


class Cell(Struct):
    """One horizon and group of a series. Cell i links to its method state at 2i, its monitor at 2i + 1."""

    labels: float
    lead: Duration
    group: float
    horizon: float
    forecasts: int
    forecasts_at_outcome: int  # When the last was learned.
    outcomes: int
    backlog: float


CELL_WORDS = Cell.WORDS


class Span(Struct):
    """A run of times that were settled and have been forgotten. Spans lie in time order."""

    first: Time
    last: Time


SPAN_WORDS = Span.WORDS


class Block(Struct):
    """Sealed slots with their entries, whose bits follow. Blocks lie in time order, and do not overlap."""

    first: Time
    last: Time
    slot_count: Annotated[Int32, Within(1, 1000)]
    entry_count: Int32


class Base(Struct):
    """The method's state at an earlier time. A copy of the `Cadence` and the cells follows.

    It links to the shared state, to its `OpenForecast`s, and to each cell's state.
    """

    frontier: Time
    is_outdated: int  # Whether a method without `relearns` has since changed what this has learned.


BASE_CADENCE = Base.WORDS
BASE_CELLS = BASE_CADENCE + CADENCE_WORDS
BASE_SHARED, BASE_OPEN, BASE_FIRST_CELL = range(3)


class OpenForecast(Struct):
    """One that a base had issued and not learned. Its memo follows, and the list links to its note."""

    time: Time
    order: Int32
    ticket: Int32
    cell: Count
