"""A series' tree of nodes as NumPy arrays."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.float64]


@dataclass
class Node:
    words: Words
    children: list["Node | None"] = field(default_factory=list)

    def child(self, link: int) -> "Node":
        """One that has to exist."""
        node = self.children[link]
        if node is None:
            raise LookupError("a node is missing")
        return node


def read_tree(words: Words) -> Node:
    """Breadth first, each node is its size, its number of links, a flag for each link, and its words."""
    ints, top, position = words.view(np.int64), Node(words[:0], [None]), 0
    waiting = deque([(top, 0)])
    while waiting:
        size, links = ints[position : position + 2].tolist()
        start = position + 2 + links
        if size < 0 or links < 0 or start + size > len(words):
            raise ValueError("a node lies outside the series")
        node, (parent, link) = Node(words[start : start + size], [None] * links), waiting.popleft()
        parent.children[link] = node
        waiting.extend((node, link) for link in ints[position + 2 : start].nonzero()[0].tolist())
        position = start + size
    if position != len(words):
        raise ValueError("words follow the last node")
    return top.child(0)


def write_tree(root: Node) -> Words:
    nodes, pieces = [root], []
    for node in nodes:
        head = [node.words.size, len(node.children), *(child is not None for child in node.children)]
        pieces += [np.array(head, np.int64).view(np.float64), node.words.ravel()]
        nodes += [child for child in node.children if child is not None]
    return np.concatenate(pieces)
