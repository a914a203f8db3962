"""Trees grown depth first are, bit for bit, those that the grower makes a level at a time."""

import numpy as np
import pytest

import gpureg
from gpureg.ops import threads
from gpureg.ops.cpu import subtrees
from gpureg.ops.portable.subtrees import finish_subtrees
from gpureg.trees import grower

MODELS = [
    gpureg.RandomForestRegressor,
    gpureg.ExtraTreesRegressor,
    gpureg.DecisionTreeRegressor,
    gpureg.GradientBoostingRegressor,
]


def random_table(random):
    n_rows, n_features = random.choice([9, 60, 400, 2500]), random.choice([3, 6, 20, 70])
    X = random.normal(size=(n_rows, n_features))
    X[:, 1] = random.integers(random.choice([2, 7, 300]), size=n_rows)
    X[:, 2] = np.round(random.lognormal(0, 2, n_rows))
    y = X[:, 0] + np.sin(X[:, 1]) + random.normal(size=n_rows)
    if random.random() < 0.3:
        y = np.round(y)
    if random.random() < 0.15:
        y[0] = 1e12
    if random.random() < 0.4:
        X[random.random(X.shape) < 0.2] = np.nan
    if random.random() < 0.2:
        y = np.stack([y, random.normal(size=n_rows)], axis=1)
    weights = [None, None, random.integers(1, 4, n_rows), random.lognormal(size=n_rows)]
    return X, y, weights[random.integers(4)]


def random_model(random, model, n_targets):
    choices = {
        "n_estimators": [1, 3],
        "max_features": [1, 0.4, 1.0],
        "max_depth": [None, None, 2, 7],
        "min_samples_leaf": [1, 1, 4],
        "min_samples_split": [2, 2, 9],
        "min_impurity_decrease": [0.0, 0.0, 0.002],
        "min_weight_fraction_leaf": [0.0, 0.0, 0.03],
        "min_child_weight": [0.0, 1.0],
        "reg_alpha": [0.0, 0.5],
        "max_bins": [None, 16, 255, 255],
        "bootstrap": [False, True],
        "categorical_features": [None, [1]],
        "monotonic_cst": [None, None, None, {0: 1} if n_targets == 1 else None],
        "n_jobs": [1, 3],
    }
    known = model().get_params()
    drawn = {name: values[random.integers(len(values))] for name, values in choices.items()}
    return model(random_state=0, **{name: drawn[name] for name in drawn if name in known})


@pytest.mark.parametrize("seed", range(120))
def test_depth_first_trees_equal_level_wise_ones(monkeypatch, seed):
    random = np.random.default_rng(seed)
    X, y, weights = random_table(random)
    model = random_model(random, MODELS[seed % 4], y.ndim)
    if seed % 3 == 0:
        # Large tables grow their top levels first, and share the subtrees between threads.
        monkeypatch.setattr(threads, "STEPS_PER_THREAD", 20)
        monkeypatch.setattr(subtrees, "_MOST_NODE_VISITS", 300 * X.shape[1])
    fused = model.fit(X, y, weights)._trees.arrays
    monkeypatch.setattr(grower, "finish_subtrees", finish_subtrees.__wrapped__)
    by_level = model.fit(X, y, weights)._trees.arrays
    for name, found, expected in zip(fused._fields, fused, by_level, strict=True):
        np.testing.assert_array_equal(found, expected, err_msg=name, strict=True)
