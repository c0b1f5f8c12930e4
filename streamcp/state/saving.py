"""Takes series out of a store, in their saved form."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamcp.ledger.binding import Methods
from streamcp.ledger.layout import SERIES_LINKS, SLOT_WORDS
from streamcp.ledger.store import Store
from streamcp.state.format import pack_series

_KIND = 2 + SERIES_LINKS  # The root's first word.


def packed_series(names: Iterable[str], methods: Methods, store: Store) -> Iterator[bytes]:
    entry_words = methods.bindings["entry_words"].tolist()
    for name in names:
        words = store.dump(name)
        yield pack_series(words, (SLOT_WORDS, entry_words[words.view(np.int64)[_KIND]]))
