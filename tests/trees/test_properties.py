"""What holds for any table, tried on seeded random ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.trees.reference import (
    NODE_ARRAYS,
    assert_same_trees,
    boosting,
    every_model,
    extra,
    forest,
    regression,
    tree,
    without_draws,
)

pytestmark = pytest.mark.parametrize("seed", range(6))
LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma"]


def random_table(seed):
    """Return rows with ties and gaps, whose last column is a category, and positive targets."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(20, 900))
    X, y = regression(size, seed=seed, missing=rng.choice([0, 0.2]))
    X[:, 1] = X[:, 1].round(1)
    level = rng.integers(rng.choice([3, 30, 600]), size=size)
    return np.column_stack([X, level]), np.exp((y + level % 3) / 5), rng


def model_for(make, seed, **params):
    params |= {"loss": LOSSES[seed]} if make is boosting else {}
    return without_draws(make, categorical_features=[4], random_state=seed, **params)


@every_model
def test_the_order_of_the_rows_changes_nothing(make, seed):
    X, y, rng = random_table(seed)
    weights, order = rng.uniform(0.5, 2, len(y)), rng.permutation(len(y))
    shuffled = model_for(make, seed).fit(X[order], y[order], weights[order])
    assert_same_trees(shuffled, model_for(make, seed).fit(X, y, weights))


@pytest.mark.parametrize("make", [tree, forest, boosting])
def test_a_monotone_change_of_a_feature_keeps_the_partition(make, seed):
    X, y, _ = random_table(seed)
    X[:, :4] = X[:, :4].round(1)  # Bins follow the values' range unless each value has its own.
    changed = np.column_stack([np.exp(X[:, 0]), X[:, 1] ** 3, 5 * X[:, 2] - 1e3, X[:, 3:]])
    found = model_for(make, seed).fit(changed, y).predict(changed)
    assert_array_equal(found, model_for(make, seed).fit(X, y).predict(X))


@every_model
def test_a_whole_weight_is_that_many_copies(make, seed):
    X, y, rng = random_table(seed)
    weights = rng.integers(4, size=len(y))
    copied = model_for(make, seed).fit(X.repeat(weights, axis=0), y.repeat(weights))
    weighted = model_for(make, seed).fit(X, y, weights)
    for one, other in zip(weighted.trees_, copied.trees_, strict=True):
        for name in set(NODE_ARRAYS) - {"n_node_samples"}:
            assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
    assert_array_equal(weighted.predict(X), copied.predict(X))


@every_model
def test_rows_of_weight_zero_change_nothing(make, seed):
    X, y, rng = random_table(seed)
    weights = rng.uniform(0.5, 2, len(y)) * (rng.random(len(y)) < 0.7)
    kept, wild_X, wild_y = weights > 0, X.copy(), y.copy()
    wild_X[~kept], wild_y[~kept] = 1e30 * rng.normal(size=((~kept).sum(), 5)), -1e200
    params = {"categorical_features": [4]} | ({"subsample": 0.7} if make is boosting else {})
    expected = make(**params).fit(X[kept], y[kept], weights[kept]).predict(wild_X)
    assert_array_equal(make(**params).fit(wild_X, wild_y, weights).predict(wild_X), expected)


@every_model
def test_a_monotonic_constraint_holds_everywhere(make, seed):
    X, y, rng = random_table(seed)
    targets = np.column_stack([y, y[::-1]]) if seed % 2 else y
    signs = [1, -1, int(rng.choice([-1, 1])), 0, 0]
    params = {"loss": LOSSES[seed]} if make is boosting else {}
    model = make(monotonic_cst=signs, categorical_features=[4], **params)
    model.fit(X, targets, rng.uniform(0.5, 2, len(y)))
    assert np.ptp(model.predict(X)) > 0
    for feature in range(3):
        lines = X[:20].repeat(80, axis=0)
        lines[:, feature] = np.tile(np.linspace(-4, 4, 80), 20)
        steps = np.diff(model.predict(lines).reshape(20, 80, -1), axis=1)
        assert (steps * signs[feature] >= 0).all()


@every_model
def test_limits_on_size_hold_in_every_tree(make, seed):
    X, y, rng = random_table(seed)
    leaves, rows, depth = (int(rng.integers(2, high)) for high in (20, 8, 7))
    params = {"max_leaf_nodes": leaves, "min_samples_leaf": rows, "max_depth": depth}
    model = make(categorical_features=[4], **params).fit(X, y, rng.integers(1, 5, len(y)))
    for nodes in model.trees_:
        assert 1 < nodes.n_leaves <= leaves
        assert nodes.max_depth <= depth
        assert nodes.n_node_samples.min() >= rows
        inner, counts = nodes.children_left >= 0, nodes.n_node_samples
        children = counts[nodes.children_left] + counts[nodes.children_right]
        assert_array_equal(counts[inner], children[inner])


@pytest.mark.parametrize("make", [tree, forest, extra])
def test_every_leaf_is_the_weighted_mean_of_its_rows(make, seed):
    X, y, rng = random_table(seed)
    weights = rng.lognormal(sigma=2, size=len(y))
    model = model_for(make, seed, ccp_alpha=1e-4).fit(X, y, weights)
    for nodes, leaves in zip(model.trees_, model.apply(X).reshape(len(y), -1).T, strict=True):
        sums, totals = (np.bincount(leaves, w)[leaves] for w in (weights * y, weights))
        assert_allclose(nodes.value[leaves, 0, 0], sums / totals)
