from streamcp.state.format import decode_state
from streamcp.state.packing import unpack


def held_bytes(engine):
    """The size of an engine's series in memory. A snapshot is smaller, since it is compressed."""
    return sum(unpack(part).nbytes for parts in decode_state(engine.snapshot())[1] for part in parts.values())
