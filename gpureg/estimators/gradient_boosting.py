"""Gradient boosting with second derivatives and penalties, in the manner of XGBoost."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from gpureg.estimators.base import fitting, predicting
from gpureg.estimators.boosting_input import (
    LOG_LINK_LOSSES,
    check_ranges,
    eval_sets,
    make_loss,
    make_schedule,
    require_a_split,
    require_enough_weight,
)
from gpureg.estimators.tree_model import TreeModel, check_max_bins
from gpureg.inputs import parameters
from gpureg.inputs.containers import is_dask
from gpureg.inputs.rows import Table, check_offset, is_per_row
from gpureg.ops.devices import Resident, current_device, is_spread, namespace, place_of
from gpureg.ops.portable.walk import add_trees
from gpureg.ops.threads import thread_limit
from gpureg.progress import bar_of
from gpureg.trees.boosting import Booster
from gpureg.trees.features import prepare_features
from gpureg.trees.history import Sample
from gpureg.trees.levels import count_trees
from gpureg.trees.pooling import apply_pools, find_pools
from gpureg.trees.rounds import Origin, Round, boost, hold_out, stages, start_tracks
from gpureg.trees.weighting import weigh
from gpureg.typing import Array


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
    verbose : bool
        Show a progress bar of the rounds, with the training and validation losses.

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

    loss: str | Callable[[Any, Any], Any]
    n_estimators: int
    learning_rate: float
    reg_lambda: float
    reg_alpha: float
    reg_gamma: float
    min_child_weight: float
    subsample: float
    colsample_bytree: float
    max_bins: int | None
    validation_fraction: float
    warm_start: bool

    _trees_are_equals = False
    _origin: Resident[Origin]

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
        verbose: bool = False,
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
        schedule = make_schedule(self, callback)
        share = parameters.real("validation_fraction", self.validation_fraction, 0, 1, "()")
        is_new = self._trees_to_keep(self.warm_start, schedule.n_trees) == 0
        if is_new:
            self._seed, self._has_offset = self._draw_seed(), False
        self._has_offset |= offset is not None
        tables = [self._read_rows(X, y, sample_weight, offset, reset=is_new)]
        tables += [self._read_eval_set(given, tables[0].X) for given in eval_sets(eval_set)]
        if schedule.patience is not None and len(tables) == 1:
            tables = self._hold_out(tables[0], share)

        loss, X = make_loss(self, self._y_is_flat), tables[0].X
        check_ranges(loss, tables)
        kept = None if is_new else (self._origin.beside(X), self._trees.beside(X))
        if kept and loss.log_link != (kept[0].unit is not None):
            raise ValueError("warm_start cannot change between losses with and without a log link.")
        # A loss that overflows is reported as an error, with its likely causes.
        with np.errstate(over="ignore", invalid="ignore"):
            origin, tracks = start_tracks(self._samples(tables, is_new), loss, kept)
            booster = self._booster(tracks[0].sample)
            with bar_of(self, "rounds", schedule.n_trees - len(tracks[0].losses)) as bar:
                trees = boost(booster, tracks, kept[1] if kept else None, schedule, bar)
        require_a_split(trees, booster, tracks[0])

        self._origin, self._trees = Resident(origin), Resident(trees)
        self.n_estimators_ = count_trees(trees)
        scores = np.array([track.losses for track in tracks])
        self.train_score_, self.eval_scores_ = scores[0], scores[1:]
        self.validation_score_ = scores[-1] if len(tracks) > 1 else np.empty(0)
        return self

    @predicting
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the predictions, with `offset` added before any link."""
        if is_dask(X):
            self._require_offset(offset)
            return self._by_block(X, type(self).predict, -1, offset=offset)
        X, trees = self._read(X)
        origin = self._origin.beside(X)
        raw = add_trees(X, trees, 0, count_trees(trees), origin.raw(X, self._offset(offset, X)))
        return self._as_targets(origin.predictions(raw))

    @predicting
    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """Yield the predictions after each tree."""
        X, trees = self._read(X)
        origin, n_jobs = self._origin.beside(X), self.n_jobs
        raws = stages(X, trees, origin.raw(X, self._offset(offset, X)))

        def next_stage() -> Array:
            with thread_limit(n_jobs), current_device(X):
                return self._as_targets(origin.predictions(next(raws) + 0.0))

        return (next_stage() for _ in range(count_trees(trees)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return R² of the predictions for X, averaged over the targets."""
        return self._score(X, y, sample_weight, offset=offset)

    @property
    @predicting
    def baseline_(self) -> Any:
        """The raw prediction before any tree."""
        base, unit = self._origin.arrays
        base = base if unit is None else base + namespace(unit).log(unit)
        return float(base[0, 0]) if self.n_outputs_ == 1 else base[:, 0] + 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss in LOG_LINK_LOSSES
        return tags

    def _offset(self, offset: Any, X: Array) -> Array:
        self._require_offset(offset)
        return check_offset(offset, X, self.n_outputs_)

    def _require_offset(self, offset: Any) -> None:
        if offset is None and self._has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one here too. Pass offset=0 for "
                "predictions without it."
            )

    def _read_rows(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, reset: bool
    ) -> Table:
        per_row = offset if is_per_row(offset) else None
        table = self._read_table(X, y, sample_weight, per_row, reset=reset)
        if per_row is None:
            table = table._replace(offset=self._offset(offset, table.X))
        return table.weighted()

    def _read_eval_set(self, given: tuple[Any, ...], X: Array) -> Table:
        try:
            table = self._read_rows(*given, reset=False)
        except ValueError as error:
            raise ValueError(f"In eval_set: {error}") from error
        if place_of(table.X) != place_of(X):
            raise ValueError(f"X is on {place_of(X)}, but eval_set is on {place_of(table.X)}.")
        return table

    def _hold_out(self, table: Table, share: float) -> list[Table]:
        parts = [table.marked(partial(hold_out, self._seed, share, held)) for held in (False, True)]
        if not all(part.X.shape[0] for part in parts):
            raise ValueError(
                f"validation_fraction={share} of {table.X.shape[0]} sample(s) leaves none to "
                "validate on, or none to fit. Change it, or pass eval_set."
            )
        return parts

    def _samples(self, tables: list[Table], is_new: bool) -> list[Sample]:
        train, weightings = tables[0], [weigh(table.weights, table.X) for table in tables]
        if is_new:
            levels = self._schema().levels
            self._pools = Resident(find_pools(train.X, train.y, weightings[0], levels))
        pools = self._pools.beside(train.X)
        return [
            Sample(apply_pools(table.X, pools), table.y, table.offset, weighting)
            for table, weighting in zip(tables, weightings, strict=True)
        ]

    def _booster(self, sample: Sample) -> Booster:
        X, weighting, schema = sample.X, sample.weighting, self._schema()
        max_bins = check_max_bins(self.max_bins)
        if max_bins is None and is_spread(X):
            raise ValueError(
                "max_bins=None searches every distinct value, which needs the rows in one place. "
                "Boosting on Dask needs bins: set max_bins, to 255 say."
            )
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
