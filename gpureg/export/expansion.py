"""Rewriting splits on sets of categories as splits on thresholds, with the same SHAP values.

A set is a few runs of consecutive codes. Its split becomes a chain of thresholds that takes off one
run at a time, and each run leads to a copy of the child on its side.

SHAP also averages over a feature that it leaves out, by the nodes' weights, and those are known for
the whole set only. So the first copy of a child carries all of its weight, and keeps even the
branches that its own codes cannot reach. The other copies weigh next to nothing, and drop them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpureg.export.ensemble import Nodes
from gpureg.typing import Array

# What a code weighs in a copy that carries no weight. SHAP refuses zero; this is lost in rounding.
_TRACE = 2.0**-60
_LIGHTEST = 2.0**-1000

# What reaches a copy of a node, for each categorical feature: the codes from LOW up to but not
# including STOP, missing values if MISSING, and the weight of the children in CARRIES.
_LOW, _STOP, _MISSING, _CARRIES = range(4)
_LEFT, _RIGHT = 1, 2


class TooLarge(Exception):
    """The rewritten trees would be beyond the limit."""


class _Copies(NamedTuple):
    """One level of the rewritten trees."""

    node: Array  # the original, counted through the batch
    weight: Array
    reach: Array  # (copies, categorical features, 4) uint8


class _Cut(NamedTuple):
    """What a split on a set does with the first run of codes that reaches it."""

    child: Array
    first: Array  # (copies, 4): the reach of that run's child
    rest: Array  # (copies, 4): what is left for the same split
    share: Array  # (2, copies): the weights of the two, in proportion


class _Batch:
    """Trees end to end, with the tables that cutting their sets needs."""

    def __init__(self, trees: Sequence[Nodes], n_codes: Array) -> None:
        sizes = [len(tree.left) for tree in trees]
        self.nodes = nodes = Nodes._make(map(np.concatenate, zip(*trees, strict=True)))
        self.roots, self.tree = np.cumsum([0, *sizes[:-1]]), np.repeat(range(len(trees)), sizes)
        self.left = nodes.left + self.roots[self.tree]
        self.set = np.cumsum(nodes.by_set) - 1
        used = np.unique(nodes.feature[nodes.by_set])
        self.slot: Array = np.searchsorted(used, nodes.feature)
        self.n_codes = n_codes[used]
        # A column past the last code lets an empty range be looked up.
        listed = np.pad(nodes.listed, ((0, 0), (0, 1)))
        self.goes_right = listed == nodes.missing_left[nodes.by_set, None]
        after = np.arange(1, listed.shape[1] + 1).clip(max=255).astype(np.uint8)
        ends = np.where(listed != np.roll(listed, -1, axis=1), after, after[-1])
        self.run_stop = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]

    def top(self) -> _Copies:
        reach = np.zeros((len(self.roots), len(self.n_codes), 4), np.uint8)
        reach[..., _STOP], reach[..., _MISSING] = self.n_codes, 1
        reach[..., _CARRIES] = _LEFT | _RIGHT
        return _Copies(self.roots.copy(), np.ones(len(self.roots)), reach)

    def cut(self, node: Array, reach: Array) -> _Cut:
        low, stop, missing, carries = np.ascontiguousarray(reach.T)
        row, missing_right = self.set[node], ~self.nodes.missing_left[node]
        without_codes = np.where(missing, missing_right, carries == _RIGHT)
        right = np.where(low < stop, self.goes_right[row, low], without_codes)
        end = np.minimum(self.run_stop[row, low], stop)
        takes_missing = missing & (missing_right == right)
        carried = carries & (right + np.uint8(_LEFT))
        first = np.stack([low, end, takes_missing, (carried > 0) * np.uint8(_LEFT | _RIGHT)], 1)
        rest = np.stack([end, stop, missing - takes_missing, carries - carried], 1)

        left, weight = self.left[node], self.nodes.weight
        own, other = weight[left + right], weight[left + ~right]
        share = np.stack([own * (carried > 0), other * (carries > carried)]) / (own + other)
        for side, part in zip(share, (first, rest), strict=True):
            side += _TRACE * (part[:, _STOP] - part[:, _LOW]) + _TRACE * part[:, _MISSING]
        return _Cut(left + right, first, rest, share)

    def skip_settled(self, copies: _Copies) -> None:
        """Move each copy down, in place, past the sets that send all that reaches it one way."""
        at = np.arange(len(copies.node))
        while len(at := at[self.nodes.by_set[copies.node[at]]]):
            slot = self.slot[copies.node[at]]
            cut = self.cut(copies.node[at], copies.reach[at, slot])
            settled = np.flatnonzero(cut.share[1] == 0)
            at = at[settled]
            copies.node[at] = cut.child[settled]
            copies.reach[at, slot[settled]] = cut.first[settled]

    def split(self, copies: _Copies) -> tuple[Array, Array, _Copies]:
        """Return each copy's threshold and side for missing values, and the children of all."""
        nodes = self.nodes
        threshold, missing_left = nodes.threshold[copies.node], nodes.missing_left[copies.node]
        parents = np.flatnonzero(nodes.left[copies.node] >= 0)
        node = copies.node[parents]
        children = self.left[node] + np.arange(2)[:, None]
        share, reach = nodes.weight[children], copies.reach.take(parents.repeat(2), axis=0)

        at = np.flatnonzero(nodes.by_set[node])
        slot = self.slot[node[at]]
        cut = self.cut(node[at], reach[2 * at, slot])
        children[:, at], share[:, at] = (cut.child, node[at]), cut.share
        reach[2 * at, slot], reach[2 * at + 1, slot] = cut.first, cut.rest
        threshold[parents[at]] = cut.first[:, _STOP] - 0.5
        missing_left[parents[at]] = cut.first[:, _MISSING]
        weight = share / (share[0] + share[1]) * copies.weight[parents]
        return threshold, missing_left, _Copies(children.T.ravel(), weight.T.ravel(), reach)


def expand(trees: Sequence[Nodes], n_codes: Array, most_nodes: int) -> list[Nodes]:
    """Return the trees with thresholds only, each of at most `most_nodes` nodes."""
    if not any(len(tree.listed) for tree in trees):
        return list(trees)
    batch = _Batch(trees, n_codes)
    copies, levels, sizes = batch.top(), [], np.zeros(len(trees), int)
    while len(copies.node):
        sizes += np.bincount(batch.tree[copies.node], minlength=len(trees))
        # Weights underflow only on a path that has been copied for each of many features.
        if sizes.max() > most_nodes or copies.weight.min() < _LIGHTEST:
            raise TooLarge
        batch.skip_settled(copies)
        threshold, missing_left, children = batch.split(copies)
        levels.append((copies.node, threshold, missing_left, copies.weight))
        copies = children

    fields = [np.concatenate(field) for field in zip(*levels, strict=True)]
    order = np.argsort(batch.tree[fields[0]], kind="stable")
    expanded, nodes = [], batch.nodes
    for own in np.split(order, np.cumsum(sizes)[:-1]):
        node, threshold, missing_left, weight = (field[own] for field in fields)
        feature, is_split = nodes.feature[node], nodes.left[node] >= 0
        # The levels are in order, so the children of split j are nodes 2 j + 1 and 2 j + 2.
        left = 2 * np.cumsum(is_split, dtype=np.int32) * is_split - 1
        sets = np.zeros(len(node), bool), nodes.listed[:0]
        statistics = nodes.value[node], weight, nodes.count[node]
        expanded.append(Nodes(left, feature, threshold, missing_left, *sets, *statistics))
    return expanded
