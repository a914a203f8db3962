"""What the random forest and extra trees share."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from gpureg.estimators.base import distributed, fitting, predicting
from gpureg.estimators.mean_trees import MeanTrees
from gpureg.estimators.tree_model import check_max_bins
from gpureg.inputs import parameters
from gpureg.inputs.containers import is_dask
from gpureg.inputs.rows import Table
from gpureg.metrics import mean_squared_error, r2_score
from gpureg.ops.devices import (
    Resident,
    is_device_array,
    is_spread,
    map_arrays,
    namespace,
    to_numpy,
    to_place_of,
)
from gpureg.ops.portable.scatter import put
from gpureg.ops.portable.walk import find_leaves
from gpureg.ops.primitives import to_int
from gpureg.trees.bagging import Bag, average
from gpureg.trees.levels import count_trees, join
from gpureg.trees.out_of_bag import out_of_bag_means, permutation_losses
from gpureg.trees.pooling import apply_pools, apply_pools_held_out
from gpureg.trees.quantiles import (
    Residents,
    build_ladders,
    predict_quantiles,
    take_census,
)
from gpureg.trees.weighting import Weighting, weigh
from gpureg.typing import Array

# Far beyond this every tree has every row, and the draws take longer than the trees.
_MOST_DRAWS_PER_ROW = 100
_OUT_OF_BAG_RESULTS = ("oob_prediction_", "oob_score_", "oob_mse_", "oob_importances_")


class Forest(MeanTrees):
    """The base of the estimators that average many trees."""

    n_estimators: int
    max_bins: int | None
    bootstrap: bool
    max_samples: float | None
    oob_score: bool | Callable[[Any, Any], float]
    oob_importance: bool
    keep_targets: bool
    warm_start: bool

    _random_cuts: bool
    _draws: tuple[int | None, ...]  # one a tree
    _row_counts: frozenset[int]  # of the fits that grew the trees
    _residents: Resident[tuple[Residents, ...]]
    _range: Resident[tuple[Array, Array]]

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. y has shape (n_samples,) or (n_samples, n_targets)."""
        n_trees = parameters.integer("n_estimators", self.n_estimators, 1)
        max_bins = None if self._random_cuts else check_max_bins(self.max_bins)
        keep_targets = parameters.flag("keep_targets", self.keep_targets)
        first = self._trees_to_keep(self.warm_start, n_trees)
        whole = self._read_table(X, y, sample_weight, reset=first == 0)
        is_judged = self.oob_score or self.oob_importance
        if is_judged and is_spread(whole.X) and not distributed().fits_one_worker(whole):
            raise ValueError(
                f"oob_score and oob_importance need the {whole.X.shape[0]:,} rows on one Dask "
                "worker, where they do not fit. Turn them off, and score on rows held out."
            )
        table = whole.weighted()
        weighting = weigh(table.weights, table.X)
        if first == 0:
            self._seed, self._draws, self._residents = self._draw_seed(), (), Resident(())
            self._row_counts = frozenset()
        self._row_counts |= {weighting.n_rows}
        bag = Bag(weighting, self._seed, self._n_draws(weighting))

        if first < n_trees:
            numbers = range(first, n_trees)
            X, options = table.X, {"random_cuts": self._random_cuts, "keep_targets": keep_targets}
            trees, residents = self._grow(table, bag, numbers, max_bins, **options)
            fits = () if residents is None else (*self._residents.beside(X), residents)
            self._residents = Resident(fits)
            self._trees = Resident(join([self._trees.beside(X), trees]) if first else trees)
            self._draws += (bag.n_draws,) * len(numbers)
            xp, value = namespace(X), self._trees.arrays.value
            self._range = Resident((xp.min(value, axis=0)[:, None], xp.max(value, axis=0)[:, None]))
        for name in _OUT_OF_BAG_RESULTS:
            self.__dict__.pop(name, None)
        if is_judged:
            self._judge_out_of_bag(whole, weighting.n_rows)
        return self

    @predicting
    def predict(self, X: Any) -> Array:
        """Return the mean of the trees' predictions."""
        if is_dask(X):
            return self._by_block(X, type(self).predict, -1)
        X, trees = self._read(X)
        return self._as_targets(average(X, trees, *self._range.beside(X)))

    @predicting
    def predict_trees(self, X: Any) -> Array:
        """Return each tree's predictions: (n_trees, n_samples), then any axis of targets."""
        if is_dask(X):
            return self._by_block(X, Forest.predict_trees, count_trees(self._trees.arrays), -1)
        X, trees = self._read(X)
        xp, leaves = namespace(X), find_leaves(X, trees, 0, count_trees(trees))
        nodes = xp.reshape(trees.offsets[:-1, None] + to_int(leaves), (-1,))
        values = xp.take(trees.value, nodes, axis=0).T
        return self._as_targets(xp.reshape(values, (-1, *leaves.shape)))

    @predicting
    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Return quantiles of the target given X, from the training rows that share its leaves.

        The shape is (n_samples, n_quantiles), then any axis of targets. A single number gives no
        axis of quantiles.
        """
        given = np.asarray(to_numpy(quantiles) if is_device_array(quantiles) else quantiles)
        if given.ndim > 1 or given.size == 0:
            raise ValueError(
                f"quantiles must be a number or a flat list of them, got {quantiles!r}."
            )
        levels = [parameters.real("quantiles", q, 0, 1, "[]") for q in given.reshape(-1).tolist()]
        if sum(fit.leaves.shape[0] for fit in self._residents.arrays) < len(self._draws):
            raise ValueError(
                "predict_quantiles needs every tree fitted with keep_targets=True and, on Dask, "
                "on rows that fit one worker."
            )
        if is_dask(X):
            method = partial(Forest.predict_quantiles, quantiles=given)
            return self._by_block(X, method, -1, *given.shape)
        X, trees = self._read(X)
        fits = self._residents.beside(X)
        census = self._residents.derive("census", X, lambda: take_census(trees, fits))
        ladders = partial(self._residents.derive, "ladders", X, lambda: build_ladders(census))
        values = predict_quantiles(X, trees, census, to_place_of(np.array(levels), X), ladders)
        return self._as_targets(values if given.ndim else values[..., 0])

    def _n_draws(self, weighting: Weighting) -> int | None:
        """Return how many rows a tree draws, or None without a bootstrap."""
        wanted = {
            "oob_score": callable(self.oob_score) or parameters.flag("oob_score", self.oob_score),
            "oob_importance": parameters.flag("oob_importance", self.oob_importance),
            "max_samples": self.max_samples is not None,
        }
        if not parameters.flag("bootstrap", self.bootstrap):
            for name, is_set in wanted.items():
                if is_set:
                    raise ValueError(f"{name} needs bootstrap=True.")
            return None
        if self.max_samples is None:
            return weighting.n_rows
        if parameters.is_integer(self.max_samples):
            return parameters.integer("max_samples", self.max_samples, 1, 2**31 - 1)
        share = parameters.real("max_samples", self.max_samples, 0, ends="()")
        draws = share * weighting.tally
        if draws > min(_MOST_DRAWS_PER_ROW * weighting.n_rows, 2**31 - 1):
            raise ValueError(
                f"max_samples={share:g} of a total weight of {weighting.tally} is {draws:.3g} "
                f"draws from {weighting.n_rows} rows. Give max_samples as a number of rows."
            )
        return max(1, int(draws))

    def _judge_out_of_bag(self, whole: Table, n_rows: int) -> None:
        if None in self._draws:
            raise ValueError("Out-of-bag results need every tree fitted with bootstrap=True.")
        if self._row_counts != {n_rows}:
            raise ValueError("Out-of-bag results need the same rows in every warm_start fit.")
        if is_spread(whole.X):
            results, unjudged = distributed().on_one_worker(Forest._out_of_bag, self, whole)
            results = {name: map_arrays(to_numpy, value) for name, value in results.items()}
        else:
            results, unjudged = self._out_of_bag(whole)
        if unjudged:
            warnings.warn(
                f"Every tree drew {unjudged} of the rows. Their oob_prediction_ is NaN, and the "
                "scores leave them out. More trees would help.",
                stacklevel=4,
            )
        self.__dict__.update(results)

    def _out_of_bag(self, whole: Table) -> tuple[dict[str, Any], int]:
        """Return the attributes that are asked for, and how many rows every tree drew."""
        xp, weighted = namespace(whole.X), whole.weighted_rows()
        table, results = whole.take(weighted), {}
        pools, trees = self._pools.beside(table.X), self._trees.beside(table.X)
        weighting = weigh(table.weights, table.X)
        X = apply_pools_held_out(table.X, table.y, weighting, pools)
        bags = [Bag(weighting, self._seed, n) for n in self._draws]
        if self.oob_importance:
            results["oob_importances_"] = permutation_losses(X, table.y, trees, bags)
        if not self.oob_score:
            return results, 0
        predicted = out_of_bag_means(X, trees, bags).T
        judged = xp.nonzero(~xp.isnan(predicted[:, 0]))[0]
        score = mse = float("nan")
        if judged.shape[0]:
            _, y, weights, _ = table._replace(X=table.X[:, :0]).take(judged)
            pair = self._as_targets(y), self._as_targets(xp.take(predicted, judged, axis=0).T)
            mse, custom = mean_squared_error(*pair, weights), self.oob_score
            score = custom(*pair) if callable(custom) else r2_score(*pair, weights)
        if weighted is not None:
            # No tree draws a row of weight zero.
            by_all = average(apply_pools(whole.X, pools), trees, *self._range.beside(X))
            predicted = put(by_all.T, weighted, predicted)
        results["oob_prediction_"] = self._as_targets(predicted.T)
        return results | {"oob_score_": score, "oob_mse_": mse}, X.shape[0] - judged.shape[0]
