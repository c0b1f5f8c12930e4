from streamcp.jit.checks import has_room, is_count, require
from streamcp.jit.compiler import entry_point, inlined, kernel
from streamcp.jit.nodes import child, exists, links, size
from streamcp.jit.pointers import Pointer, ints
from streamcp.jit.simd import LANE_WORDS
from streamcp.kernels import regression
from streamcp.kernels.histogram import check_histogram
from streamcp.methods.auto import clock, covariates, cycles, layout
from streamcp.methods.auto.calibration import _STILL_SHARE
from streamcp.methods.auto.clock import HOURS, Clock
from streamcp.methods.auto.layout import (
    _OFFSETS,
    _PROFILE_WORDS,
    _RING,
    _STEP_WORDS,
    _SUBSETS,
    BENDS,
    DAY_PARTS,
    EXACT,
    EXACT_SCORES,
    FIRST_LEAD,
    GROUP_WORDS,
    GROUPS,
    HISTORY,
    HOUR_TRACKERS,
    LEAD_TRACKERS,
    LEVEL_BANDS,
    LEVEL_BINS,
    MODELLED,
    NOTE_WORDS,
    REGRESSIONS,
    SCORES,
    X_FEATURES,
    X_REGRESSIONS,
    History,
    Note,
    Prediction,
    Terms,
    clock_of,
    group_node,
    terms_of,
)
from streamcp.methods.base.interface import Call, note
from streamcp.state.schema import Schema, constants_in, structs_in

_MAX_STEPS = 100_000


@inlined
def _check_calendar(steps: Clock, node: Pointer) -> None:
    require(is_count(steps.gap_count) & is_count(steps.sequence) & (steps.step >= 0), "the step")
    fewest = min(steps.day_steps, steps.day_slots, steps.week_steps, steps.week_slots)
    most = max(steps.day_steps, steps.day_slots, steps.week_steps, steps.week_slots)
    require((fewest >= (steps.step > 0)) & (most < _MAX_STEPS), "the cycles")
    require(steps.week_slots >= 7 * steps.day_slots or steps.day_slots == 1, "the cycles")
    require(steps.week_steps * steps.day_slots <= steps.week_slots * steps.day_steps, "the cycles")
    if exists(node):
        require((size(node) >= _RING) & (fewest > 0), "the history's size")
        ring, profiles = History(node).ring_mask + 1, LEVEL_BINS + 3 * steps.day_slots + steps.week_slots
        require(
            (ring > 0) & (ring < _MAX_STEPS) & (History(node).day_slots == steps.day_slots), "the history"
        )
        require(size(node) == _RING + ring * _STEP_WORDS + profiles * _PROFILE_WORDS, "the history's size")


@inlined
def _check_group(call: Call, group: Pointer) -> None:
    tails = 2 * call.level_count
    require(has_room(group, GROUP_WORDS + 2 * tails, FIRST_LEAD), "a group's size")
    check_histogram(child(group, SCORES), call.window)
    least = int(2 / call.alphas[call.level_count - 1])
    check_histogram(child(group, EXACT_SCORES), min(call.window, max(call.window // _STILL_SHARE, least)))
    for tail in range(2 * tails):
        require(abs(group[GROUP_WORDS + tail]) <= 0.5, "a group's miss rates")
    if exists(child(group, HOUR_TRACKERS)):
        require(size(child(group, HOUR_TRACKERS)) == HOURS * tails, "a group's trackers")
        require(size(child(group, BENDS)) == LANE_WORDS * tails, "a group's trackers")
    for link in range(FIRST_LEAD, links(group)):
        require(not exists(child(group, link)) or size(child(group, link)) == LEAD_TRACKERS + tails, "a lead")


@entry_point
def check_shared(call: Call) -> None:
    _check_calendar(clock_of(call), child(call.shared, HISTORY))
    for link, subsets in ((REGRESSIONS, _SUBSETS), (X_REGRESSIONS, HOURS)):
        pair = child(call.shared, link)
        require(not exists(pair) or size(pair) == _OFFSETS + subsets * LANE_WORDS, "a regression's size")
    groups = child(call.shared, GROUPS)
    if not exists(groups):
        return
    require(size(groups) == 1 and 0 < ints(groups)[0] <= links(groups), "the number of groups")
    for place in range(links(groups)):
        if place < ints(groups)[0]:
            _check_group(call, child(groups, place))
        else:
            require(not exists(child(groups, place)), "the number of groups")


@inlined
def check_group_of_cell(call: Call) -> bool:
    """Returns whether it has one. After a rebuild, a cell that had nothing to replay has none."""
    groups, place = child(call.shared, GROUPS), ints(call.cell)[0]
    require(0 <= place <= (ints(groups)[0] if exists(groups) else 0), "a cell's group")
    return bool(place)


@kernel
def check_memo(call: Call) -> None:
    require(ints(call.cell)[0], "a forecast's group")
    prediction, group = Prediction(call.memo), group_node(call)
    require(FIRST_LEAD <= prediction.lead_link < links(group), "a forecast's lead")
    require(exists(child(group, prediction.lead_link)), "a forecast's lead")
    require(0 <= prediction.hour < HOURS and 0 <= prediction.kind <= EXACT, "a forecast's memo")


@kernel
def check_note(call: Call, own_word_count: int) -> None:
    check_memo(call)
    start = NOTE_WORDS + own_word_count
    require(size(note(call)) >= start and Note(note(call)).terms_at == start, "a forecast's note")
    if Prediction(call.memo).kind != MODELLED:
        return
    kept, terms = Note(note(call)), Terms(terms_of(call))
    require(size(note(call)) == start + X_FEATURES + (LANE_WORDS if kept.has_x else 0), "a forecast's note")
    require(0 <= kept.level_bin < LEVEL_BINS and 0 <= terms.hour < HOURS, "a forecast's note")
    require(0 <= terms.week_part < 2 * DAY_PARTS and 0 <= terms.level_band < LEVEL_BANDS, "a forecast's note")
    require(exists(child(call.shared, HISTORY)) & exists(child(call.shared, REGRESSIONS)), "the model")
    require(not kept.has_x or exists(child(call.shared, X_REGRESSIONS)), "the model")


@kernel
def check_ticket(call: Call) -> None:
    check_memo(call)
    kind, group = Prediction(call.memo).kind, group_node(call)
    require(not call.ticket or exists(child(group, EXACT_SCORES if kind == EXACT else SCORES)), "a ticket")
    require(kind != MODELLED or exists(child(group, HOUR_TRACKERS)), "a group's trackers")


@entry_point
def check_cell(call: Call) -> None:
    check_group_of_cell(call)


@entry_point
def check_open(call: Call) -> None:
    check_note(call, 0)


@entry_point
def check_learned(call: Call) -> None:
    check_ticket(call)


SCHEMA = Schema(
    1,
    structs_in(clock, covariates, cycles, layout, regression),
    constants_in(layout, "MEMO_WORDS MODEL_WORDS MODEL_LINKS _CLOCK MOMENT _POINT_MASSES _VOLATILITY")
    | constants_in(layout, "HISTORY REGRESSIONS X_NAMES X_REGRESSIONS CYCLES GROUPS")
    | constants_in(layout, "COLD SCALED MODELLED EXACT")
    | constants_in(layout, "SCORES EXACT_SCORES HOUR_TRACKERS BENDS EXTENSION FIRST_LEAD")
    | constants_in(layout, "CELL_WORDS LEAD_OFFSETS LEAD_TRACKERS")
    | constants_in(layout, "SCALE_REGRESSION _OFFSETS FIRST_PART FIRST_BAND _SUBSETS")
    | constants_in(layout, "LOCATION_FEATURES SCALE_FEATURES X_FEATURES")
    | constants_in(regression, "_COEFFICIENTS _DIRECTION _ROOT REGRESSION_WORDS")
    | constants_in(layout, "LEVEL_BINS")
    | constants_in(cycles, "_LONGEST")
    | constants_in(clock, "CLOCK_WORDS HOURS"),
    uses=["histogram"],
    check_shared=check_shared,
    check_cell=check_cell,
    check_open=check_open,
    check_learned=check_learned,
)
