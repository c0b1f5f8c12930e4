"""The words that rivals and own quantiles add to a series and to a forecast's note.

They are saved as they lie. A series that has had neither holds none of them.
"""

from typing import Annotated

from streamcp.jit.compiler import inlined
from streamcp.jit.nodes import child, ensure, exists, links
from streamcp.jit.pointers import Count, Pointer, Struct, Within, words
from streamcp.methods.auto.layout import ENSEMBLE
from streamcp.methods.base.interface import Call, note

MAX_RIVALS = 16

RIVALS, OWN_QUANTILES, PARTS = range(3)
"""The links of the series' node for ensembles, and those of a note."""

MAX_INPUTS = 1 + MAX_RIVALS
HOURS = 24


class Rivals(Struct):
    """The head of the rivals' node. A row for each input follows, the forecast's first."""

    input_count: Annotated[int, Within(1, MAX_INPUTS)]
    lessons: Count
    error_size: float  # The forecast's mean absolute error.
    unit: float  # The same for its surprises, which are errors less what could be foreseen of them.
    carried: float  # With `carrier`, the sums that say how much of its latest error the combination repeats.
    carrier: float
    handicap: float  # The mean of `Entries.handicap`.


class Input(Struct):
    """The head of a row. An `Hourly` for each hour follows, then a `Pair` for each input."""

    key: float  # 0 for the forecast.
    last_lesson: int
    count: float
    gap: float  # Its mean distance from the forecast.
    latest: float  # Its latest error, less that hour's bias.
    earned: float  # Its mean weight.


class Hourly(Struct):
    bias: float
    level: float  # The mean outcome.
    count: float


class Pair(Struct):
    """Means over the outcomes that two inputs both forecast, in squared units."""

    count: float
    square: float  # Of the row's own surprise.
    distance: float  # Of the difference between the two surprises.


class Entries(Struct):
    """The head of a note's part for rivals. An `Entry` for each input of the event follows."""

    count: Annotated[int, Within(1, MAX_INPUTS)]
    hour: Annotated[int, Within(0, HOURS - 1)]
    combined: float
    handicap: float  # The log of the expected error over what it would be with every known rival.
    spread: float  # The expected error over what the method is used to.


class Entry(Struct):
    key: float
    value: float
    bias: float  # This and `latest` are as they were known when it was issued.
    latest: float
    weight: float


RIVALS_WORDS, ENTRIES_WORDS, ENTRY_WORDS = Rivals.WORDS, Entries.WORDS, Entry.WORDS
_INPUT_WORDS, _HOURLY_WORDS, _PAIR_WORDS = Input.WORDS, Hourly.WORDS, Pair.WORDS
_PAIRS = _INPUT_WORDS + HOURS * _HOURLY_WORDS
ROW_WORDS = _PAIRS + MAX_INPUTS * _PAIR_WORDS

KNOTS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99)
"""The probabilities at which a note keeps the two distributions."""
KNOT_COUNT = len(KNOTS)
MIDDLE = KNOT_COUNT // 2
CENTER_SHARES, SHAPE_SHARES = 3, 5
BLENDS = CENTER_SHARES * SHAPE_SHARES
SCORE_WINDOW = 2000


class Blender(Struct):
    """The head of the node for own quantiles. Each blend's mean loss follows. Its link holds the scores."""

    evidence: float  # The outcomes so far, with those that wait together counted as fewer.
    center_share: float  # The model's share of the center...
    shape_share: float  # ...and of the distances from it.
    log_width: float


class Blend(Struct):
    """The head of a note's part for own quantiles. Three runs of `KNOTS` follow, as distances from a median:
    the model's quantiles, the same recalibrated, and the method's."""

    model_median: float
    method_median: float
    center: float
    shape_share: float
    width: float


BLENDER_WORDS, BLEND_WORDS = Blender.WORDS, Blend.WORDS
MODEL_KNOTS, CALIBRATED_KNOTS, METHOD_KNOTS, BLEND_NOTE_WORDS = (
    BLEND_WORDS + i * KNOT_COUNT for i in range(4)
)


@inlined
def input_at(rivals: Pointer, index: int) -> Input:
    return Input(rivals + (RIVALS_WORDS + index * ROW_WORDS))


@inlined
def hourly_at(rivals: Pointer, index: int, hour: int) -> Hourly:
    return Hourly(words(input_at(rivals, index)) + (_INPUT_WORDS + hour * _HOURLY_WORDS))


@inlined
def pair_at(rivals: Pointer, index: int, other: int) -> Pair:
    return Pair(words(input_at(rivals, index)) + (_PAIRS + other * _PAIR_WORDS))


@inlined
def entry_at(entries: Pointer, index: int) -> Entry:
    return Entry(entries + (ENTRIES_WORDS + index * ENTRY_WORDS))


@inlined
def series_part(call: Call, part: int) -> Pointer:
    node = child(call.shared, ENSEMBLE)
    return child(node, part) if exists(node) else node


@inlined
def ensure_series_part(call: Call, part: int, word_count: int, link_count: int) -> Pointer:
    return ensure(ensure(call.shared, ENSEMBLE, 0, PARTS), part, word_count, link_count)


@inlined
def note_part(call: Call, part: int) -> Pointer:
    """Null if the forecast in hand has no such part."""
    return child(note(call), part) if exists(note(call)) and links(note(call)) else words(0)


@inlined
def new_note_part(call: Call, part: int, word_count: int) -> Pointer:
    """It hangs under the method's note, which may move."""
    return ensure(ensure(call.notes, call.note_index, 0, PARTS), part, word_count, 0)
