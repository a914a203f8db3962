"""Cutting grown trees back: to a number of leaves, or to the splits that are worth their cost."""

import heapq
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpureg.ops.devices import namespace, to_numpy, to_place_of
from gpureg.ops.portable.scatter import arange, interleave, list_marked, put, sort_order
from gpureg.ops.structures import Level
from gpureg.trees.census import read
from gpureg.trees.levels import stack
from gpureg.typing import Array


class LeafQuota:
    """Tells a level-wise grower which splits growing best-first could still reach.

    Best-first growth reaches a split no sooner than the weakest one on its path, so a split is out
    once a tree has enough others with a stronger weakest link.
    """

    def __init__(self, max_leaves: int, roots: Array) -> None:
        xp = namespace(roots)
        self._n_splits, self._n_trees = max_leaves - 1, roots.shape[0]
        self._inherited = xp.full_like(roots, xp.inf, dtype=xp.float64)
        self._tree, self._link = roots[:0], self._inherited[:0]

    def admit(self, is_split: Array, tree: Array, gain: Array) -> Array:
        """Narrow down a level's splits. The last call before `descend` counts."""
        xp = namespace(tree)
        link = xp.where(is_split, xp.minimum(self._inherited, gain), -xp.inf)
        trees, links = xp.concat([self._tree, tree]), xp.concat([self._link, link])
        order = sort_order(trees, -links)
        trees, links = xp.take(trees, order), xp.take(links, order)
        rank = arange(trees.shape[0], tree) - xp.searchsorted(trees, trees)
        self._ranking = link, trees, links, rank
        # Where a node's tree has, or would have, the last link that the quota allows.
        last = xp.searchsorted(trees, tree) + (min(self._n_splits, trees.shape[0]) - 1)
        # A tree with fewer links admits them all, as its weakest does.
        last = xp.minimum(last, xp.searchsorted(trees, tree, side="right") - 1)
        return is_split & (link >= xp.take(links, last))

    def descend(self, parents: Array) -> None:
        """Move on to the children of the admitted splits."""
        xp, (link, trees, links, rank) = namespace(parents), self._ranking
        self._inherited = xp.take(link, interleave(parents, parents))
        # Keeping too many is harmless, and counting those that matter would be a wait.
        room = min(self._n_trees * self._n_splits, rank.shape[0])
        kept = xp.argsort(xp.astype(rank >= self._n_splits, xp.uint8), stable=True)[:room]
        self._tree, self._link = xp.take(trees, kept), xp.take(links, kept)


def keep_best_first(levels: Sequence[Level], max_leaves: int) -> list[Level]:
    """Keep the splits that taking the largest gain on offer each time would make."""
    nodes, n_trees = stack(levels), levels[0].tree.shape[0]
    # One choice follows from the last, over a few numbers a leaf, so this runs on the host.
    is_split, gain = to_numpy(nodes.is_split), to_numpy(nodes.gain)
    left = n_trees + 2 * (np.cumsum(is_split) - 1)
    kept = np.zeros_like(is_split)
    for root in range(n_trees):
        offers = [(0.0, root)] if is_split[root] else []
        for _ in range(max_leaves - 1):
            if not offers:
                break
            node = heapq.heappop(offers)[1]
            kept[node] = True
            for child in (left[node], left[node] + 1):
                if is_split[child]:
                    heapq.heappush(offers, (-gain[child], child))
    edges = np.cumsum([0] + [level.tree.shape[0] for level in levels]).tolist()
    kept = to_place_of(kept, nodes.tree)
    return _cut(levels, [kept[start:stop] for start, stop in pairwise(edges)])


def keep_worthwhile(levels: Sequence[Level], cost: float) -> list[Level]:
    """Keep the smallest tree that minimises squared error plus `cost` for each leaf."""
    xp = namespace(levels[0].tree)
    kept, profit = [], levels[-1].gain[:0]
    for level in reversed(levels):
        below = xp.sum(xp.reshape(profit, (profit.shape[0] // 2, 2)), axis=1)
        parents = list_marked(level.is_split, below.shape[0])
        profit = xp.maximum(xp.take(level.gain, parents) - cost + below, 0.0)
        profit = put(xp.zeros_like(level.gain), parents, profit)
        kept.append(profit > 0)
    return _cut(levels, kept[::-1])


def _cut(levels: Sequence[Level], kept: list[Array]) -> list[Level]:
    """Turn the splits that are not kept into leaves, and drop all below them."""
    xp = namespace(kept[0])
    alive = [xp.ones_like(kept[0])]
    for level, (keep, below) in zip(levels, pairwise(kept), strict=False):
        stays = xp.take(alive[-1] & keep, list_marked(level.is_split, below.shape[0] // 2))
        alive.append(interleave(stays, stays))
    counts = read([xp.sum(xp.astype(mask, xp.int64)) for mask in alive])
    result = []
    for level, keep, mask, count in zip(levels, kept, alive, counts, strict=True):
        if count:
            survivors, fields = list_marked(mask, count), level._replace(is_split=keep)
            result.append(Level._make(xp.take(field, survivors, axis=0) for field in fields))
    return result
