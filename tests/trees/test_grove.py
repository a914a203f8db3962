"""A forest's arrays are the same however its trees arrive."""

import numpy as np
import pytest

import gpureg
from gpureg.ops.devices import read_only
from gpureg.ops.portable.walk import find_leaves
from gpureg.trees.grove import Grove
from gpureg.trees.levels import join


def table(n_rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 4))
    X[:, 1], X[::9, 2] = random.integers(6, size=n_rows), np.nan
    return X, X[:, 0] + np.sin(X[:, 1]) + random.normal(size=n_rows)


@pytest.mark.parametrize("seed", range(10))
def test_trees_of_any_size_in_any_order_are_kept_as_if_joined(seed):
    random, (X, y) = np.random.default_rng(seed), table(200)
    models = [
        gpureg.DecisionTreeRegressor(max_depth=int(depth), categorical_features=[1])
        for depth in random.integers(1, 8, size=7)
    ]
    batches, grove = [model.fit(X, y)._trees.arrays for model in models], Grove(range(3, 10))
    for number in random.permutation(7):
        grove.add(3 + number, batches[number])
    for found, expected in zip(grove.trees(), join(batches), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"bootstrap": False}, {"max_leaf_nodes": 40}, {"min_samples_split": 10**6}],
    ids=str,
)
def test_leaves_read_off_the_partition_are_those_that_a_walk_finds(options):
    X, y = table(5000)
    forest = gpureg.RandomForestRegressor(3, categorical_features=[1], **options).fit(X, y)
    walked = find_leaves(read_only(X), forest._trees.arrays, 0, 3)
    np.testing.assert_array_equal(forest._residents.arrays[0].leaves, walked)
