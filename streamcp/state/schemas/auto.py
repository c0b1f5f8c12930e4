from streamcp.jit.checks import check_fields, has_room, require
from streamcp.jit.compiler import entry_point, inlined, kernel
from streamcp.jit.nodes import child, exists, links, size
from streamcp.jit.pointers import Pointer, ints, singles
from streamcp.jit.simd import LANE_WORDS, LANES
from streamcp.kernels import regression
from streamcp.kernels.histogram import check_histogram
from streamcp.kernels.size_window import check_size_window
from streamcp.methods.auto import clock, covariates, cycles, grid, holidays, layout, tuning
from streamcp.methods.auto.clock import HOURS, Clock
from streamcp.methods.auto.layout import (
    _INTERACTIONS,
    _PROFILE_WORDS,
    _RING,
    _STEP_WORDS,
    _SUBSETS,
    CALIBRATION,
    DRIFTS,
    EXACT_SCORES,
    FIRST_LEAD,
    GROUP_WORDS,
    GROUPS,
    HISTORY,
    HOLIDAY_WORDS,
    HOLIDAYS,
    LEAD_WORDS,
    LEVEL_BINS,
    MODELLED,
    NOTE_WORDS,
    OFFSET_WORDS,
    OFFSETS,
    REGRESSIONS,
    RESIDUALS,
    SCORES,
    X_FEATURES,
    X_REGRESSIONS,
    Calibration,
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
from streamcp.state.schemas.ensemble import check_ensemble, check_ensemble_note


@inlined
def _check_calendar(steps: Clock, node: Pointer) -> None:
    check_fields(steps)
    fewest = min(steps.day_steps, steps.day_slots, steps.week_steps, steps.week_slots)
    require(fewest >= (steps.step > 0), "the cycles")
    require(steps.week_slots >= 7 * steps.day_slots or steps.day_slots == 1, "the cycles")
    require(steps.week_steps * steps.day_slots <= steps.week_slots * steps.day_steps, "the cycles")
    if exists(node):
        require((size(node) >= _RING) & (fewest > 0), "the history's size")
        ring, profiles = History(node).ring_mask + 1, LEVEL_BINS + 3 * steps.day_slots + steps.week_slots
        check_fields(History(node))
        require(History(node).day_slots == steps.day_slots, "the history")
        require(size(node) == _RING + ring * _STEP_WORDS + profiles * _PROFILE_WORDS, "the history's size")


@inlined
def _check_group(call: Call, group: Pointer) -> None:
    require(has_room(group, GROUP_WORDS, FIRST_LEAD), "a group's size")
    check_histogram(child(group, SCORES), call.window)
    check_size_window(child(group, RESIDUALS), min(call.window, tuning.RESIDUAL_WINDOW))
    check_histogram(child(group, EXACT_SCORES), min(call.window, tuning.RESIDUAL_WINDOW))
    check_fields(Calibration(group + CALIBRATION))
    for knot in range(LANES):
        require(abs(singles(group + DRIFTS)[knot]) <= 0.5, "a group's miss rates")
    offsets = child(group, OFFSETS)
    require(not exists(offsets) or size(offsets) == OFFSET_WORDS, "a group's offsets")
    for link in range(FIRST_LEAD, links(group)):
        require(not exists(child(group, link)) or size(child(group, link)) == LEAD_WORDS, "a lead")


@entry_point
def check_shared(call: Call) -> None:
    check_ensemble(call)
    _check_calendar(clock_of(call), child(call.shared, HISTORY))
    for link, subsets in ((REGRESSIONS, _SUBSETS), (X_REGRESSIONS, HOURS)):
        pair = child(call.shared, link)
        require(not exists(pair) or size(pair) == _INTERACTIONS + subsets * LANE_WORDS, "a regression's size")
    days = child(call.shared, HOLIDAYS)
    require(not exists(days) or size(days) == holidays.HOLIDAYS_WORDS, "the holidays")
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
    check_fields(prediction)
    require(prediction.lead_link < links(group), "a forecast's lead")
    require(exists(child(group, prediction.lead_link)), "a forecast's lead")


@kernel
def check_note(call: Call, own_word_count: int) -> None:
    check_memo(call)
    start = NOTE_WORDS + own_word_count
    require(size(note(call)) >= start and Note(note(call)).terms_at == start, "a forecast's note")
    if Prediction(call.memo).kind != MODELLED:
        require(Note(note(call)).cap_weight == 0 and not Note(note(call)).is_holiday, "a forecast's note")
        return
    kept, terms = Note(note(call)), Terms(terms_of(call))
    extra = (LANE_WORDS if kept.has_x else 0) + (HOLIDAY_WORDS if kept.is_holiday else 0)
    require(size(note(call)) == start + X_FEATURES + extra, "a forecast's note")
    require(not kept.is_holiday or exists(child(call.shared, HOLIDAYS)), "the holidays")
    check_fields(kept)
    check_fields(terms)
    require(exists(child(call.shared, HISTORY)) & exists(child(call.shared, REGRESSIONS)), "the model")
    require(not kept.has_x or exists(child(call.shared, X_REGRESSIONS)), "the model")


@entry_point
def check_cell(call: Call) -> None:
    check_group_of_cell(call)


@entry_point
def check_open(call: Call) -> None:
    check_note(call, 0)
    check_ensemble_note(call)


SCHEMA = Schema(
    3,
    structs_in(clock, covariates, cycles, holidays, layout, regression),
    constants_in(layout, "MEMO_WORDS MODEL_WORDS MODEL_LINKS _CLOCK _POINT_MASSES _VOLATILITY")
    | constants_in(layout, "HISTORY REGRESSIONS X_NAMES X_REGRESSIONS CYCLES GROUPS ENSEMBLE HOLIDAYS")
    | constants_in(layout, "COLD SCALED MODELLED EXACT OVERDUE INTERIM")
    | constants_in(layout, "SCORES EXACT_SCORES RESIDUALS OFFSETS EXTENSION FIRST_LEAD")
    | constants_in(layout, "CELL_WORDS LEAD_OFFSETS LEAD_SCALES LEAD_WORDS SLOPES OFFSET_WORDS")
    | constants_in(layout, "CALIBRATION DRIFTS SCORE_KNOTS RESIDUAL_KNOTS EXACT_KNOTS GROUP_WORDS")
    | constants_in(layout, "_GUARD KNOTS DISAGREEMENT NOTE_WORDS")
    | {f"TAIL_{knot}_IN_10000": round(10_000 * grid.TAILS[knot]) for knot in range(grid.MEDIAN)}
    | constants_in(layout, "SCALE_REGRESSION _INTERACTIONS FIRST_PART FIRST_BAND _SUBSETS")
    | constants_in(layout, "LOCATION_FEATURES SCALE_FEATURES X_FEATURES HOLIDAY_WORDS")
    | constants_in(regression, "_COEFFICIENTS _DIRECTION _ROOT REGRESSION_WORDS")
    | constants_in(layout, "LEVEL_BINS CAPS _RING")
    | constants_in(cycles, "_LONGEST")
    | constants_in(clock, "CLOCK_WORDS HOURS"),
    uses=["histogram", "size_window", "ensemble"],
    check_shared=check_shared,
    check_cell=check_cell,
    check_open=check_open,
)
