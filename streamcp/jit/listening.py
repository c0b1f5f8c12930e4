"""Tells a caller that compiling has begun."""

from collections.abc import Callable

from numba.core import event


def on_first_compilation(tell: Callable[[], object]) -> None:
    class Listener(event.Listener):  # type: ignore[misc]
        told = False

        def on_start(self, _event: object) -> None:
            if not self.told:
                self.told = True
                tell()

        def on_end(self, _event: object) -> None:
            pass

    event.register("numba:compile", Listener())
