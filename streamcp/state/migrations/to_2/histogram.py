"""The histogram, from version 1 to 2. Its owner now counts the pushes."""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.trees import Node


def upgrade(series: SavedSeries, settings: Settings) -> None:
    """Nothing: `auto` knows where its histograms are, and calls `upgrade_histogram`."""


def upgrade_histogram(node: Node | None, limit: int) -> tuple[Node | None, int]:
    """The same scores, but for the oldest past `limit`, and how many were ever pushed."""
    if node is None:
        return None, 0
    old, new = frozen("histogram", 1), frozen("histogram", 2)
    head, shifts = old.read("Histogram", node.words), 10 * np.arange(old["PER_WORD"])
    ring = (node.words[old["RING"] :].view(np.int64)[:, None] >> shifts & 1023).ravel()[: head["count"][0]]
    bins = np.roll(ring, -head["head"][0])[-limit:]
    within = np.bincount(bins, minlength=1024).reshape(32, 32).cumsum(axis=1)
    totals = np.concatenate([within[:, -1].cumsum(), within.ravel()]).astype(np.float32)
    packed = (np.pad(bins, (0, -len(bins) % len(shifts))).reshape(-1, len(shifts)) << shifts).sum(axis=1)
    start = new.write("Histogram", head, count=len(bins), head=len(bins) % limit)[0]
    words = np.concatenate([start, totals.view(np.float64), packed.view(np.float64)])
    return Node(words), int(head["pushes"][0])
