"""The series that an engine holds, and what every way into it shares."""

from streamcp.fleet.fleet import Fleet

__all__ = ["Fleet"]
