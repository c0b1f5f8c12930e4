"""Every error that streamcp raises on purpose. Each message names the cause and, if it can, the remedy."""

import os


class StreamcpError(Exception):
    """The base of all errors that a user can act on."""


class SettingsError(StreamcpError, ValueError):
    """A setting is out of range or does not fit the others."""


class EventError(StreamcpError, ValueError):
    """One event was refused. The engine's state is as it was before the event."""

    def __init__(
        self,
        cause: str,
        position: int | None = None,
        event: object = None,
        unit: str = "event",
        place: str = "",
    ) -> None:
        text = f"{cause} (at [{place}])" if place else cause
        super().__init__(text if position is None else f"{unit} {position}: {text}")
        self.cause = cause
        self.position = position
        """Counted from 1."""
        self.event = event


class TableError(StreamcpError, ValueError):
    """A table cannot be read in one definite way."""


class ClashError(TableError):
    """Two rows, counted from 1, differ only in their values."""

    def __init__(self, rows: tuple[int, int], time: str, count: int) -> None:
        super().__init__(rows, time, count)
        self.rows = rows
        others = f", as do {count - 1:,} more pairs" if count > 1 else ""
        self.cause = (
            f"are both for {time} but have different values{others}; if they belong to different series or "
            "forecast runs, name the series or issued column, and if the clocks went back, set the time zone"
        )

    def __str__(self) -> str:
        return f"rows {self.rows[0]} and {self.rows[1]} {self.cause}"


class MostlyRefusedError(TableError):
    """A backtest refused nearly every row, so its scores would describe next to nothing."""

    def __init__(self, refused: int, count: int, first: object) -> None:
        super().__init__(refused, count, first)

    def __str__(self) -> str:
        refused, count, first = self.args
        lead = (
            "no forecast could be used" if refused == count else f"{refused:,} of {count:,} rows were refused"
        )
        return f"{lead}: {first}"

    @classmethod
    def check(cls, refused: int, count: int, first: object) -> None:
        if refused >= 0.9 * count > 0:
            raise cls(refused, count, first)


class StateError(StreamcpError, ValueError):
    """Saved state or a model is damaged, too new, or was made with other settings."""

    def __init__(self, cause: str, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else os.fspath(path)
        """The file that it is about, if any."""
        super().__init__(cause if path is None else f"{self.path}: {cause}")


class BusyError(StreamcpError, RuntimeError):
    """An engine was used in the middle of one of its own calls. The engine is unharmed."""

    def __str__(self) -> str:
        return (
            "the engine is in the middle of another call; use it once that call has returned, not from a "
            "callback, a warning or signal handler, or a process that was forked meanwhile"
        )


class FeedWarning(UserWarning):
    """Events were accepted, but something about them needs attention, such as outcomes that have stopped."""


class ExpiryWarning(FeedWarning):
    """Open forecasts or waiting outcomes were dropped to keep memory bounded."""
