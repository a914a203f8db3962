"""Regression by the k nearest neighbours."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags

from gpureg.estimators.base import Regressor, distributed, fitting, predicting
from gpureg.inputs import parameters
from gpureg.inputs.arrays import check_features, check_targets, check_weights
from gpureg.inputs.containers import is_dask, refuse_dask
from gpureg.ops.devices import Resident, namespace, to_numpy, to_place_of
from gpureg.ops.portable.nearest import Neighbors, join
from gpureg.pairwise.averaging import (
    Weighting,
    average,
    label_rows,
    leave_one_out_errors,
    places_filled,
)
from gpureg.pairwise.search import CosineSearch, MinkowskiSearch, PrecomputedSearch, Search
from gpureg.progress import bar_of, is_verbose
from gpureg.typing import Array

_ORDERS = {
    "euclidean": 2.0,
    "l2": 2.0,
    "manhattan": 1.0,
    "cityblock": 1.0,
    "l1": 1.0,
    "chebyshev": math.inf,
    "infinity": math.inf,
}
_SKIPS_BOXES = {"auto": None, "kd_tree": True, "ball_tree": True, "brute": False}


class _NeighborsModel(MultiOutputMixin, Regressor):
    """All of KNN but the choice of k."""

    weights: Weighting
    algorithm: str
    leaf_size: int
    p: float
    metric: str
    metric_params: Mapping[str, Any] | None
    verbose: bool

    def _k(self) -> Any:
        raise NotImplementedError

    def _keep_rows(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._weighting()
        is_verbose(self.verbose)
        index = self._indexer()
        if is_dask(X):
            self._spread_rows(index, X, y, sample_weight)
            return
        X = check_features(self, X, reset=True)
        y = check_targets(y, X, multi_output=True)
        weights = check_weights(sample_weight, X)
        self._search: Any = index(X, weights)
        self._labels: Any = Resident(label_rows(y, weights))
        self._target_shape = y.shape[1:]
        self.n_samples_fit_ = X.shape[0]
        self._places: float = X.shape[0]
        if weights is not None:
            self._places = float(namespace(X).sum(places_filled(weights)))

    def _spread_rows(self, index: Any, X: Any, y: Any, sample_weight: Any) -> None:
        if self.effective_metric_ == "precomputed":
            raise ValueError("metric='precomputed' does not take a Dask collection. Compute it.")
        self._search = search = distributed().SpreadSearch(self, index, X, y, sample_weight)
        self._labels = None  # They are with the rows.
        self._target_shape, self._places = search.target_shape, search.places
        self.n_samples_fit_ = search.n_rows

    def _indexer(self) -> Callable[[Array, Array | None], Search]:
        skip = _SKIPS_BOXES[parameters.choice("algorithm", self.algorithm, _SKIPS_BOXES)]
        box_rows = parameters.integer("leaf_size", self.leaf_size, 1)
        metrics = ["minkowski", *_ORDERS, "cosine", "precomputed"]
        metric = parameters.choice("metric", self.metric, metrics)
        extra = {} if self.metric_params is None else self.metric_params
        if not isinstance(extra, Mapping) or set(extra) - (
            {"p"} if metric == "minkowski" else set()
        ):
            raise ValueError(
                f"metric_params can hold only 'p', for metric='minkowski', got {extra!r}. To "
                "weight the features, scale the columns of X."
            )
        self.effective_metric_, self.effective_metric_params_ = metric, {}
        if metric == "precomputed":
            return PrecomputedSearch
        if metric == "cosine":
            return partial(CosineSearch, skip=skip, box_rows=box_rows)
        p = _ORDERS.get(metric) or parameters.real("p", extra.get("p", self.p), 1, ends="[]")
        if metric == "minkowski":
            names = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
            self.effective_metric_ = names.get(p, metric)
            self.effective_metric_params_ = {} if p in names else {"p": p}
        return partial(MinkowskiSearch, p=p, skip=skip, box_rows=box_rows)

    def _weighting(self) -> Weighting:
        if self.weights is None or callable(self.weights):
            return self.weights
        return parameters.choice("weights", self.weights, ["uniform", "distance"])

    def _require_rows(self, k: Any, available: float, leaving_one_out: bool = False) -> int:
        k = parameters.integer("n_neighbors", k, 1)
        if k > available - leaving_one_out:
            others = ", and a row is not its own neighbour" if leaving_one_out else ""
            raise ValueError(
                f"n_neighbors = {k} is more than the training rows can supply: n_samples = "
                f"{available:.15g} with positive weight{others}."
            )
        return int(k)

    @predicting
    def predict(self, X: Any) -> Array:
        """Return the weighted mean target of each row's neighbours, on the device of X.

        With `X=None`, predict each training row from the others.
        """
        k, weighting = self._require_rows(self._k(), self._places), self._weighting()
        search, width = self._search, math.prod(self._target_shape)
        if self._labels is None:
            return search.predict(self, X, k, weighting)
        if is_dask(X):
            return distributed().by_block(self, type(self).predict, X, (-1, *self._target_shape))
        if X is None:
            self._require_rows(k, search.eligible, leaving_one_out=True)
            means = average(self._own_neighbors(k), self._labels.arrays, k, weighting)
            return namespace(means).reshape(means, (-1, *self._target_shape))
        X = check_features(self, X, reset=False)
        xp, labels = namespace(X), self._labels.beside(X)
        with bar_of(self, "queries", X.shape[0]) as bar:
            batches = search.neighbors(X, min(k, search.eligible), width, bar)
            parts = [average(found, labels, k, weighting) for found in batches]
        means = parts[0] if len(parts) == 1 else xp.concat(parts)
        return means if self._target_shape else means[:, 0]

    @predicting
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and row numbers of each query's neighbours, nearest first.

        With `X=None`, the queries are the training rows, and no row is its own neighbour. Rows of
        weight 0 are never neighbours; any other row is listed once, whatever its weight.
        """
        k = self._k() if n_neighbors is None else n_neighbors
        k = self._require_rows(k, self._search.eligible, leaving_one_out=X is None)
        if self._labels is None:
            found = Neighbors(*self._search.kneighbors(self, X, k))
        elif is_dask(X):
            method = partial(_NeighborsModel.kneighbors, n_neighbors=k)
            found = Neighbors(*distributed().pair_by_block(self, method, X, k))
        elif X is None:
            found = self._own_neighbors(k)
        else:
            X = check_features(self, X, reset=False)
            with bar_of(self, "queries", X.shape[0]) as bar:
                found = join(list(self._search.neighbors(X, k, bar=bar)))
        return (
            tuple(found) if parameters.flag("return_distance", return_distance) else found.numbers
        )

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """Return the neighbours as a SciPy matrix on the host, holding ones or the distances."""
        parameters.choice("mode", mode, ["connectivity", "distance"])
        refuse_dask(X, "X")
        distances, numbers = self.kneighbors(X, n_neighbors)
        count, k = numbers.shape
        values = to_numpy(distances).ravel() if mode == "distance" else np.ones(count * k)
        starts = np.arange(count + 1) * k
        return csr_matrix((values, to_numpy(numbers).ravel(), starts), (count, self.n_samples_fit_))

    def _own_neighbors(self, k: int) -> Neighbors:
        with bar_of(self, "queries", self.n_samples_fit_) as bar:
            rows, batches = zip(*self._search.own_neighbors(k, bar=bar), strict=True)
        xp = namespace(rows[0])
        order = xp.argsort(xp.concat(rows))
        return Neighbors(*(xp.take(part, order, axis=0) for part in join(list(batches))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


class KNeighborsRegressor(_NeighborsModel):
    """Predict the mean target of the k nearest training rows.

    The search is exact, and ties go to the lower row number. Scale the features first.

    Parameters
    ----------
    n_neighbors : int, default=5
        k, from 1 to the number of training rows.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weights by 1/distance; rows at distance 0 then share all the weight. A callable
        maps a (queries, k) array of distances to weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        A hint that never changes the answer. The tree names skip far boxes of rows, "brute" scans
        every row, and "auto" chooses from the data. On a CPU it also puts off indexing the rows
        until there have been enough queries.
    leaf_size : int, default=30
        A hint that never changes the answer: boxes of this many rows are not divided further.
    p : float, default=2
        The order of the Minkowski distance, from 1 to infinity.
    metric : str, default="minkowski"
        "minkowski", "euclidean" ("l2"), "manhattan" ("l1", "cityblock"), "chebyshev"
        ("infinity"), "cosine", or "precomputed", where X holds distances to the training rows.
    metric_params : dict, default=None
        `{"p": order}` takes the place of `p`.
    n_jobs : int, default=None
        CPU threads. None means every core.
    verbose : bool, default=False
        Show a progress bar of the queries answered.

    Attributes
    ----------
    effective_metric_ : str
        The distance used, by its own name where the order has one.
    effective_metric_params_ : dict
        The order p, where the name does not imply it.
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : array of str, if X had column names

    Examples
    --------
    >>> model = KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict([[1.5]])
    array([0.5])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows. y may have several columns.

        A row of weight w >= 1 counts as w copies, toward k as well. A lighter row fills one of the
        k places and votes with its weight. A row of weight 0 is left out.
        """
        parameters.integer("n_neighbors", self.n_neighbors, 1)
        self._keep_rows(X, y, sample_weight)
        return self

    def _k(self) -> Any:
        return self.n_neighbors


class KNeighborsRegressorCV(_NeighborsModel):
    """KNN that picks k by leave-one-out error, from one search at the largest candidate.

    Parameters
    ----------
    n_neighbors : int or iterable of int, default=30
        The candidates for k. An integer stands for every k from 1 up to it, or up to the number
        of other rows if that is less.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, verbose
        As for `KNeighborsRegressor`.

    Attributes
    ----------
    n_neighbors_ : int
        The candidate with the lowest error, and the smallest of them if several tie.
    candidates_ : array of int
        The candidates, in increasing order.
    loo_mse_ : array of float
        Each candidate's leave-one-out mean squared error, averaged over the targets.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `KNeighborsRegressor`.

    Examples
    --------
    >>> X, y = [[0], [1], [10], [11]], [0, 0, 1, 1]
    >>> KNeighborsRegressorCV().fit(X, y).n_neighbors_
    1
    """

    def __init__(
        self,
        n_neighbors: int | Iterable[int] = 30,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows and choose k.

        Weights act as in `KNeighborsRegressor`, and also weight each row's error. A row is left
        out with all of its weight.
        """
        refuse_dask(X, "X")
        self._keep_rows(X, y, sample_weight)
        candidates = self._candidates()
        with bar_of(self, "queries", self.n_samples_fit_) as bar:
            errors = leave_one_out_errors(
                self._search, self._labels.arrays, candidates, self._weighting(), bar
            )
        self.candidates_, self.loo_mse_ = to_place_of(np.asarray(candidates), errors), errors
        self.n_neighbors_ = candidates[int(namespace(errors).argmin(errors))]
        return self

    def _candidates(self) -> list[int]:
        given, rows = self.n_neighbors, self._search.eligible
        if not isinstance(given, Iterable):
            largest = min(parameters.integer("n_neighbors", given, 1), rows - 1)
            given = range(1, max(largest, 1) + 1)
        candidates = sorted({self._require_rows(k, rows, leaving_one_out=True) for k in given})
        if not candidates:
            raise ValueError("n_neighbors holds no candidates.")
        return candidates

    def _k(self) -> Any:
        return self.n_neighbors_
