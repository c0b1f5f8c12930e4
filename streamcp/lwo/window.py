"""Which rows are left out with each row."""

from typing import NamedTuple


class Window(NamedTuple):
    """Row k is scored by a model fitted without rows k − before to k + after."""

    before: int
    after: int

    @property
    def rows(self) -> int:
        return self.before + 1 + self.after
