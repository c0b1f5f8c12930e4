from dataclasses import replace

from streamcp.methods import aci
from streamcp.state.schema import structs_in
from streamcp.state.schemas import split

SCHEMA = replace(split.SCHEMA, version=1, structs=structs_in(aci))
