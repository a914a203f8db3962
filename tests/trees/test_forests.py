"""Bagging, out-of-bag results and quantiles, against naive versions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

from gpureg.ops.devices import place_of, to_numpy
from tests.trees.reference import assert_same_trees, extra, forest, regression, tree

X, y = regression(300)
QUERIES = regression(25, seed=1)[0]
WEIGHTS = {
    "none": None,
    "whole": np.arange(300) % 3,
    "real": np.random.default_rng(0).uniform(0.5, 2, 300),
}
both_forests = pytest.mark.parametrize("make", [forest, extra])


def drawn(model):
    """Return (trees, rows) flags: a full tree returns a target exactly only if it drew the row."""
    return model.predict_trees(X) == y


@both_forests
def test_the_prediction_is_the_mean_of_different_trees(make):
    model = make().fit(X, y)
    by_tree = model.predict_trees(QUERIES)
    assert by_tree.shape == (5, 25)
    assert len(np.unique(by_tree, axis=0)) == 5
    assert_allclose(model.predict(QUERIES), by_tree.mean(axis=0))
    assert model.fit(X, np.column_stack([y, -y])).predict_trees(QUERIES).shape == (5, 25, 2)


def test_without_draws_a_forest_is_the_exact_tree():
    model = forest(bootstrap=False, max_features=None, max_bins=None, min_samples_leaf=20)
    expected = tree(min_samples_leaf=20).fit(X, y).predict(QUERIES)
    assert_allclose(model.fit(X, y).predict(QUERIES), expected)


def test_a_bootstrap_tree_is_the_tree_of_the_rows_that_it_drew():
    model = forest(max_features=None).fit(X, y)
    for nodes, leaves, rows in zip(model.trees_, model.apply(X).T, drawn(model), strict=True):
        copies = nodes.weighted_n_node_samples[leaves] * rows
        expected = tree(max_depth=1).fit(X, y, copies).tree_
        assert_allclose(nodes.value[0], expected.value[0])
        assert_allclose(nodes.gain[0], expected.gain[0], rtol=0.02)


@pytest.mark.parametrize(("max_samples", "draws"), [(None, 300), (0.5, 150), (40, 40), (2.0, 600)])
def test_a_tree_draws_max_samples_rows_with_replacement(max_samples, draws):
    trees = forest(n_estimators=50, max_samples=max_samples, max_depth=1).fit(X, y).trees_
    assert {nodes.weighted_n_node_samples[0] for nodes in trees} == {draws}
    distinct = np.mean([nodes.n_node_samples[0] for nodes in trees])
    assert distinct == pytest.approx(300 * (1 - (1 - 1 / 300) ** draws), rel=0.02)


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = WEIGHTS["whole"]
    share = drawn(forest(n_estimators=100).fit(X, y, weights)).mean(axis=0)
    assert not share[weights == 0].any()
    for weight in (1, 2):
        expected = 1 - (1 - weight / 300) ** 200
        assert share[weights == weight].mean() == pytest.approx(expected, abs=0.02)


def test_extra_trees_draw_thresholds_uniformly_over_values():
    rows = np.exp(3 * X[:, :1])
    trees = extra(n_estimators=500, max_depth=1).fit(rows, y).trees_
    thresholds = [nodes.threshold[0] for nodes in trees]
    assert kstest(thresholds, "uniform", (rows.min(), np.ptp(rows))).pvalue > 0.001


@both_forests
@pytest.mark.parametrize("weights", WEIGHTS)
def test_out_of_bag_results_come_from_the_trees_that_never_drew_a_row(make, weights):
    weights = WEIGHTS[weights]
    model = make(n_estimators=60, bootstrap=True, oob_score=True).fit(X, y, weights)
    expected = np.average(model.predict_trees(X), axis=0, weights=~drawn(model))
    assert_allclose(model.oob_prediction_, expected)
    assert_allclose(model.oob_score_, r2_score(y, expected, sample_weight=weights))
    assert_allclose(model.oob_mse_, mean_squared_error(y, expected, sample_weight=weights))


def test_rows_that_every_tree_drew_are_left_out_of_the_score():
    with pytest.warns(UserWarning, match="Every tree drew") as caught:
        model = forest(n_estimators=2, oob_score=mean_absolute_error).fit(X, y)
    assert caught[0].filename == __file__
    judged = ~drawn(model).all(axis=0)
    assert_array_equal(np.isfinite(model.oob_prediction_), judged)
    assert_allclose(model.oob_score_, np.abs(y - model.oob_prediction_)[judged].mean())
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_out_of_bag_importance_matches_a_naive_shuffle():
    model = forest(n_estimators=60, oob_importance=True).fit(X, y)
    rng, left_out, rises = np.random.default_rng(0), ~drawn(model), np.zeros(4)
    for feature in np.arange(4).repeat(10):
        shuffled = X.copy()
        shuffled[:, feature] = rng.permutation(X[:, feature])
        errors = (model.predict_trees(shuffled) - y) ** 2 - (model.predict_trees(X) - y) ** 2
        rises[feature] += np.average(errors, axis=1, weights=left_out).mean() / 10
    assert_allclose(model.oob_importances_, rises, rtol=0.1, atol=0.15)
    shuffles = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert shuffles.importances_mean.argmax() == model.oob_importances_.argmax() == 0


@both_forests
def test_importances_are_the_mean_decrease_in_impurity(make):
    model, shares = make().fit(X, y), []
    for nodes in model.trees_:
        spread, inner = nodes.impurity * nodes.weighted_n_node_samples, nodes.feature >= 0
        fall = spread - spread[nodes.children_left] - spread[nodes.children_right]
        shares.append(np.bincount(nodes.feature[inner], fall[inner]) / fall[inner].sum())
    assert_allclose(model.feature_importances_, np.mean(shares, axis=0))


def meinshausen(model, targets, weights, quantiles):
    weights = np.ones(len(targets)) if weights is None else weights
    order = np.flatnonzero(weights)[np.argsort(targets[weights > 0])]
    residents, results = model.apply(X), []
    for leaves in model.apply(QUERIES):
        share = (residents == leaves) * weights[:, None]
        cumulative = np.cumsum((share / share.sum(axis=0)).mean(axis=1)[order])
        goals = np.maximum(np.array(quantiles) - 1e-10, 1e-12)
        results.append(targets[order][np.searchsorted(cumulative, goals)])
    return np.array(results)


@pytest.fixture(params=[0, np.inf], ids=["bisection", "sorting"])
def either_method(request, monkeypatch):
    monkeypatch.setattr("gpureg.trees.quantiles._PROBE_COST", request.param)


@both_forests
@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("min_samples_leaf", [1, 10])
def test_quantiles_are_meinshausens(make, weights, min_samples_leaf):
    quantiles = [0.5, 0, 0.05, 0.2, 0.95, 1]
    model = make(min_samples_leaf=min_samples_leaf).fit(X, y, WEIGHTS[weights])
    expected = meinshausen(model, y, WEIGHTS[weights], quantiles)
    assert_array_equal(model.predict_quantiles(QUERIES, quantiles), expected)
    assert_array_equal(model.predict_quantiles(QUERIES, 0.5), expected[:, 0])
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_quantiles(QUERIES[:1], quantiles), expected[:1])


@pytest.mark.usefixtures("either_method")
def test_quantiles_of_several_targets():
    targets = np.column_stack([y, X[:, 2]])
    model = forest(min_samples_leaf=5).fit(X, targets)
    expected = [meinshausen(model, column, None, [0.1, 0.5, 0.9]) for column in targets.T]
    assert_array_equal(model.predict_quantiles(QUERIES, [0.1, 0.5, 0.9]), np.stack(expected, -1))


def test_an_interval_covers_held_out_rows():
    rows, targets = regression(4000)
    model = forest(n_estimators=50).fit(rows[:3000], targets[:3000])
    low, high = model.predict_quantiles(rows[3000:], [0.05, 0.95]).T
    assert 0.85 < np.mean((low <= targets[3000:]) & (targets[3000:] <= high)) < 0.99
    assert np.mean(high - low) < 0.6 * np.ptp(np.quantile(targets, [0.05, 0.95]))


@pytest.mark.usefixtures("either_method")
def test_every_result_is_the_same_on_any_device(xp):
    def results(convert):
        model = forest(n_estimators=3, max_depth=2, max_samples=5, oob_score=True)
        model.set_params(oob_importance=True)
        model.fit(convert(X[:30]), convert(y[:30]), convert(WEIGHTS["whole"][:30] * 1.0))
        queries = convert(QUERIES)
        return [
            *(model.oob_prediction_, model.oob_importances_, model.feature_importances_),
            *(model.predict_trees(queries), model.predict_quantiles(queries, [0.2, 0.7])),
            model.apply(queries),
        ]

    for found, expected in zip(results(xp.asarray), results(np.asarray), strict=True):
        assert place_of(found) == place_of(xp.asarray(y))
        assert_allclose(to_numpy(found), expected, atol=1e-12)


@both_forests
def test_a_warm_start_equals_one_fit(make):
    params = {"bootstrap": True, "max_samples": 0.2, "categorical_features": [2]}
    rows = np.column_stack([X[:, :2], X[:, 2].round()])
    once = make(n_estimators=12, oob_score=True, **params).fit(rows, y)
    twice = make(warm_start=True, **params).fit(rows, y)
    twice = pickle.loads(pickle.dumps(twice))
    twice.set_params(n_estimators=12, oob_score=True).fit(rows, y)
    assert_same_trees(twice, once)
    assert_array_equal(twice.oob_prediction_, once.oob_prediction_)
    assert_array_equal(twice.predict_quantiles(rows, 0.3), once.predict_quantiles(rows, 0.3))
    with pytest.warns(UserWarning, match="adds no tree") as caught:
        twice.fit(rows, y)
    assert caught[0].filename == __file__
    assert_same_trees(twice, once)
    with pytest.raises(ValueError, match="below the 12 trees"):
        twice.set_params(n_estimators=3).fit(rows, y)


@pytest.mark.usefixtures("either_method")
def test_a_warm_start_on_other_rows_keeps_the_old_trees():
    model = forest(warm_start=True).fit(X, y)
    before = model.predict_trees(QUERIES)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=10, oob_score=True).fit(X[:100], y[:100] + 100)
    model.set_params(oob_score=False).fit(X[:100], y[:100] + 100)
    assert_array_equal(model.predict_trees(QUERIES)[:5], before)
    low, high = model.predict_quantiles(QUERIES, [0.5, 0.51]).T
    assert low.max() < 50 < high.min()
