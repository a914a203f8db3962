"""Small fits that between them launch every kernel, with each dtype that it takes.

A new kernel needs a workload that reaches it. Each takes a namespace and returns its results.
"""

import functools

import numpy as np

from gpureg import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from tests.pairwise.workloads import PAIRWISE_WORKLOADS

N_ROWS = 600
MIXED = {"categorical_features": [3], "monotonic_cst": [1, 0, 0, 0, 0]}


def table(n_rows, *, mixed):
    """Return X, y and weights: plain float32, or float64 with NaN, categories and two targets."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    X[:, 3] = rng.integers(0, 9, n_rows)
    y = X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 3] % 2 + rng.normal(size=n_rows)
    if not mixed:
        return X.astype(np.float32), y, None
    targets = np.stack([y, X[:, 0] + X[:, 2]], axis=1)
    X[rng.random(X.shape) < 0.05] = np.nan
    X[rng.random(X.shape) < 0.05] = -np.nan  # What 0 / 0 gives, and CuPy sorts first.
    return X, targets, rng.uniform(0.5, 2, n_rows)


def fit_trees(xp, model, *, mixed=False, **parameters):
    X, y, weights = (a if a is None else xp.asarray(a) for a in table(N_ROWS, mixed=mixed))
    fitted = model(random_state=0, **parameters, **(MIXED if mixed else {})).fit(X, y, weights)
    return fitted.predict(X), fitted.apply(X)


def trees(model, **parameters):
    return functools.partial(fit_trees, model=model, **parameters)


TREE_WORKLOADS = {
    "tree": trees(DecisionTreeRegressor),
    "mixed tree": trees(DecisionTreeRegressor, mixed=True, max_leaf_nodes=20),
    "forest": trees(RandomForestRegressor, n_estimators=2, min_samples_leaf=3),
    "mixed forest": trees(RandomForestRegressor, mixed=True, n_estimators=2),
    "extra trees": trees(ExtraTreesRegressor, n_estimators=2, max_depth=6),
    "mixed extra trees": trees(ExtraTreesRegressor, mixed=True, n_estimators=2, max_depth=6),
    "boosting": trees(GradientBoostingRegressor, n_estimators=3, max_depth=4),
    "Huber boosting": trees(
        GradientBoostingRegressor, n_estimators=2, max_depth=3, max_bins=300, loss="huber"
    ),
    "mixed boosting": trees(
        GradientBoostingRegressor,
        mixed=True,
        n_estimators=3,
        max_depth=3,
        max_bins=300,
        subsample=0.8,
        colsample_bytree=0.8,
    ),
}
WORKLOADS = {**TREE_WORKLOADS, **PAIRWISE_WORKLOADS}
