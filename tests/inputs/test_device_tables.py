"""Tables on a device read as the frames that they came from."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

import gpureg
from gpureg import to_device
from gpureg.ops.devices import place_of, to_numpy
from tests.inputs.reader import Reader
from tests.inputs.test_tables import KINDS

TREES = [
    gpureg.DecisionTreeRegressor(max_depth=3, random_state=0),
    gpureg.RandomForestRegressor(2, max_depth=3, random_state=0),
    gpureg.ExtraTreesRegressor(2, max_depth=3, random_state=0),
    gpureg.GradientBoostingRegressor(n_estimators=2, max_depth=2, random_state=0),
]
PAIRWISE = [gpureg.KNeighborsRegressor(3), gpureg.SVR()]


def houses(n_rows=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "city": rng.choice(np.array(["Oslo", "Lima", "Rome", None]), n_rows),
            "rooms": pd.array(rng.integers(1, 6, n_rows), "Int64"),
            "area": rng.normal(size=n_rows),
            "sold": pd.to_datetime(rng.integers(0, 10**9, n_rows), unit="s"),
        }
    )
    X.loc[0, "city"] = "Bern"
    return X, X["area"] + 2.0 * X["city"].isin(["Lima"]) + rng.normal(size=n_rows) / 9


def assert_same_reading(found, expected):
    assert_array_equal(to_numpy(found.matrix_), expected.matrix_, strict=True)
    np.testing.assert_equal(found.categories_, expected.categories_)
    assert found._special_columns == expected._special_columns
    assert found._column_names == expected._column_names


@pytest.mark.parametrize(
    "categorical", ["from_dtype", ["text", "category", "int", "bool", "float"]]
)
def test_every_kind_of_column_reads_as_in_the_frame(xp, frame, categorical):
    X = frame(**{kind: values for kind, (values, _) in KINDS.items()})
    table = to_device(X, xp)
    on_host, on_device = Reader(categorical).fit(X), Reader(categorical).fit(table)
    assert (table.shape, table.columns) == ((3, len(KINDS)), list(KINDS))
    assert place_of(on_device.matrix_) == place_of(xp.asarray([0]))
    assert_same_reading(on_device, on_host)
    assert_array_equal(to_numpy(on_host.read(table)), on_host.matrix_)
    assert_array_equal(on_device.read(X), on_host.matrix_)


def test_a_frame_of_one_dtype_keeps_its_names_and_empty_columns(xp):
    X = pd.DataFrame({"a": [1.0, 2.0], "b": [nan, nan]}, dtype=np.float32)
    reader = Reader().fit(to_device(X, xp))
    assert_same_reading(reader, Reader().fit(X))
    assert_array_equal(to_numpy(reader.read(to_device(X.assign(b="new"), xp))), X)


def test_categories_are_matched_by_value(xp):
    fitted = pd.DataFrame({"x": ["b", "c", "a"], "id": [2**60, 2**60 + 1, 5]})
    later = pd.DataFrame({"x": ["z", "c", None], "id": pd.Categorical([5, 2**60 + 1, 6])})
    for train in (fitted, to_device(fitted, xp)):
        for test in (later, to_device(later, xp)):
            found = Reader(["x", "id"]).fit(train).read(test)
            assert_array_equal(to_numpy(found), [[nan, 0], [2, 2], [nan, nan]])


@pytest.mark.parametrize("rows", [slice(1, 9, 2), [5, -1, 5], np.arange(60) % 7 == 1, [1]])
def test_selected_rows_forget_the_categories_of_the_others(xp, rows):
    X = houses()[0]
    table, expected = to_device(X, xp), Reader().fit(X.iloc[rows])
    assert "Bern" not in expected.categories_[0]
    assert_same_reading(Reader().fit(table[rows]), expected)
    if not isinstance(rows, slice):
        assert_same_reading(Reader().fit(table[xp.asarray(rows), ...]), expected)


def test_bad_selections_are_refused(xp):
    table = to_device(houses()[0], xp)
    for key in ("city", ["city"], 3, [0.5], (slice(None), 0)):
        with pytest.raises(TypeError, match="selects rows only"):
            table[key]
    for key in ([60], [-61], [True, False]):
        with pytest.raises(IndexError, match="60 rows"):
            table[key]
    with pytest.raises(ValueError, match="0 sample"):
        Reader().fit(table[[]])
    with pytest.raises(TypeError, match="Transform the dataframe before"):
        np.asarray(table)


def test_series_and_arrays_become_arrays(xp):
    for data in (pd.Series([1, None], dtype="Int64"), [1, nan], np.float16([1, nan])):
        moved = to_device(data, xp)
        assert place_of(moved) == place_of(xp.asarray([0]))
        assert_array_equal(to_device(moved, np), [1, nan])
    with pytest.raises(ValueError, match="holds text"):
        to_device(pd.Series(["a"]), xp)
    with pytest.raises(TypeError, match="array library"):
        to_device([1], "cuda")


def test_names_are_checked(xp):
    X = houses()[0][["rooms", "area"]]
    reader = Reader().fit(to_device(X, xp))
    with pytest.raises(ValueError, match="Column 0 is 'area', but was 'rooms'"):
        reader.read(to_device(X[["area", "rooms"]], xp))
    with pytest.raises(ValueError, match="1 columns, and had 2"):
        reader.read(to_device(X[["rooms"]], xp))
    with pytest.warns(UserWarning, match="fitted without feature names"):
        Reader().fit(np.ones((2, 2))).read(to_device(X, xp))


@pytest.mark.parametrize("model", TREES + PAIRWISE, ids=lambda model: type(model).__name__)
def test_a_model_fitted_on_either_side_predicts_on_both(xp, model):
    X, y = houses()
    X, tolerance = (X, 0) if model in TREES else (X[["rooms", "area"]], 0.01)
    table, target = to_device(X, xp), to_device(y, xp)
    on_host, on_device = clone(model).fit(X, y), clone(model).fit(table, target)
    expected = on_host.predict(X)
    for fitted in (on_host, on_device, pickle.loads(pickle.dumps(on_device))):
        assert_allclose(fitted.predict(X), expected, rtol=0, atol=tolerance)
        found = fitted.predict(table)
        assert place_of(found) == place_of(target)
        assert_allclose(to_numpy(found), expected, rtol=0, atol=tolerance)
    assert on_device.score(table, target) == pytest.approx(on_host.score(X, y), abs=0.01)


@pytest.mark.parametrize("model", PAIRWISE, ids=lambda model: type(model).__name__)
def test_distance_models_name_the_column_that_they_cannot_use(xp, model):
    X, y = houses()
    X["gaps"] = X["rooms"].where(X["area"] > 0)
    for name, message in [
        ("city", "'city' of X holds text.*OneHotEncoder"),
        ("sold", "'sold' of X holds dates"),
        ("gaps", "NaN in row .*'gaps'.*SimpleImputer"),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(model).fit(to_device(X[["area", name]], xp), to_device(y, xp))


def test_no_rows_cross_to_the_host(emulated):
    from tests.cuda.activity import record

    X, y = houses(200)
    with record() as activity:
        table = to_device(X, emulated)[np.arange(1, 200)]
        clone(TREES[0]).fit(table, to_device(y[1:], emulated)).predict(table)
    assert max(activity.to_host) < 199


@pytest.mark.parametrize("dispatch", [False, True])
def test_cross_validation_and_searches(xp, backend, dispatch, monkeypatch):
    if backend == "strict" and dispatch:
        pytest.skip("array-api-strict's take accepts only its own arrays")
    if backend == "emulated":
        monkeypatch.setattr("tests.cuda.device_array.ACCEPTS_HOST_INDICES", True)
    (X, y), model, grid = houses(), TREES[0], {"max_depth": [1, 3]}
    table = to_device(X, xp)
    # Without dispatch, y is indexed by NumPy arrays, which CuPy allows and strict does not.
    target = y.tolist() if backend == "strict" else to_device(y, xp)
    scoring = "neg_mean_absolute_error" if dispatch else None
    expected = cross_val_score(model, X, y, cv=2, scoring=scoring)
    with sklearn.config_context(array_api_dispatch=dispatch):
        found = cross_val_score(model, table, target, cv=2, scoring=scoring)
        search = GridSearchCV(model, grid, cv=2, scoring=scoring).fit(table, target)
        predicted = cross_val_predict(model, table, target, cv=2) if dispatch else None
    assert_allclose(found, expected)
    assert search.best_params_ == {"max_depth": 3}
    assert search.best_score_ == pytest.approx(expected.mean())
    assert search.best_estimator_.feature_names_in_.tolist() == list(X)
    if dispatch:
        assert_array_equal(to_numpy(predicted), cross_val_predict(model, X, y, cv=2))
