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
    ("model", "parameters", "waits"),
    [
        (GradientBoostingRegressor, {"n_estimators": 1}, 1),
        (DecisionTreeRegressor, {}, 3),
        (ExtraTreesRegressor, {"n_estimators": 3}, 4),
        (RandomForestRegressor, {"n_estimators": 3}, 5),
    ],
)
def test_a_level_costs_few_launches_and_waits(emulated, model, parameters, waits):
    # Continuous features, so that no node needs a second search.
    X = np.random.default_rng(0).normal(size=(1000, 6))
    X, y = emulated.asarray(X), emulated.asarray(X.sum(axis=1))
    costs = []
    for depth in range(1, 7):
        with record() as activity:
            model(max_depth=depth, random_state=0, **parameters).fit(X, y)
        costs.append((activity.launches.total(), activity.waits.total()))
    most_launches, most_waits = np.diff(costs, axis=0).max(axis=0)
    assert most_launches <= 12
    assert most_waits <= waits


def test_predicting_takes_one_launch(emulated):
    X, y = map(emulated.asarray, table(200, mixed=False)[:2])
    model = RandomForestRegressor(5, max_depth=3).fit(X, y)
    with record() as activity:
        model.predict(X)
    assert activity.launches.total() == 1
    assert activity.waits.total() <= 1
