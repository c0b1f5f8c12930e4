from streamcp.kernels import window
from streamcp.state.schema import Schema, constants_in, structs_in

SCHEMA = Schema(1, structs_in(window), constants_in(window, "_RING TICKET_MASK"))
