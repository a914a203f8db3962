"""A file may number a tree's nodes in any order with children last. In memory it is by level."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order

from gpureg.ops.structures import Trees
from gpureg.saving.nodes import batches
from gpureg.typing import Array


def make_breadth_first(trees: Trees) -> dict[int, Array]:
    """Reorder checked trees in place. Return the nodes' new numbers, for each tree that changed."""
    renumbered: dict[int, Array] = {}
    for batch in batches(trees):
        # In breadth-first order, a tree's left children are 1, 3, 5...
        children = trees.left[batch.nodes].compress(~batch.is_leaf)
        if not np.all((children[1:] == children[:-1] + 2) | (children[1:] == 1)):
            renumbered |= {tree: _reorder(trees, tree) for tree in batch.trees}
    return renumbered


def _reorder(trees: Trees, tree: int) -> Array:
    span = slice(trees.offsets[tree], trees.offsets[tree + 1])
    left = trees.left[span]
    parents = np.flatnonzero(left != np.arange(len(left))).repeat(2)
    children = left[parents] + np.arange(len(parents)) % 2
    links = csr_matrix((np.ones(len(parents)), (parents, children)), (len(left), len(left)))
    order = breadth_first_order(links, 0, return_predecessors=False)
    new_numbers = np.argsort(order)
    left[:] = new_numbers[left]
    for name, field in trees._asdict().items():
        if name not in ("offsets", "left_levels") and len(field):
            field[span] = field[span][order]
    return new_numbers
