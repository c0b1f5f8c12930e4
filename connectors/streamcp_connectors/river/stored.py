"""The version mark on pickled wrappers."""

from typing import Any

from river import base

from streamcp.errors import StateError

FORMAT = 2


class Stored(base.Base):
    """A pickle holds the engine's own snapshot, and beside it the wrapper's notes in this format."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        written_as = state.pop("_format")
        if written_as > FORMAT:
            raise StateError(
                f"this {type(self).__name__} was pickled by a newer streamcp; upgrade to load it"
            )
        super().__setstate__(state)
        if written_as < FORMAT:
            self._upgrade()

    def _upgrade(self) -> None:
        """Bring the attributes of a pickle from 0.1.0 up to date."""
