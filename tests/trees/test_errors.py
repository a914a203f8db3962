"""Bad input gets an error that names its cause, and leaves the model as it was."""

import re

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.exceptions import NotFittedError

import gpureg
from tests.trees.reference import boosting, every_model, extra, forest, regression, tree

X, y = regression(40)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def spoiled(array, value):
    array = array.copy()
    array.flat[2] = value
    return array


@every_model
def test_every_parameter_is_checked(make):
    for name in make().get_params():
        with pytest.raises((ValueError, TypeError), match=name):
            make(**{name: "nonsense"}).fit(X, y)


@pytest.mark.parametrize(
    ("make", "params"),
    [
        (tree, {"max_depth": 0}),
        (tree, {"max_depth": 2.5}),
        (tree, {"min_samples_split": 1}),
        (tree, {"min_samples_leaf": 0}),
        (tree, {"min_samples_leaf": 1.0}),
        (tree, {"min_weight_fraction_leaf": 0.6}),
        (tree, {"max_features": 0}),
        (tree, {"max_features": 1.5}),
        (tree, {"max_leaf_nodes": 1}),
        (tree, {"ccp_alpha": -1}),
        (tree, {"min_impurity_decrease": np.nan}),
        (tree, {"monotonic_cst": [1, 0]}),
        (tree, {"monotonic_cst": [2, 0, 0, 0]}),
        (tree, {"monotonic_cst": {"zebra": 1}}),
        (tree, {"monotonic_cst": [1, 0, 0, 0], "categorical_features": [0]}),
        (tree, {"max_bins": 16, "splitter": "random"}),
        (tree, {"random_state": -1}),
        (forest, {"n_estimators": 0}),
        (forest, {"max_bins": 1}),
        (forest, {"max_samples": 0.0}),
        (extra, {"max_samples": 10}),
        (extra, {"oob_score": True}),
        (extra, {"oob_importance": True}),
        (boosting, {"learning_rate": -0.1}),
        (boosting, {"learning_rate": 1e80}),
        (boosting, {"subsample": 0}),
        (boosting, {"reg_lambda": -1}),
        (boosting, {"tweedie_power": 2.5}),
        (boosting, {"quantile": 1}),
        (boosting, {"quantile": 0.2, "alpha": 0.3, "loss": "quantile"}),
        (boosting, {"quantile": 0.2}),
        (boosting, {"tweedie_power": 1.2, "loss": "poisson"}),
        (boosting, {"validation_fraction": 1e-9, "n_iter_no_change": 2}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_bad_parameter_is_named(make, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make(**params).fit(X, y)


@every_model
def test_bad_data_is_named_and_the_last_fit_survives(make):
    model = make().fit(X, y)
    expected = model.predict(X)
    for arguments, message in [
        ((spoiled(X, np.inf), y), r"X.*infinity.*2|X.*2.*infinity"),
        ((FRAME.assign(c=-np.inf), y), "'c'"),
        ((X[:, :2], spoiled(y, np.nan)), "y.*NaN"),
        ((X, spoiled(y, np.inf)), "y.*infinity"),
        ((X, spoiled(y, 1e200)), "y has values beyond"),
        ((X, y[:-1]), "40 rows, but y"),
        ((X, y[:, None, None]), "y must have shape"),
        ((X[:, 0], y), "2D"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, y, spoiled(y**2, np.nan)), "sample_weight.*NaN"),
        ((X, y, spoiled(y**2, -1)), "sample_weight is negative"),
        ((X, y, 0 * y), "sample_weight is zero"),
        ((X, array_api_strict.asarray(y)), "one device"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises((TypeError, ValueError), match="toarray"):
        model.fit(csr_matrix(X), y)
    with pytest.raises(ValueError, match="3 features"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match="infinity"):
        model.predict(spoiled(X, np.inf))
    assert_array_equal(model.predict(X), expected)


@every_model
def test_results_before_fit_say_so(make):
    model = make()
    for name in ("predict", "apply", "predict_trees", "staged_predict", "decision_path"):
        if hasattr(model, name):
            with pytest.raises(NotFittedError):
                getattr(model, name)(X)
    for name in ("feature_importances_", "trees_"):
        with pytest.raises(NotFittedError):
            getattr(model, name)


@pytest.mark.parametrize(
    ("loss", "targets", "message"),
    [
        ("poisson", y, "non-negative y"),
        ("tweedie", 0 * y, "all zero"),
        ("gamma", np.maximum(y, 0), "positive y"),
    ],
)
def test_a_log_link_refuses_targets_outside_its_range(loss, targets, message):
    with pytest.raises(ValueError, match=message):
        boosting(loss=loss).fit(X, targets)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": y[:5]}, "offset has shape"),
        ({"offset": X}, "offset has shape"),
        ({"offset": spoiled(y, -np.inf)}, "offset"),
        ({"offset": 1e4 * np.arange(40)}, "a logarithm"),
        ({"eval_set": [X, y]}, "eval_set must be a tuple"),
        ({"eval_set": (X[:, :2], y)}, "In eval_set: X has 2 features"),
        ({"eval_set": (X, X)}, "In eval_set: y has 4 targets"),
        ({"eval_set": tuple(map(array_api_strict.asarray, (X, y)))}, "eval_set is on"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_a_bad_argument_of_boosting_is_named(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        boosting(loss="gamma").fit(X, y**2, **arguments)


def test_bad_requests_for_quantiles_are_named():
    model = forest().fit(X, y)
    for quantiles in (95, [], [[0.5]], [np.nan], "median"):
        with pytest.raises(ValueError, match="quantiles must be"):
            model.predict_quantiles(X, quantiles)
    with pytest.raises(ValueError, match="keep_targets"):
        forest(keep_targets=False).fit(X, y).predict_quantiles(X, 0.5)


def test_draws_far_beyond_the_rows_are_refused():
    X = np.arange(40.0).reshape(20, 2)
    with pytest.raises(ValueError, match="as a number of rows"):
        gpureg.RandomForestRegressor(max_samples=0.1).fit(X, X[:, 0], np.full(20, 1e6))


def test_targets_whose_squares_underflow_are_refused():
    X = np.arange(40.0).reshape(20, 2)
    with pytest.raises(ValueError, match="Rescale"):
        gpureg.GradientBoostingRegressor().fit(X, X[:, 0] * 1e-160)


def test_a_warm_start_cannot_change_which_columns_are_categories():
    X = np.arange(40.0).reshape(20, 2)
    model = gpureg.RandomForestRegressor(2, warm_start=True).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="categorical_features"):
        model.set_params(n_estimators=4, categorical_features=[0]).fit(X, X[:, 0])
