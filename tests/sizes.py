from streamcp.state.format import decode_state, unpack_series


def held_bytes(engine):
    """The size of an engine's series in memory. A snapshot is smaller, since it is compressed."""
    return sum(unpack_series(series).nbytes for series in decode_state(engine.snapshot())[1])
