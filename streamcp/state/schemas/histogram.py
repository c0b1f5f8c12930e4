from streamcp.kernels import histogram
from streamcp.state.schema import Schema, constants_in, structs_in

SCHEMA = Schema(
    2,
    structs_in(histogram),
    constants_in(histogram, "_BLOCKS _BINS _RING _PER_WORD _ZERO _FIRST_CODE _DROPPED_BITS"),
)
