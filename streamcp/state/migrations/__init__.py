"""Opens what release 0.1.0 saved: plain NumPy over the descriptions in `layouts/`, and no live struct.

A component whose version is past 1 has a file here. Its `upgrade(series, settings)` rewrites that
component's parts of a `SavedSeries` in place. It runs after those of the components that it uses.
The ledger's file then puts the parts together.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from streamcp.errors import StateError
from streamcp.settings.settings import Settings
from streamcp.state.migrations import ledger
from streamcp.state.migrations.frozen import FOLDER
from streamcp.state.migrations.trees import Words, read_tree, write_tree
from streamcp.state.migrations.version_1 import SavedSeries, take_apart


def _holds(series: SavedSeries, component: str) -> bool:
    if series.shared is None or component == "ledger" or not _was_released(component):
        return False
    return component == "monitor" or series.holds_sets == (component == "sets")


@cache
def _was_released(component: str) -> bool:
    return (FOLDER / f"{component}.1.json").exists()


def upgrade_series(data: Any, settings: Settings, versions: Mapping[str, int]) -> Words:
    """A series' words in version 1, as the words of the given versions. The result is still unchecked."""
    try:
        with np.errstate(all="ignore"):
            series = take_apart(read_tree(np.frombuffer(data, np.float64).copy()), settings)
            for component, version in reversed(list(versions.items())):
                if version > 1 and _holds(series, component):
                    import_module(f"{__name__}.{component}").upgrade(series, settings)
            return write_tree(ledger.put_together(series, settings))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise StateError("the layout of version 1") from error
