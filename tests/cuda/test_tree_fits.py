"""Whole fits on the CUDA path: NumPy's bits, from few launches, waits and copies."""

import numpy as np
import pytest

from gpureg import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from gpureg.ops.devices import to_numpy
from gpureg.trees import grower
from tests.cuda.activity import record
from tests.cuda.workloads import N_ROWS, TREE_WORKLOADS, table


@pytest.mark.parametrize("name", TREE_WORKLOADS)
def test_models_are_bit_identical_to_numpy(cuda, name):
    workload = TREE_WORKLOADS[name]
    for found, expected in zip(workload(cuda), workload(np), strict=True):
        np.testing.assert_array_equal(to_numpy(found), expected, strict=True)


@pytest.mark.parametrize("name", TREE_WORKLOADS)
def test_no_rows_cross_to_the_host(emulated, name):
    with record() as activity:
        TREE_WORKLOADS[name](emulated)
    assert max(activity.to_host) < N_ROWS


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (GradientBoostingRegressor, {"n_estimators": 1}),
        (DecisionTreeRegressor, {}),
        (ExtraTreesRegressor, {"n_estimators": 3}),
        (RandomForestRegressor, {"n_estimators": 3}),
        (RandomForestRegressor, {"n_estimators": 3, "categorical_features": [0]}),
        (ExtraTreesRegressor, {"n_estimators": 3, "categorical_features": [0], "max_features": 3}),
        (GradientBoostingRegressor, {"n_estimators": 1, "max_features": 3}),
        (GradientBoostingRegressor, {"n_estimators": 1, "max_leaf_nodes": 20}),
        (GradientBoostingRegressor, {"n_estimators": 1, "max_bins": None, "subsample": 0.8}),
        (DecisionTreeRegressor, {"ccp_alpha": 0.001}),
        (RandomForestRegressor, {"n_estimators": 2, "max_leaf_nodes": 20}),
        (RandomForestRegressor, {"n_estimators": 2, "max_bins": None}),
        (ExtraTreesRegressor, {"n_estimators": 2, "bootstrap": True}),
        (DecisionTreeRegressor, {"max_bins": None, "categorical_features": [0], "max_features": 3}),
    ],
)
def test_a_level_costs_few_launches_and_waits(emulated, model, parameters):
    X = np.random.default_rng(0).normal(size=(1000, 6))
    X[:, 0] = np.round(X[:, 0])
    X, y = emulated.asarray(X), emulated.asarray(X.sum(axis=1))
    costs = []
    for depth in range(1, 7):
        with record() as activity:
            model(max_depth=depth, random_state=0, **parameters).fit(X, y)
        costs.append((activity.launches.total(), activity.waits.total()))
    most_launches, most_waits = np.diff(costs, axis=0).max(axis=0)
    assert most_launches <= 12
    assert most_waits <= 1


@pytest.mark.parametrize("parameters", [{}, {"max_bins": None}, {"max_bins": 2}])
@pytest.mark.parametrize("model", [DecisionTreeRegressor, RandomForestRegressor])
def test_nodes_that_need_a_second_search_get_it(xp, model, parameters, monkeypatch):
    # A drawn feature is often constant or an idle category, in large nodes and small ones.
    rng = np.random.default_rng(0)
    X = np.c_[np.zeros(700), rng.integers(0, 6, 700), rng.integers(0, 40, 700), np.ones(700)]
    y = np.sin(X[:, 2] / 5) + rng.normal(size=700) / 9
    trees = {"n_estimators": 3} if model is RandomForestRegressor else {}
    model = model(max_depth=5, max_features=1, categorical_features=[1], random_state=0, **trees)
    expected = model.set_params(**parameters).fit(X, y).predict(X)
    monkeypatch.setattr(grower, "avoids_waits", lambda like: True)
    with np.errstate(invalid="ignore"):
        found = model.fit(xp.asarray(X), xp.asarray(y)).predict(X)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (DecisionTreeRegressor, {"max_bins": None, "max_leaf_nodes": 12}),
        (RandomForestRegressor, {"n_estimators": 3, "max_bins": None, "ccp_alpha": 0.01}),
        (RandomForestRegressor, {"n_estimators": 3, "max_features": 1, "max_leaf_nodes": 9}),
        (ExtraTreesRegressor, {"n_estimators": 2, "max_features": 1, "bootstrap": True}),
        (GradientBoostingRegressor, {"n_estimators": 2, "max_features": 1, "max_leaf_nodes": 9}),
    ],
)
def test_looking_ahead_finds_the_same_trees_with_whole_weights(xp, model, parameters):
    rng = np.random.default_rng(1)
    X = np.c_[np.zeros(400), rng.integers(0, 6, 400), rng.normal(size=400)]
    y, weights = np.sin(3 * X[:, 2]) + rng.normal(size=400) / 9, rng.integers(1, 9, 400)
    model = model(max_depth=5, categorical_features=[1], random_state=0, **parameters)
    expected = model.fit(X, y, weights).predict(X)
    found = model.fit(*map(xp.asarray, (X, y, weights))).predict(X)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("model", "n_searches"), [(GradientBoostingRegressor, 2), (RandomForestRegressor, 4)]
)
def test_each_further_search_of_large_nodes_costs_one_wait(emulated, model, n_searches):
    def waits(X):
        with record() as activity:
            model(n_estimators=1, max_depth=1, max_features=1).fit(X, X[:, 0] + y)
        return activity.waits.total()

    X = np.random.default_rng(0).normal(size=(300, 2))
    y = emulated.asarray(X.sum(axis=1))
    # No search can split constant features, so all are tried.
    assert waits(emulated.asarray(X * 0)) - waits(emulated.asarray(X)) <= n_searches - 1


def test_predicting_takes_one_launch(emulated):
    X, y = map(emulated.asarray, table(200, mixed=False)[:2])
    model = RandomForestRegressor(5, max_depth=3).fit(X, y)
    with record() as activity:
        model.predict(X)
    assert activity.launches.total() == 1
    assert activity.waits.total() <= 1


@pytest.mark.parametrize("max_leaf_nodes", range(2, 9))
def test_the_last_split_that_a_leaf_quota_allows_is_made(xp, max_leaf_nodes):
    X, y, _ = table(100, mixed=False)
    model = DecisionTreeRegressor(max_leaf_nodes=max_leaf_nodes, random_state=0)
    assert model.fit(xp.asarray(X), xp.asarray(y)).get_n_leaves() == max_leaf_nodes
