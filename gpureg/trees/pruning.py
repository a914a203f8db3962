"""Cutting grown trees back: to a number of leaves, or to the splits that are worth their cost."""

import heapq

import numpy as np

from gpureg.ops.devices import namespace, to_numpy, to_place_of
from gpureg.ops.portable.scatter import arange, interleave, max_at, put, sort_order
from gpureg.trees.levels import Level, stack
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
        """Narrow down the next level's splits."""
        xp = namespace(tree)
        link = xp.minimum(self._inherited, gain)
        trees = xp.concat([self._tree, tree[is_split]])
        links = xp.concat([self._link, link[is_split]])
        order = sort_order(trees, -links)
        trees, links = xp.take(trees, order), xp.take(links, order)
        rank = arange(trees.shape[0], tree) - xp.searchsorted(trees, trees)
        self._tree, self._link = trees[rank < self._n_splits], links[rank < self._n_splits]
        is_last = rank == self._n_splits - 1
        bar = max_at(trees[is_last], links[is_last], self._n_trees)
        is_split = is_split & (link >= xp.take(bar, tree))
        self._inherited = interleave(link[is_split], link[is_split])
        return is_split


def keep_best_first(levels: list[Level], max_leaves: int) -> list[Level]:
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
    ends = np.cumsum([level.tree.shape[0] for level in levels])
    return _cut(levels, [to_place_of(part, nodes.tree) for part in np.split(kept, ends[:-1])])


def keep_worthwhile(levels: list[Level], cost: float) -> list[Level]:
    """Keep the smallest tree that minimises squared error plus `cost` for each leaf."""
    xp = namespace(levels[0].tree)
    kept, profit = [], levels[-1].gain[:0]
    for level in reversed(levels):
        below = xp.sum(xp.reshape(profit, (profit.shape[0] // 2, 2)), axis=1)
        profit = xp.maximum(level.gain[level.is_split] - cost + below, 0.0)
        profit = put(xp.zeros_like(level.gain), xp.nonzero(level.is_split)[0], profit)
        kept.append(profit > 0)
    return _cut(levels, kept[::-1])


def _cut(levels: list[Level], kept: list[Array]) -> list[Level]:
    """Turn the splits that are not kept into leaves, and drop all below them."""
    xp = namespace(kept[0])
    result, alive = [], xp.ones_like(kept[0])
    for level, keep in zip(levels, kept, strict=True):
        survivors = xp.nonzero(alive)[0]
        if survivors.shape[0] == 0:
            break
        fields = level._replace(is_split=keep)
        result.append(Level._make(xp.take(field, survivors, axis=0) for field in fields))
        stays = (alive & keep)[level.is_split]
        alive = interleave(stays, stays)
    return result
