"""One fitted tree, as users read it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from gpureg.ops.devices import to_numpy
from gpureg.ops.structures import Trees
from gpureg.trees.pooling import Pool
from gpureg.typing import Array


class Tree:
    """A tree's nodes as NumPy arrays, under scikit-learn's names, in breadth-first order.

    The arrays are copies: changing them changes no prediction.

    Attributes
    ----------
    children_left, children_right : (node_count,) int
        A node's children, or -1 for a leaf.
    feature : (node_count,) int
        The column that a node splits, or -2 for a leaf.
    threshold : (node_count,) float
        A row goes left if its value is at most this. It is infinite where only missing values go
        right, NaN for a split on categories, and -2 for a leaf.
    missing_go_to_left : (node_count,) bool
        Where missing values and unseen categories go.
    is_categorical : (node_count,) bool
        Whether a node splits on categories: see `left_categories`.
    value : (node_count, n_targets, 1) float
        What a node predicts. In boosting, what it adds to the raw prediction.
    gain : (node_count,) float
        How much a split lowers Σ weight × squared error, or twice the boosting objective.
    impurity : (node_count,) float
        The variance of a node's targets, averaged over the targets. NaN in boosting.
    n_node_samples : (node_count,) int
        The distinct training rows in a node.
    weighted_n_node_samples : (node_count,) float
        Their weight. In boosting, their sum of h.
    """

    def __init__(
        self, trees: Trees, number: int, categories: Sequence[Any], pools: tuple[Pool, ...]
    ) -> None:
        first, last = int(trees.offsets[number]), int(trees.offsets[number + 1])

        def own(field: Array) -> Array:
            return np.array(to_numpy(field[first:last, ...]))

        self.node_count = last - first
        left = own(trees.left).astype(np.intp)
        is_leaf = left == np.arange(self.node_count)
        sets = own(trees.level_set) if trees.level_set.shape[0] else np.full(self.node_count, -1)
        self.children_left = np.where(is_leaf, -1, left)
        self.children_right = np.where(is_leaf, -1, left + 1)
        self.feature = np.where(is_leaf, -2, own(trees.feature)).astype(np.intp)
        self.is_categorical = sets >= 0
        self.threshold = np.select([is_leaf, sets >= 0], [-2.0, np.nan], own(trees.threshold))
        self.missing_go_to_left = own(trees.missing_left) & ~is_leaf
        self.value = own(trees.value)[:, :, None]
        self.gain, self.impurity = own(trees.gain), own(trees.impurity)
        self.n_node_samples = own(trees.count).astype(np.intp)
        self.weighted_n_node_samples = own(trees.weight)
        self.n_leaves = int(is_leaf.sum())
        self._sets, self._left_levels, self._categories = sets, trees.left_levels, categories
        self._codes = {pool.feature: pool.codes for pool in pools}

    def __repr__(self) -> str:
        return f"<Tree of {self.n_leaves} leaves and depth {self.max_depth}>"

    @cached_property
    def parent(self) -> Array:
        """(node_count,) int: each node's parent, and -1 for the root."""
        return np.concatenate([[-1], np.flatnonzero(self.children_left >= 0).repeat(2)])

    @cached_property
    def max_depth(self) -> int:
        """The splits on the longest path."""
        return self.paths(np.array([self.node_count - 1])).nnz - 1

    def left_categories(self, node: int) -> Array:
        """Return the categories that a node sends left, of those seen in `fit`."""
        if not self.is_categorical[node]:
            raise ValueError(f"Node {node} does not split on categories.")
        feature = self.feature[node]
        bits = to_numpy(self._left_levels[int(self._sets[node]), :])
        goes_left, levels = np.unpackbits(bits, bitorder="little"), self._categories[feature]
        codes = np.arange(len(levels))
        if feature in self._codes:
            codes = np.nan_to_num(to_numpy(self._codes[feature])[:-1], nan=-1).astype(np.intp)
        return levels[goes_left[codes] == 1]

    def paths(self, leaves: Array) -> csr_matrix:
        """Return a (rows, node_count) matrix that marks the nodes from the root to each leaf."""
        rows, nodes = [np.arange(len(leaves))], [leaves]
        while len(nodes[-1]):
            above = self.parent[nodes[-1]]
            rows.append(rows[-1][above >= 0])
            nodes.append(above[above >= 0])
        cells = np.concatenate(rows), np.concatenate(nodes)
        return csr_matrix((np.ones_like(cells[0]), cells), shape=(len(leaves), self.node_count))
