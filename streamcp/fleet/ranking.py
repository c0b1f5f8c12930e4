"""Ranks a score among the absolute errors in a window, without adding it."""

import numpy as np

from streamcp.errors import SettingsError
from streamcp.events.fields import NOT_NEGATIVE, read_number
from streamcp.fleet.fleet import Fleet
from streamcp.jit.compiler import entry_point
from streamcp.jit.nodes import child, exists
from streamcp.jit.pointers import words
from streamcp.kernels.p_values import plain_p_value
from streamcp.ledger.labels import label_text
from streamcp.ledger.layout import CELLS, SETS, Series
from streamcp.ledger.storage import find_cell
from streamcp.methods.base.interface import Context


@entry_point
def _rank(root: int, index: int, context_address: int, score: float) -> float:
    node = child(child(words(root), 0), index)
    if not exists(node) or Series(node).kind == SETS:
        return 1.0
    cell = find_cell(node, Context(words(context_address)))
    if cell == Series(node).cell_count:
        return 1.0
    return plain_p_value(child(child(child(node, CELLS), 2 * cell), 0), score)


def p_value(fleet: Fleet, score: float, series: object, horizon: object, group: object) -> float:
    if fleet.settings.method not in ("split", "aci") or not fleet.methods.plan.seedable:
        raise SettingsError("only split and aci on absolute errors can rank a score")
    value = read_number("a score", score, NOT_NEGATIVE)
    index = fleet.store.indices.get(label_text("series", series))
    if index is None:
        return 1.0
    labels = {"horizon": horizon, "group": group}
    context = np.frombuffer(fleet.encoder.encode_context(series, labels, 0, np.nan, np.nan))
    return _rank(fleet.store.root, index, context.ctypes.data, value)
