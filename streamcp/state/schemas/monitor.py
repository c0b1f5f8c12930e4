from streamcp.jit.checks import check_fields, has_room, require
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child
from streamcp.kernels.window import check_window
from streamcp.methods.base.interface import Call
from streamcp.monitor import drift, watch
from streamcp.monitor.drift import _QUEUED, _REFERENCE, BANDS, DRIFT_LINKS, DRIFT_WORDS, QUEUE, Drift
from streamcp.monitor.watch import _DRIFT, _LEAST_WINDOW, _LINKS, _SCORES, _WORDS, Maxima
from streamcp.state.schema import Schema, constants_in, structs_in


@entry_point
def check_cell(call: Call) -> None:
    """Here `call.cell` is the monitor's own node for one cell."""
    require(has_room(call.cell, _WORDS, _LINKS), "the monitor's size")
    check_fields(Maxima(call.cell))
    check_window(child(call.cell, _SCORES), max(call.window, _LEAST_WINDOW))
    node = child(call.cell, _DRIFT)
    require(has_room(node, DRIFT_WORDS, DRIFT_LINKS), "the drift alarm's size")
    state = Drift(node)
    check_fields(state)
    require(state.filed <= state.queued <= state.filed + QUEUE, "the drift alarm's queue")
    for place in range(QUEUE):
        require(0 <= node[_QUEUED + 3 * place] < BANDS, "the drift alarm's queue")
    for link in range(DRIFT_LINKS):
        check_window(child(node, link), _REFERENCE)


SCHEMA = Schema(
    3,
    structs_in(drift, watch),
    constants_in(watch, "_SCORES _DRIFT _LINKS _LEAST_WINDOW")
    | constants_in(drift, "BANDS DRIFT_WORDS DRIFT_LINKS _QUICK _SLOW _TIMES _QUEUED _REFERENCE"),
    uses=["window"],
    check_cell=check_cell,
)
