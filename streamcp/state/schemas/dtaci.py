from dataclasses import replace

from streamcp.jit.checks import require
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import size
from streamcp.methods import dtaci
from streamcp.methods.base.interface import Call, note
from streamcp.state.schema import constants_in, structs_in
from streamcp.state.schemas import split

_CONSTANTS = constants_in(dtaci, "_EXPERTS")
_EXPERTS = _CONSTANTS["EXPERTS"]


@entry_point
def check_open(call: Call) -> None:
    require(size(note(call)) == _EXPERTS * call.level_count, "a forecast's note")


SCHEMA = replace(
    split.SCHEMA, version=1, structs=structs_in(dtaci), constants=_CONSTANTS, check_open=check_open
)
