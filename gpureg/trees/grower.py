"""The one grower: it splits a batch of trees a level at a time."""

import math
from dataclasses import dataclass

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.candidates import no_splits, unsplit_score
from gpureg.ops.portable.histograms import Inherited, build_histograms
from gpureg.ops.portable.nodes import branch, measure
from gpureg.ops.portable.partition import partition
from gpureg.ops.portable.sampling import draw_features
from gpureg.ops.portable.scatter import arange, put
from gpureg.ops.portable.search import search_histograms, search_rows
from gpureg.ops.structures import Nodes, Problem, Search, Splits
from gpureg.trees.features import Features
from gpureg.trees.levels import Level, level_of
from gpureg.trees.pruning import LeafQuota, keep_best_first, keep_worthwhile
from gpureg.typing import Array

SMALL_NODE_ROWS = 128
"""Up to here a node is searched exactly: sorting its rows costs less than scanning every bin."""


@dataclass(frozen=True)
class Growth:
    """How far trees grow, and where they look for splits."""

    max_depth: int | None
    min_rows_to_split: int
    max_leaves: int | None
    min_gain: float
    leaf_cost: float
    n_drawn: int  # features that a node draws
    random_cuts: bool = False
    bins_only: bool = False  # never search raw values, even in small nodes


def grow(
    features: Features, problem: Problem, growth: Growth, pool: Array, rows: Array, roots: Nodes
) -> tuple[list[Level], Array]:
    """Grow a tree from each root, on the features in `pool`.

    Returns the levels, and `rows` reordered so that every node's rows are together.
    """
    levels, rows = _Grower(features, problem, growth, pool, rows).grow(roots)
    if growth.max_leaves is not None:
        levels = keep_best_first(levels, growth.max_leaves)
    if growth.leaf_cost > 0:
        levels = keep_worthwhile(levels, growth.leaf_cost)
    return levels, rows


class _Grower:
    def __init__(
        self, features: Features, problem: Problem, growth: Growth, pool: Array, rows: Array
    ) -> None:
        self.features, self.problem, self.growth = features, problem, growth
        self.pool, self.rows, self.xp = pool, rows, namespace(rows)
        self.histogram_bytes = budget(rows).histogram_bytes
        # The histograms of a whole level, kept where the next level can subtract from them.
        self.histograms: Array | None = None
        self.inherited: Inherited | None = None

    def grow(self, roots: Nodes) -> tuple[list[Level], Array]:
        xp, problem, growth = self.xp, self.problem, self.growth
        nodes, faint = measure(self.rows, roots, problem)
        # Boosting keeps the root's scale, and so can subtract, unless outliers would blur most
        # rows. Other trees measure every node, which makes their leaves exact means.
        rescale = not problem.newton or bool(xp.any(2 * faint > nodes.tally))
        quota = None if growth.max_leaves is None else LeafQuota(growth.max_leaves, nodes.tree)
        max_depth = min(growth.max_depth or math.inf, (growth.max_leaves or math.inf) - 1)
        levels: list[Level] = []
        while True:
            splits = no_splits(self.rows, nodes.start.shape[0], problem)
            is_open = nodes.varies & (nodes.stop - nodes.start >= growth.min_rows_to_split)
            if len(levels) < max_depth:
                splits = self._search(nodes, is_open, splits)
            is_split = is_open & (splits.feature >= 0) & (splits.gain >= growth.min_gain)
            if quota is not None:
                is_split = quota.admit(is_split, nodes.tree, splits.gain)
            levels.append(level_of(is_split, nodes, splits))
            parents = xp.nonzero(is_split)[0]
            if parents.shape[0] == 0:
                return levels, self.rows
            nodes = branch(parents, self._partition(parents, nodes, splits), nodes, splits, problem)
            self.inherited = None
            if rescale:
                nodes = measure(self.rows, nodes, problem)[0]
            elif self.histograms is not None:
                self.inherited = Inherited(self.histograms, parents)

    def _search(self, nodes: Nodes, is_open: Array, splits: Splits) -> Splits:
        """Try the drawn features and, where none of them can split, a random one that can."""
        growth, has_bins = self.growth, self.features.bins is not None
        attempts = (False, True) if growth.n_drawn < self.pool.shape[0] else (False,)
        for any_feature in attempts:
            if any_feature:
                if self.problem.limits.has_categories:
                    splits = _drop_chance_sets(nodes, splits, self.problem)
                is_open = is_open & (splits.feature < 0)
                if not self.xp.any(is_open):
                    break
            if has_bins:
                wanted = is_open if growth.bins_only else is_open & (nodes.tally > SMALL_NODE_ROWS)
                splits = self._search_histograms(nodes, wanted, any_feature, splits)
            if not growth.bins_only:
                # This also parts the rows of a large node that share all their bins.
                which = self.xp.nonzero(is_open & (splits.feature < 0) if has_bins else is_open)[0]
                if which.shape[0]:
                    search = self._plan(nodes, which, any_feature)
                    X, problem = self.features.X, self.problem
                    splits = search_rows(X, self.rows, nodes, search, problem, splits)
        return splits

    def _search_histograms(
        self, nodes: Nodes, wanted: Array, any_feature: bool, splits: Splits
    ) -> Splits:
        xp, problem, (_, _, bins, codes) = self.xp, self.problem, self.features
        assert bins is not None
        assert codes is not None
        size, n_codes = wanted.shape[0], bins.high.shape[1]
        width = self.pool.shape[0] if any_feature else self.growth.n_drawn
        step = max(1, self.histogram_bytes // (8 * problem.packing.n_words * width * n_codes))
        whole_level = self.growth.bins_only and self.growth.n_drawn == self.pool.shape[0]
        whole_level = whole_level and size <= step
        which = arange(size, wanted) if whole_level else xp.nonzero(wanted)[0]
        self.histograms = None
        for first in range(0, which.shape[0], step):
            search = self._plan(
                nodes, which[first : min(first + step, which.shape[0])], any_feature
            )
            inherited = self.inherited if whole_level else None
            histograms = build_histograms(
                codes.by_row, self.rows, nodes, search, problem, n_codes, inherited
            )
            splits = search_histograms(histograms, bins, nodes, search, problem, splits)
            if whole_level:
                self.histograms = histograms
        return splits

    def _plan(self, nodes: Nodes, which: Array, any_feature: bool) -> Search:
        features = self.pool[None, :]
        if not any_feature and self.growth.n_drawn < self.pool.shape[0]:
            features = draw_features(self.xp.take(nodes.key, which), self.pool, self.growth.n_drawn)
        return Search(which, features, self.growth.random_cuts, any_feature)

    def _partition(self, parents: Array, nodes: Nodes, splits: Splits) -> Array:
        X, traits, bins, codes = self.features
        columns, missing_code = X.T, -1
        if self.growth.bins_only and bins is not None and codes is not None:
            columns, missing_code = codes.by_column, bins.high.shape[1] - 1
        self.rows, middle = partition(
            columns, missing_code, self.rows, parents, nodes, splits, traits
        )
        return middle


def _drop_chance_sets(nodes: Nodes, splits: Splits, problem: Problem) -> Splits:
    """Withdraw each set of categories that gains less than chance would.

    It won only for want of a rival among the drawn features, and would use up the node's rows.
    """
    xp = namespace(splits.feature)
    by_set = xp.take(problem.traits.categorical, xp.maximum(splits.feature, 0))
    suspects = xp.nonzero(by_set & (splits.feature >= 0))[0]
    some = Nodes._make(xp.take(field, suspects, axis=0) for field in nodes)
    unsplit = unsplit_score(xp.take(splits.total, suspects, axis=0), some, problem)
    dropped = suspects[xp.take(splits.merit, suspects) < unsplit - xp.abs(unsplit) * 2.0**-40]
    nothing = xp.full_like(dropped, -1, dtype=xp.int32)
    return splits._replace(feature=put(splits.feature, dropped, nothing))
