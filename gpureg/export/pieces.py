"""Cutting a large tree into small ones whose predictions, and so whose SHAP values, sum to its."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpureg.export.ensemble import Nodes
from gpureg.typing import Array


def pieces(tree: Nodes, most_nodes: int) -> Iterator[Nodes]:
    """Yield trees that each keep a stretch of the leaves, and end every other branch in a zero.

    The tree must split on thresholds only.
    """
    if len(tree.left) <= most_nodes:
        yield tree
        return
    start, stop, depth = _leaf_ranges(tree.left)
    # Besides its own leaves, a piece has at most two zeros a level.
    room = max(1, most_nodes // 2 - 2 * depth)
    n_leaves, is_split = int(stop[0]), tree.left >= 0
    n_pieces = -(-n_leaves // room)
    edges = [n_leaves * piece // n_pieces for piece in range(n_pieces + 1)]
    number = np.empty_like(tree.left)
    for first, last in pairwise(edges):
        is_inside = (start < last) & (stop > first)
        parents = np.flatnonzero(is_inside & is_split)
        kept = np.zeros(2 * len(parents) + 1, np.intp)
        kept[1::2] = tree.left[parents]
        kept[2::2] = kept[1::2] + 1
        number[kept] = -1
        number[parents] = np.arange(1, len(kept), 2)
        left, value = number[kept], tree.value.take(kept, axis=0) * is_inside[kept, None]
        yield Nodes(
            *(left, tree.feature[kept], tree.threshold[kept]),
            *(tree.missing_left[kept], np.zeros(len(kept), bool), tree.listed),
            *(value, tree.weight[kept], tree.count[kept]),
        )


def _leaf_ranges(left: Array) -> tuple[Array, Array, int]:
    """Number the leaves from left to right, and return each node's range of them and the depth."""
    levels, level, is_split = [], np.zeros(1, np.intp), left >= 0
    while len(parents := level.compress(is_split[level])):
        lefts = left[parents].astype(np.intp)
        levels.append((parents, lefts, lefts + 1))
        level = np.concatenate(levels[-1][1:])
    size, start = np.ones_like(left), np.zeros_like(left)
    for parents, lefts, rights in reversed(levels):
        size[parents] = size[lefts] + size[rights]
    for parents, lefts, rights in levels:
        start[lefts] = first = start[parents]
        start[rights] = first + size[lefts]
    return start, start + size, len(levels)
