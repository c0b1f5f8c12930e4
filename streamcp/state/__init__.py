"""Saved state: the format, each component's schema, and migrations."""

from streamcp.state.format import decode_state, encode_state, replace_file

__all__ = ["decode_state", "encode_state", "replace_file"]
