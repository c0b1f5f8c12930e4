"""One flat node, which `Archive` checks."""

from streamcp.ledger import paths
from streamcp.state.schema import Schema, constants_in, structs_in

SCHEMA = Schema(3, structs_in(paths), constants_in(paths, "BAND TOTAL PEAK TARGETS NO_DIGEST"))
