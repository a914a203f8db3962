"""`ScaledRegressor` does what scikit-learn's imputer, encoder and scalers do together."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR as ReferenceSVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpureg import SVR, KNeighborsRegressor, ScaledRegressor, to_device
from gpureg.ops.devices import place_of, to_numpy
from tests.comparison.tables import numbers, raw_table
from tests.estimator_checks import BY_DESIGN, run_check


class Recorder(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.weights_ = X, y, sample_weight
        return self

    def predict(self, X):
        self.queries_ = X
        return np.zeros(len(X))


def seen_by_model(X, y=None, weights=None, **options):
    y = np.arange(len(X)) if y is None else y
    return ScaledRegressor(Recorder(), **options).fit(X, y, weights).estimators_[0]


EXCUSED = BY_DESIGN | {
    "check_sample_weight_equivalence_on_dense_data": "weights are scaled to a mean of 1",
    "check_array_api_input": "is_categorical_ and categories_ stay on the host",
}


@parametrize_with_checks([ScaledRegressor(SVR())], expected_failed_checks=lambda _: EXCUSED)
def test_scikit_learns_checks(estimator, check):
    run_check(estimator, check)


def test_it_matches_a_scikit_learn_pipeline():
    (X, y), queries = raw_table(), raw_table(30, seed=1)[0]

    def plain(frame):
        seconds = (frame["sold"] - pd.Timestamp(0)).dt.total_seconds()
        return frame.assign(sold=seconds, city=frame["city"].fillna("?"))

    columns = make_column_transformer(
        (make_pipeline(StandardScaler(), SimpleImputer()), ["area", "sold", "lift"]),
        (MissingIndicator(), ["area"]),
        (OneHotEncoder(sparse_output=False), ["city", "grade"]),
    )
    svr = TransformedTargetRegressor(ReferenceSVR(tol=1e-8), transformer=StandardScaler())
    expected = make_pipeline(columns, svr).fit(plain(X), y).predict(plain(queries))
    assert_allclose(ScaledRegressor(SVR(tol=1e-8)).fit(X, y).predict(queries), expected, rtol=1e-5)


def test_the_encoding_by_hand():
    X = pd.DataFrame({"x": [1, 3, None, 1, 3], "c": ["a", "b", "a", "b", "once"], "same": "s"})
    model = ScaledRegressor(Recorder()).fit(X, [0, 0, 5, 10, 10])
    predicted = model.predict(pd.DataFrame({"x": [5, None], "c": ["new", "b"], "same": "t"}))
    seen = model.estimators_[0]
    # x, whether x is missing, a, b.
    rows = [[-1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [-1, 0, 0, 1], [1, 0, 0, 0]]
    assert_allclose(seen.X_, rows)
    assert_allclose(seen.queries_, [[3, 0, 0, 0], [0, 1, 0, 1]])
    assert_allclose(seen.y_, np.array([-5, -5, 0, 5, 5]) / 20**0.5)
    assert_allclose(predicted, 5)


def test_only_the_commonest_levels_get_a_column():
    levels = np.arange(100).repeat(np.arange(100) + 2)
    encoded = seen_by_model(levels[:, None], categorical_features=[0]).X_
    assert_array_equal(encoded.sum(axis=0), np.arange(68, 100) + 2)


def test_identifiers_alone_leave_one_constant_column():
    assert_array_equal(seen_by_model(raw_table(9)[0][["id"]]).X_, np.zeros((9, 1)))


@pytest.mark.parametrize(("unit", "origin"), [(1e200, 0), (1e-200, 0), (1, 1e9)])
def test_the_unit_and_origin_of_the_data_do_not_matter(unit, origin):
    X, y = numbers()
    seen = seen_by_model(X * unit + origin, y * unit + origin)
    assert_allclose(seen.X_, StandardScaler().fit_transform(X), atol=1e-4)
    assert_allclose(seen.y_, (y - y.mean()) / y.std(), atol=1e-4)


def test_a_constant_target_is_predicted_exactly():
    X, _ = numbers()
    assert_array_equal(ScaledRegressor(SVR()).fit(X, np.full(len(X), 0.1)).predict(X), 0.1)


def test_weights_shape_the_scales_and_rows_of_weight_zero_are_left_out():
    X, y = numbers()
    weights = 1000.0 * (np.arange(len(X)) % 3)
    kept = weights > 0
    expected = StandardScaler().fit(X, sample_weight=weights).transform(X[kept])
    seen = seen_by_model(np.where(kept[:, None], X, 1e30), y, weights)
    assert_allclose(seen.X_, expected)
    assert_allclose(seen.weights_, weights[kept] / 1500)


def test_max_rows_draws_a_seeded_sample_from_all_over_the_table():
    X = np.arange(1000.0)[:, None]
    model = ScaledRegressor(KNeighborsRegressor(1), max_rows=50, random_state=0)
    predicted = model.fit(X, X[:, 0]).predict(X)
    assert model.n_samples_fit_ == len(np.unique(predicted)) == 50
    assert np.abs(predicted - X[:, 0]).max() < 100
    assert_array_equal(model.fit(X, X[:, 0]).predict(X), predicted)
    with pytest.raises(ValueError, match="max_rows must be"):
        model.set_params(max_rows=0.5).fit(X, X[:, 0])


@pytest.mark.parametrize("inner", [SVR(), KNeighborsRegressor()])
def test_each_of_several_targets_is_fitted_as_if_alone(inner):
    X, y = numbers()
    targets = np.column_stack([y, 1e6 * X[:, 0]])
    alone = [ScaledRegressor(inner).fit(X, target).predict(X) for target in targets.T]
    assert_allclose(ScaledRegressor(inner).fit(X, targets).predict(X).T, alone, rtol=1e-3)


def test_a_model_fitted_on_a_device_predicts_anywhere_and_pickles(xp):
    X, y = raw_table(40)
    expected = ScaledRegressor(KNeighborsRegressor(3)).fit(X, y).predict(X)
    table, target = to_device(X, xp), xp.asarray(y)
    model = ScaledRegressor(KNeighborsRegressor(3)).fit(table, target)
    assert place_of(model.predict(table)) == place_of(target)
    assert_allclose(to_numpy(model.predict(table)), expected)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected)
