"""Awkward numbers, rare values and gaps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpureg.ops.devices import to_numpy
from tests.trees.reference import (
    boosting,
    every_model,
    extra,
    forest,
    regression,
    tree,
    without_draws,
)


def eager(make, **params):
    """Return a model that fits what it can separate in one step."""
    if make is boosting:
        params = {"learning_rate": 1, "reg_lambda": 0} | params
    return without_draws(make, **params | ({} if make is tree else {"n_estimators": 1}))


@every_model
@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30, 2.0**-150, 2.0**150])
def test_predictions_scale_with_y(make, unit):
    X, y = regression(500)
    X[:, 1] = (3 * X[:, 1]).round()
    model = make(categorical_features=[1])
    expected = model.fit(X, y).predict(X) * unit
    assert_array_equal(model.fit(X, y * unit).predict(X), expected)


@every_model
def test_a_large_mean_does_not_hide_small_differences(make):
    X, y = regression(500)
    y = (y * 64).round() / 64
    expected = make().fit(X, y).score(X, y)
    assert make().fit(X, y + 1e12).score(X, y + 1e12) == pytest.approx(expected, abs=0.01)


def test_a_forest_stays_within_the_range_of_many_float32_targets():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(3_000_000, 1)).astype(np.float32)
    y = 5000.1 + X[:, 0] / 1024
    predicted = forest(n_estimators=3, keep_targets=False).fit(X, y).predict(X[:100])
    assert_array_equal(predicted, y[:100])


@pytest.mark.parametrize("make", [tree, forest, extra])
def test_one_huge_target_does_not_erase_the_others(make):
    rng = np.random.default_rng(0)
    X = rng.integers(20, size=(1_000_000, 1)) * 1.0
    y = 1 + 1e-6 * X[:, 0]
    X[0], y[0] = 10.5, 1e9
    assert_array_equal(eager(make).fit(X, y).predict(X[:500]), y[:500])


def test_boosting_fits_the_rows_beside_a_huge_target():
    X = np.random.default_rng(0).integers(8, size=(1_000_000, 1)) * 1.0
    y = 1 + 1e-3 * X[:, 0]
    X[0], y[0] = 9, 1e9
    model = boosting(n_estimators=3, learning_rate=1, reg_lambda=0).fit(X, y)
    assert_allclose(model.predict(X[:500]), y[:500], rtol=1e-6)


@every_model
@pytest.mark.parametrize(
    "values",
    [
        np.arange(20240301, 20240309),
        np.arange(20240301.0, 20240309),
        [0, 3e-8],
        [0.052, 0.052000000000000005],
        [0, 5e-324],
        [-1.7e308, 1.7e308],
    ],
    ids=["int dates", "float dates", "tiny", "adjacent", "subnormal", "huge"],
)
def test_neighbouring_values_are_separated(xp, make, values):
    y = np.arange(len(values)) * 1.0
    X = xp.asarray(np.asarray(values)[:, None])
    assert_allclose(to_numpy(eager(make).fit(X, xp.asarray(y)).predict(X)), y, atol=1e-12)


@every_model
def test_a_rare_flag_is_found(make):
    X = np.zeros((1_000_000, 2))
    X[:, 0], X[::50_000, 1] = np.arange(1_000_000) % 1000, 1
    model = eager(make, max_features=None, max_depth=1).fit(X, 100 * X[:, 1])
    assert_allclose(model.predict(X[:2]), [100, 0], atol=1e-6)


def test_bins_keep_a_heavy_tail_and_a_frequent_value_apart():
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=2, size=(50_000, 1))
    model = boosting(n_estimators=20, reg_lambda=0)
    assert model.fit(X, X[:, 0]).score(X, X[:, 0]) > 0.99
    X[::10] = 1.0
    y = 1.0 * (X[:, 0] == 1)
    assert model.fit(X, y).score(X, y) > 0.98


def test_bins_follow_the_weights():
    X = np.linspace(0, 1, 20_000)[:, None]
    heavy = (X[:, 0] > 0.5) & (X[:, 0] < 0.51)
    model = eager(boosting, max_depth=None)
    plain, weighted = (model.fit(X, X[:, 0], w).predict(X[heavy]) for w in (None, 1 + 1e3 * heavy))
    assert len(np.unique(weighted)) > 10 * len(np.unique(plain))


@every_model
@pytest.mark.parametrize("value", [7.0, np.nan])
def test_constant_columns_give_the_mean(xp, make, value):
    X, y = xp.full((200, 3), value), xp.asarray(np.arange(200.0))
    model = eager(make).fit(X, y)
    assert_array_equal(to_numpy(model.predict(X)), 99.5)
    assert_array_equal(to_numpy(model.feature_importances_), 0)


@every_model
def test_one_row_is_enough(make):
    assert make().fit([[1.0, 2.0]], [3.0]).predict([[0.0, 0.0]]).tolist() == [3]


@pytest.mark.parametrize("make", [forest, extra, boosting])
def test_equally_useful_features_are_used_equally(make):
    X = (np.arange(40.0)[:, None] % 2).repeat(10, axis=1)
    params = {"learning_rate": 0.001} if make is boosting else {}
    model = make(n_estimators=1000, max_features=5, **params).fit(X, X[:, 0])
    assert_allclose(model.feature_importances_, 0.1, atol=0.035)


@every_model
@pytest.mark.parametrize("n_rows", [10, 400])
def test_drawing_goes_on_until_a_feature_can_split(xp, make, n_rows):
    X = np.ones((n_rows, 31))
    X[:, 17] = y = np.arange(n_rows) % 2.0
    model = eager(make, max_features=1).fit(xp.asarray(X), xp.asarray(y))
    assert_allclose(model.predict(X), y, atol=1e-12)


@every_model
@pytest.mark.parametrize("copies", [1, 50])
def test_missingness_alone_is_split_on(xp, make, copies):
    X, y = np.tile([2, 2, 2, np.nan, np.nan], copies)[:, None], np.tile([0.0, 0, 0, 1, 1], copies)
    model = eager(make).fit(xp.asarray(X), xp.asarray(y))
    assert_allclose(model.predict([[2], [np.nan], [1e300]]), [0, 1, 0], atol=1e-12)


@every_model
@pytest.mark.parametrize("categories", [None, [0]])
@pytest.mark.parametrize(("weights", "expected"), [([1, 1, 1], 0), ([1, 1, 2.5], 1)])
def test_a_new_gap_follows_the_heavier_child(xp, make, categories, weights, expected):
    given = [xp.asarray(np.array(a, float)) for a in ([[0], [0], [1]], [0, 0, 1], weights)]
    model = eager(make, categorical_features=categories).fit(*given)
    assert_allclose(to_numpy(model.predict(xp.full((1, 1), np.nan))), expected, atol=1e-12)


@pytest.mark.parametrize("make", [tree, forest, extra])
@pytest.mark.parametrize("unit", [2.0**-60, 2.0**60])
def test_only_the_ratios_of_weights_matter_to_means(make, unit):
    X, y = regression(500)
    weights = np.random.default_rng(0).uniform(0.5, 2, 500)
    expected = make().fit(X, y, weights).predict(X + 0.1)
    assert_array_equal(make().fit(X, y, weights * unit).predict(X + 0.1), expected)


def test_a_full_tree_fits_rows_of_very_different_weights():
    X, y = regression(500)
    weights = 10.0 ** np.random.default_rng(0).uniform(-20, 20, 500)
    assert_array_equal(tree().fit(X, y, weights).predict(X), y)


def test_a_very_deep_tree_needs_no_recursion():
    X, y = np.arange(1200.0)[:, None], np.arange(1200) % 2
    model = tree().fit(X, y)
    assert model.get_depth() > 1000
    assert_array_equal(model.predict(X), y)
