"""Saved state: the format, each component's schema, and migrations."""

from streamcp.state.files import lock_state, replace_file, replacing
from streamcp.state.format import decode_state, encode_state
from streamcp.state.reading import Header, is_state_file, read_header, take_back
from streamcp.state.settings import within_ranges

__all__ = [
    "Header",
    "decode_state",
    "encode_state",
    "is_state_file",
    "lock_state",
    "read_header",
    "replace_file",
    "replacing",
    "take_back",
    "within_ranges",
]
