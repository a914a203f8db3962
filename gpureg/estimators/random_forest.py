"""The random forest."""

from collections.abc import Callable
from typing import Any

from gpureg.estimators.forest import Forest


class RandomForestRegressor(Forest):
    """The mean of trees grown on bootstrap samples, each split chosen among a few features.

    Parameters not listed here are those of `DecisionTreeRegressor`.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_features : int, float, "sqrt", "log2" or None
        How many features each node draws. Raise it when only a few of them matter.
    max_bins : int or None
        Large nodes are searched between this many bins a feature, and small ones exactly. None
        makes every search exact.
    bootstrap : bool
        Whether each tree draws rows with replacement, in proportion to their weights.
    max_samples : int, float or None
        How many rows a tree draws, or what fraction. None is as many as there are.
    oob_score : bool or callable
        Predict each row by the trees that never drew it, and score that by R² or by
        `oob_score(y, predicted)`.
    oob_importance : bool
        Measure how much shuffling each feature raises the squared error on those rows.
    keep_targets : bool
        Keep the training targets and their leaves, which `predict_quantiles` needs.
    warm_start : bool
        Keep the trees of the last fit, and add to them up to `n_estimators`.

    Attributes
    ----------
    trees_ : list of gpureg.Tree
    feature_importances_ : (n_features,) array
        The mean decrease in impurity.
    oob_prediction_, oob_score_, oob_mse_
        With `oob_score`.
    oob_importances_ : (n_features,) array
        With `oob_importance`.
    n_features_in_, feature_names_in_, n_outputs_, is_categorical_, categories_
    """

    _random_cuts = False

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1 / 3,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Callable[[Any, Any], float] = False,
        oob_importance: bool = False,
        keep_targets: bool = True,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())
