from streamcp.kernels import weighted_window
from streamcp.state.schema import Schema, constants_in, structs_in

SCHEMA = Schema(1, structs_in(weighted_window), constants_in(weighted_window, "_HEAD_WORDS"))
