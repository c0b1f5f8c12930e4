from dataclasses import replace

from streamcp.jit.compiler import entry_point
from streamcp.kernels import tracker
from streamcp.methods import pid
from streamcp.methods.base.interface import Call
from streamcp.state.schema import structs_in
from streamcp.state.schemas.split import SCHEMA as SPLIT
from streamcp.state.schemas.split import check_windows


@entry_point
def check_cell(call: Call) -> None:
    check_windows(call, int(call.parameters[1]))


SCHEMA = replace(SPLIT, version=1, structs=structs_in(pid, tracker), check_cell=check_cell)
