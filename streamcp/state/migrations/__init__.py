"""Opens what earlier releases saved: plain NumPy over the descriptions in `layouts/`, and no live struct.

A component that changed in version N has a file in `to_N`. Its `upgrade(series, settings)` rewrites that
component's parts of a `SavedSeries` in place. It runs after those of the components that it uses.
The ledger's file then puts the parts together. Only the two `upgrade_` functions are used from outside.
"""

import struct
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from streamcp.errors import StateError
from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import FOLDER
from streamcp.state.migrations.saved import SavedSeries, take_apart
from streamcp.state.packing import unpack
from streamcp.state.trees import Words, read_tree, write_tree

_DEFAULTS_OF_VERSION_1 = {
    "method": "auto",
    "levels": [90],
    "limits": [None, None],
    "delay": 0.0,
    "max_open": 50_000,
    "memory": 200,
    "max_series": 1_000_000,
    "monitor": False,
    "anomaly_rate": 0.01,
    "drift_threshold": 100.0,
}


def upgrade_header(header: dict[str, Any]) -> None:
    if header["version"] == 1:
        # It did not say what was chosen, so a value that was then the default counts as not chosen.
        saved = header["settings"]
        header["chosen"] = [name for name in saved if saved[name] != _DEFAULTS_OF_VERSION_1.get(name)]
        if "tally" in header:
            header["tally"][6:6] = [0]  # The count of replaced forecasts.


def _holds(series: SavedSeries, component: str) -> bool:
    if series.shared is None or component == "ledger":
        return False
    return component in ("monitor", "paths") or series.holds_sets == (component == "sets")


@cache
def _changed_in(version: int, component: str) -> bool:
    return (FOLDER.with_name("migrations") / f"to_{version}" / f"{component}.py").exists()


def _words_of_version_2(data: Any) -> Words:
    """From 2,000 words, the root's first two children were stored by column of bytes, in the widths given."""
    widths, words = struct.unpack_from("<HH", data), unpack(data[4:]).copy()
    tables = zip(read_tree(words).children[:2], widths, strict=True) if len(words) >= 2000 else []
    for node, width in tables:
        if node and width:
            table = node.words[: len(node.words) // width * width].view(np.uint8)
            table[:] = table.reshape(8 * width, -1).T.flatten()
    return words


def upgrade_series(data: Any, version: int, settings: Settings, versions: Mapping[str, int]) -> Words:
    """A series as an earlier version saved it, in today's words. The result is still unchecked."""
    try:
        with np.errstate(all="ignore"):
            root = read_tree(_words_of_version_2(data) if version == 2 else np.frombuffer(data).copy())
            for new in range(version + 1, versions["ledger"] + 1):
                series = take_apart(root, new - 1, settings)
                for component in reversed(list(versions)):
                    if _changed_in(new, component) and _holds(series, component):
                        import_module(f"{__name__}.to_{new}.{component}").upgrade(series, settings)
                root = import_module(f"{__name__}.to_{new}.ledger").put_together(series, settings)
                root = read_tree(write_tree(root))  # Each node's words become flat.
            return write_tree(root)
    except StateError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, struct.error) as error:
        raise StateError(f"the layout of version {version}") from error
