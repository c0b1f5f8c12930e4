from streamcp.engine.engine import fleet_of


def held_bytes(engine):
    """The size of an engine's series in memory. A snapshot is smaller, since it is compressed."""
    store = fleet_of(engine).store
    return sum(store.size(name) for name in store.indices)
