"""Gradient boosting with second derivatives and penalties, in the manner of XGBoost."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags

from gpureg.estimators.base import fitting, predicting
from gpureg.estimators.boosting_input import (
    LOG_LINK_LOSSES,
    check_offset,
    check_target_range,
    eval_sets,
    make_loss,
    require_enough_weight,
)
from gpureg.estimators.tree_model import Table, TreeModel, check_max_bins, optional_integer
from gpureg.inputs import parameters
from gpureg.ops.devices import Resident, current_device, namespace, place_of
from gpureg.ops.portable.sampling import sample_rows
from gpureg.ops.portable.scatter import arange, put
from gpureg.ops.portable.walk import add_trees
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Trees
from gpureg.ops.threads import thread_limit
from gpureg.trees.boosting import Booster
from gpureg.trees.features import prepare_features
from gpureg.trees.history import Patience, Sample, Track
from gpureg.trees.levels import count_trees, join
from gpureg.trees.pooling import apply_pools, find_pools
from gpureg.trees.weighting import mean, tree_keys, weigh
from gpureg.typing import Array


class Round(NamedTuple):
    """What a callback is told after each round."""

    number: int  # trees so far
    train_loss: float
    validation_loss: float | None


class GradientBoostingRegressor(TreeModel):
    """A sum of small trees, each a Newton step on the loss of those before it.

    Parameters not listed here are those of `DecisionTreeRegressor`.

    Parameters
    ----------
    loss : str or callable
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", or
        a function `(y, raw) -> (g, h)` of the loss's first and second derivatives.
    n_estimators : int
        The most rounds.
    learning_rate : float
        η, which multiplies each tree.
    reg_lambda, reg_alpha, reg_gamma : float
        The L2 and L1 penalties on a leaf's value, and the cost of a leaf. XGBoost's `gamma` is
        twice `reg_gamma`.
    min_child_weight : float
        The sum of h, times sample weight, that a leaf needs.
    subsample, colsample_bytree : float
        The share of the rows, and of the features, that each tree draws.
    max_bins : int or None
        The bins of a feature. None tries every distinct value.
    quantile : float or None
        The quantile of the quantile loss. None takes `alpha`.
    alpha : float
        The quantile of the absolute residuals that is Huber's δ.
    tweedie_power : float
        From 1 (Poisson) to 2 (gamma).
    n_iter_no_change : int or None
        Stop after this many rounds in which the validation loss has not fallen by the fraction
        `tol`, and keep the best round.
    validation_fraction : float
        The share of the rows held out for that, if `fit` gets no `eval_set`.
    warm_start : bool
        Keep the trees of the last fit, and add to them up to `n_estimators`.

    Attributes
    ----------
    baseline_ : float or (n_targets,) array
        The raw prediction before any tree.
    n_estimators_ : int
        The trees kept.
    train_score_, validation_score_ : NumPy arrays
        The mean loss after each round that ran. The second is empty without validation rows.
    eval_scores_ : (n_sets, rounds) NumPy array
        The same for each of several `eval_set`s.
    trees_ : list of gpureg.Tree
    feature_importances_ : (n_features,) array
    n_features_in_, feature_names_in_, n_outputs_, is_categorical_, categories_
    """

    _trees_are_equals = False
    # F_0 and, with a log link, the mean that y was divided by: both (K, 1).
    _start: Resident[tuple[Array, Array | None]]

    def __init__(
        self,
        *,
        loss: str | Callable[[Any, Any], Any] = "squared_error",
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        reg_lambda: float = 1.0,
        reg_alpha: float = 0.0,
        reg_gamma: float = 0.0,
        min_child_weight: float = 1.0,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        monotonic_cst: Any = None,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        max_features: float | str | None = None,
        max_bins: int | None = 255,
        quantile: float | None = None,
        alpha: float = 0.9,
        tweedie_power: float = 1.5,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 1e-4,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        eval_set: Any = None,
        callback: Callable[[Round], object] | None = None,
    ) -> Self:
        """Boost. y has shape (n_samples,) or (n_samples, n_targets).

        `offset` is added to each row's raw prediction: log exposure, say. `eval_set` is a tuple
        `(X, y[, sample_weight[, offset]])`, or a list of them whose last decides early stopping.
        `callback` gets a `gpureg.Round` after each round, and stops the fit by returning True.
        """
        n_trees = parameters.integer("n_estimators", self.n_estimators, 1)
        patience = optional_integer("n_iter_no_change", self.n_iter_no_change, 1)
        tol = parameters.real("tol", self.tol, 0)
        first = self._trees_to_keep(self.warm_start, n_trees)
        if first == 0:
            self._seed, self._has_offset = self._draw_seed(), offset is not None
        parts = [self._read_part(X, y, sample_weight, offset, reset=first == 0)]
        for given in eval_sets(eval_set):
            parts.append(self._read_part(*given, reset=False))
            if place_of(parts[-1][0].X) != place_of(parts[0][0].X):
                raise ValueError(f"X is on {place_of(parts[0][0].X)}, but eval_set is not.")
        share = parameters.real("validation_fraction", self.validation_fraction, 0, 1, "()")
        if patience is not None and len(parts) == 1:
            parts = self._hold_out(parts[0], share)
        train, *watched = self._tracks(parts, first)
        booster = self._booster(train.sample)

        batches = [self._trees.beside(train.raw)] if first else []
        stopping = None if patience is None else Patience(patience, tol, watched[-1].losses)
        for number in range(first, n_trees):
            batches.append(booster.add_tree(number, train))
            for track in watched:
                track.raw = add_trees(track.sample.X, batches[-1], 0, 1, track.raw)
            for track in (train, *watched):
                track.losses.append(track.measure())
            report = Round(
                number + 1, train.losses[-1], watched[-1].losses[-1] if watched else None
            )
            is_spent = stopping is not None and stopping.is_spent(watched[-1].losses[-1])
            if (callback is not None and callback(report)) or is_spent:
                break
        if stopping is not None:
            batches = batches[: max(stopping.best - first, 0) + (first > 0)]
        self._trees = Resident(join(batches))
        self.n_estimators_ = count_trees(self._trees.arrays)
        self.train_score_ = np.array(train.losses)
        self.eval_scores_ = np.array([track.losses for track in watched])
        self.validation_score_ = self.eval_scores_[-1] if watched else np.empty(0)
        return self

    @predicting
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the predictions, with `offset` added before any link."""
        X, trees = self._read(X)
        raw = self._raw_start(X, self._offset(offset, X))
        return self._from_raw(add_trees(X, trees, 0, count_trees(trees), raw))

    @predicting
    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """Yield the predictions after each tree."""
        X, trees = self._read(X)
        return self._stages(X, trees, self._raw_start(X, self._offset(offset, X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return R² of the predictions for X, averaged over the targets."""
        return self._score(self.predict(X, offset), y, sample_weight)

    @property
    def baseline_(self) -> Any:
        """The raw prediction before any tree."""
        self._require_fitted()
        base, unit = self._start.arrays
        base = base if unit is None else base + namespace(unit).log(unit)
        return float(base[0, 0]) if self.n_outputs_ == 1 else base[:, 0] + 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss in LOG_LINK_LOSSES
        return tags

    def _stages(self, X: Array, trees: Trees, raw: Array) -> Iterator[Array]:
        for tree in range(count_trees(trees)):
            with thread_limit(self.n_jobs), current_device(X):
                raw = add_trees(X, trees, tree, tree + 1, raw)
                predicted = self._from_raw(raw + 0.0)
            yield predicted

    def _offset(self, offset: Any, X: Array) -> Array:
        if offset is None and self._has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one here too. Pass offset=0 for "
                "predictions without it."
            )
        return check_offset(offset, X, self.n_outputs_)

    def _raw_start(self, X: Array, offset: Array) -> Array:
        xp = namespace(X)
        raw = xp.empty((self.n_outputs_, X.shape[0]), dtype=xp.float64, device=X.device)
        raw[...] = self._start.beside(X)[0] + offset
        return raw

    def _from_raw(self, raw: Array) -> Array:
        unit = self._start.beside(raw)[1]
        return self._as_targets(raw if unit is None else namespace(raw).exp(raw) * unit)

    def _read_part(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, reset: bool
    ) -> tuple[Table, Array]:
        table = self._read_table(X, y, sample_weight, reset=reset)
        part, rows = (table, self._offset(offset, table.X)), table.weighted_rows()
        return part if rows is None else _take(part, rows)

    def _hold_out(self, part: tuple[Table, Array], share: float) -> list[tuple[Table, Array]]:
        X = part[0].X
        xp, n_rows = namespace(X), X.shape[0]
        held = to_int(sample_rows(tree_keys(self._seed, -1, 0, X), n_rows, share))
        if not 0 < held.shape[0] < n_rows:
            raise ValueError(
                f"validation_fraction={share} of {n_rows} sample(s) leaves none to validate on, or "
                "none to fit. Change it, or pass eval_set."
            )
        rest = xp.nonzero(put(arange(n_rows, X) + 1, held, xp.zeros_like(held)))[0]
        return [_take(part, rest), _take(part, held)]

    def _tracks(self, parts: list[tuple[Table, Array]], first: int) -> list[Track]:
        """Start the training rows, and then each validation set, from the trees that are kept."""
        loss, (table, offset) = make_loss(self, self._y_is_flat), parts[0]
        weightings = [weigh(part.weights, part.X) for part, _ in parts]
        for index, (part, _) in enumerate(parts):
            check_target_range(loss, part.y, is_training=index == 0)
        if first == 0:
            levels = self._schema().levels
            self._pools = Resident(find_pools(table.X, table.y, weightings[0], levels))
            unit = mean(table.y, weightings[0]) if loss.log_link else None
        elif loss.log_link != ((unit := self._start.beside(table.X)[1]) is not None):
            raise ValueError("warm_start cannot change between losses with and without a log link.")
        pools = self._pools.beside(table.X)
        samples = [
            Sample(apply_pools(part.X, pools), part.y if unit is None else part.y / unit, shift, w)
            for (part, shift), w in zip(parts, weightings, strict=True)
        ]
        base = loss.start(samples[0].y, offset, weightings[0])
        if first == 0:
            self._start = Resident((base, unit))

        tracks = [Track(s, loss, self._raw_start(s.X, s.offset)) for s in samples]
        for track in tracks:
            track.measure()
            for tree in range(first):
                trees = self._trees.beside(table.X)
                track.raw = add_trees(track.sample.X, trees, tree, tree + 1, track.raw)
                track.losses.append(track.measure())
        return tracks

    def _booster(self, sample: Sample) -> Booster:
        X, weighting, schema = sample.X, sample.weighting, self._schema()
        max_bins = check_max_bins(self.max_bins)
        subsample = parameters.real("subsample", self.subsample, 0, 1, "(]")
        share = parameters.real("colsample_bytree", self.colsample_bytree, 0, 1, "(]")
        pool_size = max(1, int(share * X.shape[1]))
        limits = self._limits(X.shape[0], schema)._replace(
            min_weight=parameters.real("min_child_weight", self.min_child_weight, 0, 1e100),
            reg_lambda=parameters.real("reg_lambda", self.reg_lambda, 0, 1e100),
            reg_alpha=parameters.real("reg_alpha", self.reg_alpha, 0, 1e100),
        )
        require_enough_weight(weighting, limits.min_weight, subsample)
        growth = self._growth(X.shape[0], weighting.total * subsample, pool_size, limits)
        # A split must gain more than the cost of its extra leaf, and the grower's gain has no ½.
        bar = math.nextafter(2 * parameters.real("reg_gamma", self.reg_gamma, 0), math.inf)
        growth = replace(growth, min_gain=max(growth.min_gain, bar), bins_only=max_bins is not None)
        rate = parameters.real("learning_rate", self.learning_rate, 0)
        pools = self._pools.beside(X)
        features = prepare_features(X, weighting, schema, pools, max_bins, bins_only=True)
        return Booster(features, limits, growth, rate, subsample, pool_size, self._seed)


def _take(part: tuple[Table, Array], rows: Array) -> tuple[Table, Array]:
    table, offset = part
    return table.take(rows), offset if offset.shape[1] == 1 else namespace(rows).take(
        offset, rows, axis=1
    )
