"""What the single tree and the forests share: trees whose leaves are means."""

from dataclasses import replace
from typing import Any

from gpureg.estimators.tree_model import Table, TreeModel
from gpureg.inputs import parameters
from gpureg.ops.devices import Resident
from gpureg.progress import bar_of
from gpureg.trees.bagging import Bag, Grown, grow_trees
from gpureg.trees.features import prepare_features
from gpureg.trees.pooling import apply_pools, find_pools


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
        keep_leaves: bool = False,
    ) -> Grown:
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
        pools = self._pools.beside(table.X)
        X = apply_pools(table.X, pools)
        with bar_of(self, "trees", len(numbers)) as bar:
            features = prepare_features(X, weighting, schema, pools, max_bins, bins_only=False)
            return grow_trees(
                features, table.y, bag, limits, growth, numbers, bar, keep_leaves=keep_leaves
            )
