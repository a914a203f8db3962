"""The pipeline that lets KNN and SVR read a raw table."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags, check_random_state, get_tags

from gpureg.comparison.encoding import Encoding, Scale
from gpureg.estimators.base import Regressor, fitting, predicting
from gpureg.inputs import parameters
from gpureg.inputs.arrays import check_targets, check_weights
from gpureg.inputs.tables import check_table
from gpureg.ops.devices import Resident, namespace, to_place_of
from gpureg.ops.portable.scatter import arange
from gpureg.typing import Array


class ScaledRegressor(Regressor):
    """Impute, encode and scale a raw table and its target, then fit a model that needs that.

    It reads whatever the tree models read, on any device. Numbers and dates become standard
    scores, with the mean for gaps and a 0/1 column that marks them. A categorical column becomes
    a 0/1 column for each of its 32 commonest levels. y becomes standard scores too, so an SVR's
    `epsilon` is in standard deviations. Sample weights are scaled to a mean of 1.

    Parameters
    ----------
    estimator : regressor
        It is cloned, once for each target if it takes only one. Tune it as `estimator__C`.
    max_rows : int or None
        Fit on a random sample of this many rows, if there are more.
    categorical_features : "from_dtype", None, or indices, names or a mask
        The columns to encode as categories.
    random_state : int, NumPy RandomState or None
        Seeds the sample.

    Attributes
    ----------
    estimators_ : list
        The fitted clones.
    n_samples_fit_ : int
        The rows that they were fitted on.
    n_features_in_, feature_names_in_, is_categorical_, categories_

    Examples
    --------
    >>> from gpureg import KNeighborsRegressor
    >>> model = ScaledRegressor(KNeighborsRegressor(1)).fit([[1.0], [3.0], [None]], [10, 30, 20])
    >>> model.predict([[None]])
    array([20.])
    """

    n_jobs = None  # The threads are the estimator's to choose.
    estimator: Any
    max_rows: int | None
    random_state: Any
    categories_: list[Array | None]

    def __init__(
        self,
        estimator: Any,
        *,
        max_rows: int | None = None,
        categorical_features: Any = "from_dtype",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the encoding from these rows alone, and fit the estimator."""
        X = check_table(self, X, reset=True)
        y, weights = check_targets(y, X, multi_output=True), check_weights(sample_weight, X)
        xp, rows = namespace(X), self._rows_to_fit(X, weights)
        if rows.shape[0] < X.shape[0]:
            X, y = xp.take(X, rows, axis=0), xp.take(y, rows, axis=0)
        extra = {}
        if weights is not None:
            weights = xp.take(weights, rows)
            weights = extra["sample_weight"] = weights / xp.mean(weights)

        y = xp.reshape(y, (X.shape[0], -1))
        levels = [0 if known is None else len(known) for known in self.categories_]
        encoding, scale = Encoding.of(X, levels, weights), Scale.of(y, weights)
        X, y = encoding.apply(X), scale.apply(y)
        together = y.shape[1] > 1 and get_tags(self.estimator).target_tags.multi_output
        targets = [y] if together else [y[:, k] for k in range(y.shape[1])]
        self.estimators_ = [clone(self.estimator).fit(X, each, **extra) for each in targets]
        self._encoding, self.n_samples_fit_ = Resident((encoding, scale)), X.shape[0]
        return self

    @predicting
    def predict(self, X: Any) -> Array:
        """Return the predictions, in the unit of y."""
        X = check_table(self, X, reset=False)
        xp, (encoding, scale) = namespace(X), self._encoding.beside(X)
        X = encoding.apply(X)
        scores = [xp.reshape(each.predict(X), (X.shape[0], -1)) for each in self.estimators_]
        predicted = scale.undo(xp.concat(scores, axis=1))
        return predicted[:, 0] if predicted.shape[1] == 1 else predicted

    def _rows_to_fit(self, X: Array, weights: Array | None) -> Array:
        xp = namespace(X)
        rows = arange(X.shape[0], X) if weights is None else xp.nonzero(weights > 0)[0]
        if self.max_rows is None:
            return rows
        if rows.shape[0] <= parameters.integer("max_rows", self.max_rows, 1):
            return rows
        chosen = check_random_state(self.random_state).permutation(rows.shape[0])[: self.max_rows]
        return xp.take(rows, to_place_of(np.sort(chosen), rows))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags
