"""What a method is: a few compiled operations, and the memory that they need.

The ledger decides when an operation runs. It also nests the levels, applies the physical limits,
judges hits and remembers what was sent, so a method does none of that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.nodes import append, child, ensure
from streamcp.jit.pointers import Pointer, Struct

STATUSES = ("ok", "empty", "unbounded", "warming_up", "late", "stale", "fallback")
OK, EMPTY, UNBOUNDED, WARMING_UP, LATE, STALE, FALLBACK = range(len(STATUSES))
MAX_COVARIATES = 120
"""Names in `x` that a series keeps track of."""


class Context(Struct):
    """A forecast's optional fields; NaN where absent. `item_count` (key, value) pairs follow.

    The pairs are `x` in the order of its names or, for label sets, the probabilities in the order of
    their labels. A key is `keys.text_key` of the name. A rival forecast has the negative of that as its
    key, and one of the model's own quantiles has its probability. Null values are left out.
    """

    labels: float
    lead: float
    group: float
    horizon: float
    utc_offset: float
    series_key: float
    scale: float
    lower: float
    upper: float
    weight: float
    threshold: float
    capacity: float
    holiday: float  # 1 on a public holiday, and otherwise 0.
    item_count: float


CONTEXT_WORDS = Context.WORDS


class Call(Struct):
    """The argument of every operation."""

    # Settings.
    level_count: int
    alphas: Pointer  # Target miss rates, from the lowest level to the highest.
    window: int
    step: float  # NaN unless the user gave one.
    parameters: Pointer  # `Plan.parameters`.
    delay: float

    # The series' step between times, or 0 while that is unknown, and whether its times keep to that grid.
    time_step: float
    is_regular: int

    # State: zeroed nodes of the plan's sizes. Children may grow; these two may not. Store no addresses.
    shared: Pointer  # One for the series.
    cell: Pointer  # One for each horizon and group of the series.

    # The forecast in hand. Times are microseconds since 1970 if `dated`, else ticks; NaN where absent.
    unit: float  # The forecast, its actual and its bounds are multiples of this, as under a capacity.
    forecast: float
    time: float
    issued: float
    dated: int
    bounds: Pointer  # Lower and upper of each level. `issue` fills them; later they are as sent.
    n: int  # `issue` sets it.
    status: int  # `issue` may raise it from OK.
    width: float  # If `issue` sets it to its 80% interval's, what is sent is rounded by a thousandth of that.
    memo: Pointer  # `Plan.memo_words` words that stay with the forecast for as long as they may be needed.
    notes: Pointer
    note_index: int

    # For `issue` only.
    context: Pointer
    kept: int  # 0 for a forecast that will never be learned: change no state for it.
    stale: int  # 1 if the series has gone much longer than usual without an outcome.
    explain: int  # 1 if the caller wants `cite` to name the evidence.
    citations: Pointer

    # For `quantiles`.
    probabilities: Pointer  # In ascending order.
    probability_count: int
    values: Pointer  # `quantiles` fills them.

    # For `learn`, `revise` and `score`.
    actual: float
    reading: float  # For `learn`: what stood for `actual` at first, if first readings are routinely revised.
    missed: int  # Bit i is set if level i missed. An outcome past a physical limit counts as on it.
    missed_before: int  # For `revise`: the same for the value that is being replaced.
    lag: int  # For `learn`: forecasts of this cell issued from this one on, so at least 1.
    backlog: float  # The cell's average `lag`, which estimates D in the step rule γ/√D.
    ticket: int  # `learn` may set it, up to 2³¹ − 1; `revise` gets it back.
    score: float  # `score` sets it.


class Verdict(Struct):
    """The argument of the monitor, which sees each forecast as its outcome arrives."""

    call: Pointer  # With `actual`, `missed` and `score` set. The monitor leaves the method's state alone.
    is_set: int
    parent: Pointer  # The monitor's state for this cell is the node at this link of this parent.
    link: int
    anomaly_rate: float
    drift_threshold: float
    p_value: float  # The monitor sets these three.
    anomaly: int
    drift: int


Operation = Callable[[Call], None]


@dataclass(frozen=True)
class Explainer:
    explain: Operation
    """Right after `issue`, and changing no state: fill `values` with the center, the scale and the plain
    bounds, all in the user's unit. Then come the terms of the center's shift, and of the scale's log."""
    term_count: int
    """In each of the two sums."""
    center_causes: Mapping[str, Sequence[int]]
    """Each cause, in a forecaster's words, with the places of its terms."""
    scale_causes: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Plan:
    """A method fitted to one engine's settings. Operations are `entry_point` functions."""

    issue: Operation
    """Fill in `bounds` and `n`, and keep in the memo or note what the other operations will need."""
    learn: Operation
    """Take in one forecast's outcome. Called in time order, once it may be used without look-ahead."""
    revise: Operation | None
    """Replace an outcome that was learned. A method that relearns has none."""
    score: Operation
    """Say how strange `actual` is, larger being stranger, from the memo alone. For monitoring."""
    quantiles: Operation | None = None
    """Right after `issue`, and changing no state: fill in `values`, which never cross and agree with
    `bounds`. A method that has this keeps nothing that depends on the levels, so they may change."""
    relearns: bool = False
    """Whether the ledger replays the history when it changes, by calling `issue` and `learn` again. The
    state must follow from those calls alone. The context then has the labels, `utc_offset`, `holiday`,
    `series_key` and the items."""
    with_ensembles: Callable[["Plan"], "Plan"] | None = None
    """Gives the plan that replaces this one once a rival or own quantile comes. It has the same sizes."""
    explainer: Callable[[], Explainer] | None = None
    parameters: Sequence[float] = ()
    memo_words: int = 0
    has_notes: bool = False
    cell_words: int = 0
    cell_links: int = 0
    shared_words: int = 0
    shared_links: int = 0
    needs: tuple[str, ...] = ()
    """Fields of `Context` that every forecast must carry."""
    reads: tuple[str, ...] = ()
    """Which of `x`, `scale`, `weight`, `utc_offset` and `series_key` it uses. The rest are not parsed."""
    seedable: bool = False
    """Whether learning a forecast of 0 with a zeroed memo and `n` of 0 just stores the score."""
    identity: str = ""
    """A digest of whatever else saved state depends on, such as a model."""
    trained: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By series, the first and last time that a model was trained on. A backtest does not score those."""


@dataclass(frozen=True)
class Request:
    """The settings that a method may plan for. It raises `SettingsError` if it cannot."""

    alphas: tuple[float, ...]
    window: int
    step: float | None
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Method:
    """What a method's module exports as `METHOD`."""

    plan: Callable[[Request], Plan]
    window: int = 1000
    options: Mapping[str, Any] = field(default_factory=dict)
    """Its own settings and their defaults. A value must have its default's type, unless that is None."""
    sets: Mapping[str, Any] | None = None
    """If it also answers `probabilities`: the options that it passes on to the label-set method."""


@inlined
def item_count(call: Call) -> int:
    return int(Context(call.context).item_count)


@inlined
def item_key(call: Call, index: int) -> float:
    return float(call.context[CONTEXT_WORDS + 2 * index])


@inlined
def item_value(call: Call, index: int) -> float:
    return float(call.context[CONTEXT_WORDS + 2 * index + 1])


@inlined
def new_note(call: Call, word_count: int) -> Pointer:
    """In `issue`: zeroed words for this forecast. They are freed once it is learned, unless it is a set."""
    return ensure(call.notes, call.note_index, word_count, 0)


@inlined
def note(call: Call) -> Pointer:
    return child(call.notes, call.note_index)


@inlined
def set_bounds(call: Call, level: int, lower: float, upper: float) -> None:
    """Crossed bounds are the empty set; infinite ones are unbounded."""
    call.bounds[2 * level] = lower
    call.bounds[2 * level + 1] = upper
    if lower > upper:
        call.status = max(call.status, EMPTY)
    elif lower == -math.inf or upper == math.inf:
        call.status = max(call.status, UNBOUNDED)


@inlined
def miss(missed: int, level: int) -> int:
    return (missed >> level) & 1


@kernel
def cite(call: Call, time: float, weight: float, residual: float) -> None:
    """In `issue`, if `call.explain`: name one past outcome that the interval rests on."""
    row = append(call.citations, 0, 3)
    row[0], row[1], row[2] = time, weight, residual * call.unit
