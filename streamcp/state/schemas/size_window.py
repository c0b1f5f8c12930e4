from streamcp.kernels import size_window
from streamcp.state.schema import Schema, constants_in, structs_in

SCHEMA = Schema(3, structs_in(size_window), constants_in(size_window, "_CODES _FIRST_CODE _DROPPED_BITS"))
