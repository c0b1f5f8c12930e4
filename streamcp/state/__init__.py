"""Saved state: the format, each component's schema, and migrations."""

from streamcp.state.files import lock_state, replace_file, replacing
from streamcp.state.format import decode_state, encode_state
from streamcp.state.reading import is_state_file
from streamcp.state.settings import within_ranges

__all__ = [
    "decode_state",
    "encode_state",
    "is_state_file",
    "lock_state",
    "replace_file",
    "replacing",
    "within_ranges",
]
