"""The one grower: it splits a batch of trees a level at a time."""

import math
from dataclasses import dataclass

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import avoids_waits, budget
from gpureg.ops.portable.candidates import no_splits, unsplit_score
from gpureg.ops.portable.histograms import Inherited, build_histograms
from gpureg.ops.portable.nodes import branch, measure
from gpureg.ops.portable.partition import partition
from gpureg.ops.portable.sampling import draw_features
from gpureg.ops.portable.scatter import arange, list_marked, put
from gpureg.ops.portable.search import (
    narrow,
    search_few_rows,
    search_histograms,
    search_many_rows,
    search_rows,
)
from gpureg.ops.structures import Nodes, Problem, Search, Splits
from gpureg.trees.census import SMALL_NODE_ROWS, Census, count_children, count_roots
from gpureg.trees.features import Features
from gpureg.trees.levels import Level, level_of
from gpureg.trees.pruning import LeafQuota, keep_best_first, keep_worthwhile
from gpureg.trees.weighting import top_nodes
from gpureg.typing import Array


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
        self.draws = growth.n_drawn < pool.shape[0]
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
        # Bins alone need no census, and a quota reads each level's splits in any case.
        looks_ahead = avoids_waits(self.rows) and not growth.bins_only and quota is None
        census = count_roots(nodes.tally) if looks_ahead else None
        levels: list[Level] = []
        while True:
            splits = no_splits(self.rows, nodes.start.shape[0], problem)
            is_open = nodes.varies & (nodes.stop - nodes.start >= growth.min_rows_to_split)
            if len(levels) < max_depth and census is not None:
                splits, parents, census = self._search_with_one_wait(nodes, is_open, splits, census)
                is_split = self._is_split(is_open, splits)
            else:
                if len(levels) < max_depth:
                    splits = self._search(nodes, is_open, splits)
                is_split = self._is_split(is_open, splits)
                if quota is not None:
                    is_split = quota.admit(is_split, nodes.tree, splits.gain)
                parents = xp.nonzero(is_split)[0]
            levels.append(level_of(is_split, nodes, splits))
            if parents.shape[0] == 0:
                return levels, self.rows
            nodes = branch(parents, self._partition(parents, nodes, splits), nodes, splits, problem)
            self.inherited = None
            if rescale:
                nodes = measure(self.rows, nodes, problem)[0]
                continue
            if problem.limits.has_categories and len(levels) < max_depth:
                # What a set gains by chance depends on the node's own spread, not on the root's.
                apart = top_nodes(nodes.start, nodes.stop, nodes.key, nodes.value.shape[1])
                measured = measure(self.rows, apart, problem)[0]
                nodes = nodes._replace(noise=measured.noise, lead=measured.lead)
            if self.histograms is not None:
                self.inherited = Inherited(self.histograms, parents)

    def _is_split(self, is_open: Array, splits: Splits) -> Array:
        return is_open & (splits.feature >= 0) & (splits.gain >= self.growth.min_gain)

    def _search(self, nodes: Nodes, is_open: Array, splits: Splits) -> Splits:
        """Try the drawn features and, where none of them can split, a random one that can."""
        growth, has_bins = self.growth, self.features.bins is not None
        attempts = (False, True) if self.draws else (False,)
        for any_feature in attempts:
            if any_feature:
                if self.problem.limits.has_categories:
                    splits = _drop_chance_sets(nodes, is_open, splits, self.problem)
                is_open = is_open & (splits.feature < 0)
                if not self.xp.any(is_open):
                    break
            if has_bins:
                search = self._plan(nodes, self._binned(nodes, is_open), any_feature)
                splits = self._search_histograms(nodes, search, splits)
            if not growth.bins_only:
                # This also parts the rows of a large node that share all their bins.
                which = self.xp.nonzero(is_open & (splits.feature < 0) if has_bins else is_open)[0]
                if which.shape[0]:
                    search = self._plan(nodes, which, any_feature)
                    X, problem = self.features.X, self.problem
                    splits = search_rows(X, self.rows, nodes, search, problem, splits)
        return splits

    def _search_with_one_wait(
        self, nodes: Nodes, is_open: Array, splits: Splits, census: Census
    ) -> tuple[Splits, Array, Census]:
        """Find what `_search` finds, and also return the parents and their children's census.

        Large nodes are listed by their known number, closed ones too, and small ones are masked.
        Only a large node that its first search cannot split costs further waits.
        """
        xp, problem, X = self.xp, self.problem, self.features.X
        size, is_large = is_open.shape[0], nodes.tally > SMALL_NODE_ROWS
        every = self._plan(nodes, arange(size, X), any_feature=False)

        def search_small(search: Search, splits: Splits) -> Splits:
            which = xp.where(is_open & ~is_large & (splits.feature < 0), search.which, -1)
            return search_few_rows(
                X, self.rows, nodes, search._replace(which=which), problem, splits
            )

        if census.n_large:
            large = narrow(every, list_marked(is_large, census.n_large))
            if self.features.bins is not None:
                splits = self._search_histograms(nodes, large, splits)
            elif problem.copies.shape[0] and problem.packing.tally_copies:
                # The census has counted copies, not rows.
                splits = search_rows(X, self.rows, nodes, large, problem, splits)
            else:
                n_rows = census.large_tally
                splits = search_many_rows(X, self.rows, nodes, large, problem, splits, n_rows)
        if census.n_large < size:
            splits = search_small(every, splits)
        if self.draws and problem.limits.has_categories:
            splits = _drop_chance_sets(nodes, is_open, splits, problem)
        if self.draws and census.n_large < size:
            splits = search_small(self._plan(nodes, every.which, any_feature=True), splits)

        can_retry = self.draws or self.features.bins is not None
        is_pending = is_open & is_large & (splits.feature < 0) & can_retry
        while True:
            is_split = self._is_split(is_open, splits)
            if counted := count_children(is_split, is_pending, splits, problem.packing):
                return splits, *counted
            splits, is_pending = self._search(nodes, is_pending, splits), xp.zeros_like(is_pending)

    def _binned(self, nodes: Nodes, is_open: Array) -> Array:
        """List the nodes whose histograms are searched."""
        if not self.growth.bins_only:
            return self.xp.nonzero(is_open & (nodes.tally > SMALL_NODE_ROWS))[0]
        if self._keeps_histograms(is_open.shape[0]):
            return arange(is_open.shape[0], is_open)
        return self.xp.nonzero(is_open)[0]

    def _keeps_histograms(self, n_nodes: int) -> bool:
        """Tell whether a level is searched whole, so that the next can subtract from it."""
        fits = n_nodes <= self._histograms_at_once(self.pool.shape[0])
        return self.growth.bins_only and not self.draws and fits

    def _histograms_at_once(self, width: int) -> int:
        assert self.features.bins is not None
        cells = self.problem.packing.n_words * width * self.features.bins.high.shape[1]
        return max(1, self.histogram_bytes // (8 * cells))

    def _search_histograms(self, nodes: Nodes, whole: Search, splits: Splits) -> Splits:
        problem, (_, _, bins, codes) = self.problem, self.features
        assert bins is not None
        assert codes is not None
        (size,), n_codes = whole.which.shape, bins.high.shape[1]
        step = self._histograms_at_once(whole.features.shape[1])
        whole_level = self._keeps_histograms(nodes.tally.shape[0])
        self.histograms = None
        for first in range(0, size, step):
            search = whole
            if size > step:
                search = narrow(whole, arange(min(step, size - first), self.rows) + first)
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
        if self.draws and not any_feature and which.shape[0]:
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


def _drop_chance_sets(nodes: Nodes, among: Array, splits: Splits, problem: Problem) -> Splits:
    """Withdraw each set of categories that gains less than chance would.

    It won only for want of a rival among the drawn features, and would use up the node's rows.
    """
    xp = namespace(splits.feature)
    by_set = xp.take(problem.traits.categorical, xp.maximum(splits.feature, 0))
    by_set = by_set & among & (splits.feature >= 0)
    suspects = arange(by_set.shape[0], by_set) if avoids_waits(by_set) else xp.nonzero(by_set)[0]
    some = Nodes._make(xp.take(field, suspects, axis=0) for field in nodes)
    unsplit = unsplit_score(xp.take(splits.total, suspects, axis=0), some, problem)
    is_chance = xp.take(splits.merit, suspects) < unsplit - xp.abs(unsplit) * 2.0**-40
    kept = xp.where(is_chance & xp.take(by_set, suspects), -1, xp.take(splits.feature, suspects))
    return splits._replace(feature=put(splits.feature, suspects, kept))
