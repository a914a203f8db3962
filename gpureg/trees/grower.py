"""The one grower: it splits a batch of trees a level at a time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import avoids_waits, budget
from gpureg.ops.portable.candidates import no_splits, unsplit_score
from gpureg.ops.portable.histograms import Inherited, build_histograms
from gpureg.ops.portable.nodes import branch, measure
from gpureg.ops.portable.partition import partition
from gpureg.ops.portable.rows import terms_of
from gpureg.ops.portable.sampling import draw_features
from gpureg.ops.portable.scatter import arange, list_marked, put
from gpureg.ops.portable.search import (
    narrow,
    search_few_rows,
    search_histograms,
    search_many_rows,
    search_rows,
)
from gpureg.ops.portable.subtrees import finish_subtrees
from gpureg.ops.structures import Features, Level, Nodes, Problem, Search, Splits, Stops
from gpureg.trees.census import SMALL_NODE_ROWS, Census, count_large_children, count_marked, read
from gpureg.trees.levels import level_of
from gpureg.trees.pruning import LeafQuota, keep_best_first, keep_worthwhile
from gpureg.trees.weighting import top_nodes
from gpureg.typing import Array

_Choice = tuple[Splits, Array, Array]  # the best splits, a mask of those made, and a list of them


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
) -> tuple[Sequence[Level], Array]:
    """Grow a tree from each root, on the features in `pool`.

    Returns the levels, and `rows` reordered so that every node's rows are together.
    """
    levels, rows = _Grower(features, problem, growth, pool, rows).grow(roots)
    return prune(levels, growth), rows


def prune(levels: Sequence[Level], growth: Growth) -> Sequence[Level]:
    """Cut grown trees back to `max_leaves`, and to the splits worth `leaf_cost`."""
    if growth.max_leaves is not None:
        levels = keep_best_first(levels, growth.max_leaves)
    if growth.leaf_cost > 0:
        levels = keep_worthwhile(levels, growth.leaf_cost)
    return levels


class _Grower:
    def __init__(
        self, features: Features, problem: Problem, growth: Growth, pool: Array, rows: Array
    ) -> None:
        self.features, self.problem, self.growth = features, problem, growth
        self.pool, self.rows, self.xp = pool, rows, namespace(rows)
        self.terms = terms_of(rows, problem)
        self.draws = growth.n_drawn < pool.shape[0]
        self.attempts = (False, True) if self.draws else (False,)  # values of `any_feature`
        self.histogram_bytes = budget(rows).histogram_bytes
        # The histograms of a whole level, kept where the next level can subtract from them.
        self.histograms: Array | None = None
        self.inherited: Inherited | None = None
        self.quota: LeafQuota | None = None
        self.large: Census | None = None  # of the next level to search, if waits are avoided

    def grow(self, roots: Nodes) -> tuple[Sequence[Level], Array]:
        xp, problem, growth = self.xp, self.problem, self.growth
        nodes, faint = measure(self.rows, roots, problem)
        # Boosting keeps the root's scale, and so can subtract, unless outliers would blur most
        # rows. Other trees measure every node, which makes their leaves exact means.
        rescale = not problem.newton or bool(xp.any(2 * faint > nodes.tally))
        if growth.max_leaves is not None:
            self.quota = LeafQuota(growth.max_leaves, nodes.tree)
        max_depth = min(growth.max_depth or math.inf, (growth.max_leaves or math.inf) - 1)
        choose = self._choose_looking_ahead if avoids_waits(self.rows) else self._choose
        levels: list[Level] = []
        while True:
            if self.quota is None and len(levels) < max_depth:
                stops = self._stops(min(max_depth - len(levels), 2**31), rescale)
                rest = finish_subtrees(self.rows, nodes, self.features, self.pool, problem, stops)
                if rest is not None:
                    return [*levels, *rest] if levels else rest, self.rows
            splits = no_splits(self.rows, nodes.start.shape[0], problem)
            if len(levels) >= max_depth:
                return [*levels, level_of(splits.feature >= 0, nodes, splits)], self.rows
            is_open = nodes.varies & (nodes.stop - nodes.start >= growth.min_rows_to_split)
            splits, is_split, parents = choose(nodes, is_open, splits)
            levels.append(level_of(is_split, nodes, splits))
            if parents.shape[0] == 0:
                return levels, self.rows
            if self.quota is not None:
                self.quota.descend(parents)
            middle = self._partition(parents, nodes, splits)
            nodes = branch(parents, middle, nodes, splits, self.terms)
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

    def _stops(self, levels_left: float, rescale: bool) -> Stops:
        growth = self.growth
        return Stops(
            int(levels_left),
            growth.min_rows_to_split,
            float(growth.min_gain),
            growth.n_drawn,
            growth.random_cuts,
            0 if growth.bins_only else SMALL_NODE_ROWS,
            rescale,
        )

    def _is_split(self, nodes: Nodes, is_open: Array, splits: Splits) -> Array:
        is_split = is_open & (splits.feature >= 0) & (splits.gain >= self.growth.min_gain)
        if self.quota is None:
            return is_split
        return self.quota.admit(is_split, nodes.tree, splits.gain)

    def _choose(self, nodes: Nodes, is_open: Array, splits: Splits) -> _Choice:
        """Try the drawn features and, where none of them can split, a random one that can."""
        xp, problem, has_bins = self.xp, self.problem, self.features.bins is not None
        is_pending = is_open
        for any_feature in self.attempts:
            if any_feature:
                if problem.limits.has_categories:
                    splits = _withdraw(splits, _is_chance_set(nodes, splits, problem))
                is_pending = is_open & (splits.feature < 0)
                if not xp.any(is_pending):
                    break
            if has_bins:
                search = self._plan(nodes, self._binned(nodes, is_pending), any_feature)
                splits = self._search_histograms(nodes, search, splits)
            if not self.growth.bins_only:
                # This also parts the rows of a large node that share all their bins.
                which = xp.nonzero(is_pending & (splits.feature < 0) if has_bins else is_pending)[0]
                if which.shape[0]:
                    search = self._plan(nodes, which, any_feature)
                    splits = search_rows(self.features.X, self.rows, nodes, search, problem, splits)
        is_split = self._is_split(nodes, is_open, splits)
        return splits, is_split, xp.nonzero(is_split)[0]

    def _choose_looking_ahead(self, nodes: Nodes, is_open: Array, splits: Splits) -> _Choice:
        """Find what `_choose` finds, with one wait for each search of the large nodes.

        They are listed by their known number, closed ones too, and small nodes are masked. Large
        nodes are searched again only if the wait reveals one that is still without a split.
        """
        xp, problem, X, size = self.xp, self.problem, self.features.X, is_open.shape[0]
        bins_only = self.growth.bins_only
        drawn = self._plan(nodes, arange(size, X), any_feature=False)
        if bins_only:
            is_large, listed = is_open, Census(size, None)
        else:
            is_large = nodes.tally > SMALL_NODE_ROWS
            listed = self.large or Census(*read([*count_marked(is_large, nodes)]))
        has_small, is_pending, is_chance = listed.n_nodes < size, is_large, False
        kinds = [True] * (self.features.bins is not None) + [False] * (not bins_only)
        searches = list(itertools.product(self.attempts, kinds))

        def search_small(search: Search, splits: Splits) -> Splits:
            which = xp.where(is_open & ~is_large & (splits.feature < 0), search.which, -1)
            search = search._replace(which=which)
            return search_few_rows(X, self.rows, nodes, search, problem, splits)

        for number, (any_feature, by_bins) in enumerate(searches):
            if listed.n_nodes:
                search = self._plan(nodes, drawn.which, any_feature) if any_feature else drawn
                if listed.n_nodes < size:
                    search = narrow(search, list_marked(is_pending, listed.n_nodes))
                if by_bins:
                    splits = self._search_histograms(nodes, search, splits)
                else:
                    n_rows = listed.n_rows
                    splits = search_many_rows(X, self.rows, nodes, search, problem, splits, n_rows)
            if has_small and number == 0:
                splits = search_small(drawn, splits)
            if self.draws and problem.limits.has_categories and not any_feature:
                # Only the first search sees small nodes, and a withdrawal outlasts the second.
                found = _is_chance_set(nodes, splits, problem)
                is_chance = found if number == 0 else is_pending & (found | is_chance)
                splits = _withdraw(splits, is_chance)
            if has_small and number == 0 and self.draws:
                splits = search_small(self._plan(nodes, drawn.which, any_feature=True), splits)

            is_split = self._is_split(nodes, is_open, splits)
            counts = [xp.count_nonzero(is_split)]
            if not bins_only:
                counts += count_large_children(is_split, nodes, splits, problem.packing)
            can_retry = number + 1 < len(searches)
            if can_retry:
                is_pending = is_open & is_large & (splits.feature < 0)
                counts += count_marked(is_pending, nodes)
            counts = read(counts)
            if not can_retry or not (listed := Census(*counts[-2:])).n_nodes:
                break
        self.large = None if bins_only else Census(*counts[1:3])
        return splits, is_split, list_marked(is_split, counts[0])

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
            splits = search_histograms(histograms, bins, nodes, search, self.terms, splits)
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


def _is_chance_set(nodes: Nodes, splits: Splits, problem: Problem) -> Array:
    """Mark each set of categories that gains less than chance would.

    It won only for want of a rival among the drawn features, and would use up the node's rows.
    """
    xp = namespace(splits.feature)
    by_set = xp.take(problem.traits.categorical, xp.maximum(splits.feature, 0))
    by_set = by_set & (splits.feature >= 0)
    suspects = arange(by_set.shape[0], by_set) if avoids_waits(by_set) else xp.nonzero(by_set)[0]
    some = Nodes._make(xp.take(field, suspects, axis=0) for field in nodes)
    unsplit = unsplit_score(xp.take(splits.total, suspects, axis=0), some, problem)
    is_chance = rules.is_chance(xp.take(splits.merit, suspects), unsplit)
    return put(by_set, suspects, is_chance & xp.take(by_set, suspects))


def _withdraw(splits: Splits, is_withdrawn: Array) -> Splits:
    return splits._replace(feature=namespace(is_withdrawn).where(is_withdrawn, -1, splits.feature))
