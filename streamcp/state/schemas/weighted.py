import math

from streamcp.jit.checks import require
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child
from streamcp.kernels.weighted_window import check_weighted
from streamcp.methods import weighted
from streamcp.methods.base.interface import Call
from streamcp.state.schema import Schema, structs_in
from streamcp.state.schemas.split import check_learned


@entry_point
def check_cell(call: Call) -> None:
    require(0 <= call.cell[0] < math.inf, "the growth of the weights")
    check_weighted(child(call.cell, 0), call.window)


SCHEMA = Schema(
    1, structs_in(weighted), uses=["weighted_window"], check_cell=check_cell, check_learned=check_learned
)
