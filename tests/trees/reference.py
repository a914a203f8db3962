"""Data, small models and naive answers for the tests of the tree models."""

import numpy as np
import pytest

from gpureg import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)

NODE_ARRAYS = [
    "children_left",
    "children_right",
    "feature",
    "threshold",
    "missing_go_to_left",
    "is_categorical",
    "value",
    "gain",
    "impurity",
    "n_node_samples",
    "weighted_n_node_samples",
]


def tree(**params):
    return DecisionTreeRegressor(**{"random_state": 0} | params)


def forest(**params):
    return RandomForestRegressor(**{"n_estimators": 5, "random_state": 0} | params)


def extra(**params):
    return ExtraTreesRegressor(**{"n_estimators": 5, "random_state": 0} | params)


def boosting(**params):
    defaults = {"n_estimators": 5, "learning_rate": 0.5, "random_state": 0}
    return GradientBoostingRegressor(**defaults | params)


every_model = pytest.mark.parametrize("make", [tree, forest, extra, boosting])


def without_draws(make, **params):
    """Return a model that sees every row once."""
    return make(**params | ({"bootstrap": False} if make is forest else {}))


def regression(n_rows, n_features=4, seed=0, missing=0.0):
    """Return float64 features that float32 holds exactly, and noisy targets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32).astype(np.float64)
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, -1] + 0.3 * rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def assert_same_trees(found, expected):
    assert len(found.trees_) == len(expected.trees_)
    for one, other in zip(found.trees_, expected.trees_, strict=True):
        for name in NODE_ARRAYS:
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
        for node in np.flatnonzero(one.is_categorical):
            np.testing.assert_array_equal(one.left_categories(node), other.left_categories(node))


def leaf_of(nodes, row, categories):
    """Walk one row through the public node arrays."""
    node = 0
    while nodes.children_left[node] >= 0:
        value, known = row[nodes.feature[node]], categories[nodes.feature[node]]
        if np.isnan(value) or (nodes.is_categorical[node] and value not in known):
            left = nodes.missing_go_to_left[node]
        elif nodes.is_categorical[node]:
            left = value in nodes.left_categories(node)
        else:
            left = value <= nodes.threshold[node]
        node = (nodes.children_left if left else nodes.children_right)[node]
    return node


def squares(y, weights=None):
    """Return the weighted sum of squares about the mean."""
    weights = np.ones(len(y)) if weights is None else weights
    return weights @ (y - np.average(y, weights=weights)) ** 2
