"""The exact tree against scikit-learn's and against hand arithmetic, and its node arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor as Peer

from tests.trees.reference import boosting, every_model, leaf_of, regression, squares, tree

X, y = regression(2000)
HELD_OUT = regression(500, seed=1)[0]
RNG = np.random.default_rng(2)
WEIGHTS = {"none": None, "whole": RNG.integers(1, 4, 2000), "real": RNG.exponential(size=2000)}


def test_float32_predictions_are_scikit_learns():
    rows, queries = X.astype(np.float32), HELD_OUT.astype(np.float32)
    found = tree(min_samples_leaf=20).fit(rows, y).predict(queries)
    assert_allclose(found, Peer(min_samples_leaf=20).fit(rows, y).predict(queries), atol=1e-12)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 4},
        {"min_samples_split": 150},
        {"min_samples_split": 0.1, "min_samples_leaf": 0.02},
        {"min_weight_fraction_leaf": 0.03},
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 31},
        {"max_leaf_nodes": 20, "max_depth": 5},
        {"min_impurity_decrease": 0.005},
        {"ccp_alpha": 0.005},
        {"ccp_alpha": 0.02, "max_leaf_nodes": 40},
        {"ccp_alpha": 100.0},
        {"monotonic_cst": [1, 0, 0, 0], "max_depth": 2},
    ],
    ids=str,
)
def test_limits_mean_what_scikit_learns_do(params, weights):
    params = {"min_samples_leaf": 20} | params
    ours, peer = (m(**params).fit(X, y, WEIGHTS[weights]) for m in (tree, Peer))
    assert_allclose(ours.predict(HELD_OUT), peer.predict(HELD_OUT), atol=1e-10)
    assert (ours.get_depth(), ours.get_n_leaves()) == (peer.get_depth(), peer.get_n_leaves())
    assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=1e-8)
    for name in ("impurity", "n_node_samples", "weighted_n_node_samples", "threshold"):
        found, expected = (np.sort(getattr(m.tree_, name)) for m in (ours, peer))
        assert_allclose(found, expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "params", [{}, {"ccp_alpha": 0.01}, {"min_impurity_decrease": 0.01}], ids=str
)
def test_several_targets_share_one_tree(params):
    targets = np.column_stack([y, X[:, 2] ** 2, 5 - X[:, 3]])
    ours, peer = (m(min_samples_leaf=20, **params).fit(X, targets) for m in (tree, Peer))
    assert_allclose(ours.predict(HELD_OUT), peer.predict(HELD_OUT), atol=1e-10)
    assert ours.tree_.value.shape == peer.tree_.value.shape
    assert_allclose(ours.tree_.impurity[0], targets.var(axis=0).mean())


def test_missing_values_take_scikit_learns_directions():
    rows, targets = regression(2000, missing=0.2)
    ours, peer = (m(min_samples_leaf=20, max_depth=5).fit(rows, targets) for m in (tree, Peer))
    assert_allclose(ours.predict(rows), peer.predict(rows), atol=1e-10)


def test_a_full_tree_learns_xor(xp):
    rows, targets = xp.asarray([[0.0, 0], [0, 1], [1, 0], [1, 1]]), xp.asarray([0.0, 1, 1, 0])
    assert xp.all(tree().fit(rows, targets).predict(rows) == targets)


def test_a_full_tree_returns_its_targets_exactly():
    assert_array_equal(tree().fit(X, y).predict(X), y)
    assert_array_equal(tree(max_bins=4).fit(X, y).predict(X), y)
    assert_array_equal(tree(splitter="random").fit(X, y).predict(X), y)


def test_a_threshold_is_midway_between_the_nodes_own_values():
    rows = [[0, 0.0], [0, 10], [1, 1], [1, 3]]
    nodes = tree().fit(rows, [0, 1, 100, 101]).tree_
    assert_array_equal(nodes.feature, [0, 1, 1, -2, -2, -2, -2])
    assert_array_equal(nodes.threshold[:3], [0.5, 5, 2])
    assert_array_equal(nodes.parent, [-1, 0, 0, 1, 1, 2, 2])
    assert repr(nodes) == "<Tree of 4 leaves and depth 2>"
    assert_allclose(nodes.gain[:3], [10_000, 0.5, 0.5])


def test_decision_path_marks_the_rows_of_every_node():
    model = tree(max_leaf_nodes=25).fit(X, y)
    visits, nodes = model.decision_path(X).toarray().astype(bool), model.tree_
    assert_array_equal(visits.sum(axis=0), nodes.n_node_samples)
    assert visits[np.arange(len(X)), model.apply(X)].all()
    assert_allclose([y[rows].mean() for rows in visits.T], nodes.value[:, 0, 0])
    spread, inner = np.array([squares(y[rows]) for rows in visits.T]), nodes.children_left >= 0
    fall = spread - spread[nodes.children_left] - spread[nodes.children_right]
    assert_allclose(nodes.gain[inner], fall[inner])


@every_model
def test_the_node_arrays_reproduce_apply_and_predict(make):
    rows, targets = regression(900, missing=0.1)
    rows[:, 1], rows[:, 2] = (3 * rows[:, 1]).round(), np.arange(900) % 400
    targets = targets + 5 * (rows[:, 2] % 2)
    model = make(categorical_features=[1, 2], max_depth=5).fit(rows, targets)
    assert any(nodes.is_categorical.any() for nodes in model.trees_)
    queries = rows[:60].copy()
    queries[:10, 1:3] = 1234
    leaves = [[leaf_of(t, row, model.categories_) for row in queries] for t in model.trees_]
    assert_array_equal(model.apply(queries).reshape(60, -1).T, leaves)
    values = np.array([t.value[at, 0, 0] for t, at in zip(model.trees_, leaves, strict=True)])
    expected = model.baseline_ + values.sum(axis=0) if make is boosting else values.mean(axis=0)
    assert_allclose(model.predict(queries), expected)


def test_changing_the_node_arrays_changes_no_prediction():
    model = tree(max_depth=3).fit(X, y)
    expected = model.predict(X)
    model.tree_.value[:], model.tree_.threshold[:] = 0, 0
    assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match="does not split on categories"):
        model.tree_.left_categories(0)
