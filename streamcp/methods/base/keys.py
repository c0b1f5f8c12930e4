"""Names as numbers that compiled code can compare, the same in every process."""

import hashlib
from functools import lru_cache

FIRST_CATEGORY = 2.0**54
"""An entry of `x` with a key from here up is a category. Its value is 1, and where it is absent, 0."""


@lru_cache(maxsize=65_536)
def text_key(text: str) -> float:
    """A 52-bit hash, placed above the whole numbers that stand for themselves as class labels."""
    digest = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
    return float(2**53 + 2 * (digest >> 12))
