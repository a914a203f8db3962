"""Extremely randomised trees."""

from collections.abc import Callable
from typing import Any

from gpureg.estimators.forest import Forest


class ExtraTreesRegressor(Forest):
    """A forest in which each drawn feature offers one threshold, uniform over its node's range.

    The parameters and attributes are those of `RandomForestRegressor`, except that `bootstrap` is
    off by default and that there are no bins: rows are compared by their raw values. A categorical
    feature offers a random cut along its categories, in order of their mean target.
    """

    _random_cuts = True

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
        bootstrap: bool = False,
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
