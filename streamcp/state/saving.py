"""Takes series out of a store, in their saved form."""

from streamcp.ledger.store import Store
from streamcp.state.packing import LIVE, pack


def series_parts(store: Store, name: str) -> dict[int, bytes]:
    """By key, a signed 64-bit number. A part keeps its key and its bytes for as long as it is unchanged."""
    return {LIVE: pack(store.dump(name))}
