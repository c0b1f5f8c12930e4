"""Version 1 of the window of scores, as a plain array and back."""

import numpy as np

from streamcp.state.migrations.frozen import frozen
from streamcp.state.trees import Node, Words


def read_window(node: Node) -> Words:
    """The scores, oldest first."""
    layout = frozen("window", 1)
    head = layout.read("Window", node.words)[0]
    return np.roll(node.words[layout["RING"] :][: head["count"]], -head["head"])


def write_window(scores: Words) -> Node:
    """A window with no room to spare. Older tickets are void."""
    count, block_size = len(scores), 32
    while block_size * block_size < count + count // 2:
        block_size *= 2
    parts = np.array_split(np.sort(scores), -(-(count + count // 4) // block_size))
    blocks = [np.pad(part, (0, block_size - len(part)), constant_values=np.inf) for part in parts]
    fences = [*(part[-1] for part in parts[:-1]), np.inf]
    head = np.array([count, count, 0, count, block_size, len(parts)], np.int64)
    counts = np.array([len(part) for part in parts], np.int64)
    return Node(np.concatenate([head.view(np.float64), scores, *blocks, fences, counts.view(np.float64)]))
