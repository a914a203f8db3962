"""What the single tree and the forests share: trees whose leaves are means."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpureg.estimators.base import distributed
from gpureg.estimators.tree_model import TreeModel
from gpureg.inputs import parameters
from gpureg.inputs.rows import Table
from gpureg.ops.devices import Resident, is_spread, namespace
from gpureg.ops.structures import Features, Limits, Trees
from gpureg.progress import SILENT, Bar, bar_of
from gpureg.trees.bagging import Bag, grow_trees
from gpureg.trees.features import Schema, prepare_features
from gpureg.trees.grower import Growth
from gpureg.trees.levels import join
from gpureg.trees.pooling import Pool, apply_pools, find_pools
from gpureg.trees.quantiles import Residents
from gpureg.trees.weighting import Weighting, weigh
from gpureg.typing import Array


class Crop(NamedTuple):
    """New trees, and where the training rows fall in them if that is kept."""

    trees: Trees
    residents: Residents | None


class MeanTrees(TreeModel):
    """The base of the estimators that minimise variance."""

    min_weight_fraction_leaf: float
    ccp_alpha: float

    def _grow(
        self,
        table: Table,
        bag: Bag,
        numbers: range,
        max_bins: Any,
        *,
        random_cuts: bool,
        keep_targets: bool = False,
    ) -> Crop:
        """Grow the trees with these numbers."""
        weighting, schema, (n_rows, n_features) = bag.weighting, self._schema(), table.X.shape
        total = weighting.total if bag.n_draws is None else float(bag.n_draws)
        share = parameters.real(
            "min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5, "[]"
        )
        limits = self._limits(n_rows, schema)._replace(min_weight=share * total)
        if bag.n_draws is not None:
            # Copies of a row repeat its noise, and so gain more from it by chance.
            repeats = 1 + bag.n_draws / n_rows if limits.min_tally == 1 else 1
            limits = limits._replace(category_penalty=limits.category_penalty * repeats)
        cost = parameters.real("ccp_alpha", self.ccp_alpha, 0) * total * self.n_outputs_
        growth = self._growth(n_rows, total, n_features, limits)
        growth = replace(growth, leaf_cost=cost, random_cuts=random_cuts)

        if numbers.start == 0:
            self._pools = Resident(find_pools(table.X, table.y, weighting, schema.levels))
        draws = bag.seed, bag.n_draws
        plan = _Plan(schema, self._pools, max_bins, limits, growth, *draws, keep_targets)
        with bar_of(self, "trees", len(numbers)) as bar:
            if not is_spread(table.X):
                return plan.grow(table, numbers, weighting, bar)
            if distributed().fits_one_worker(table):
                crops = distributed().grow_by_trees(plan.grow, table, numbers)
                bar.advance(len(numbers))
                return _joined(crops)
            if max_bins is None and not random_cuts:
                raise ValueError(
                    f"The {n_rows:,} rows do not fit one Dask worker, where max_bins=None would "
                    "search every distinct value. Set max_bins, to 255 say."
                )
            features = plan.features(table.X, weighting)
            grow = distributed().grow_by_levels
            return Crop(join(grow(features, table.y, bag, limits, growth, numbers, bar)), None)


class _Plan(NamedTuple):
    """All that growing trees takes but the rows, so that a worker can do it as well."""

    schema: Schema
    pools: Resident[tuple[Pool, ...]]
    max_bins: int | None
    limits: Limits
    growth: Growth
    seed: int
    n_draws: int | None
    keep_targets: bool

    def features(self, X: Array, weighting: Weighting) -> Features:
        pools = self.pools.beside(X)
        X = apply_pools(X, pools)
        return prepare_features(X, weighting, self.schema, pools, self.max_bins, bins_only=False)

    def grow(
        self, table: Table, numbers: range, weighting: Weighting | None = None, bar: Bar = SILENT
    ) -> Crop:
        weighting = weighting or weigh(table.weights, table.X)
        features, bag = self.features(table.X, weighting), Bag(weighting, self.seed, self.n_draws)
        given = features, table.y, bag, self.limits, self.growth, numbers, bar
        trees, leaves = grow_trees(*given, keep_leaves=self.keep_targets)
        if leaves is None:
            return Crop(trees, None)
        targets = namespace(table.y).asarray(table.y, copy=True)
        return Crop(trees, Residents(targets, weighting.integers, leaves))


def _joined(crops: list[Crop]) -> Crop:
    trees = join([crop.trees for crop in crops])
    found = [crop.residents for crop in crops if crop.residents is not None]
    if not found:
        return Crop(trees, None)
    return Crop(trees, found[0]._replace(leaves=np.concatenate([each.leaves for each in found])))
