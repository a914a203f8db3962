"""A loaded model is the saved one."""

import copy
import datetime as dt
import enum
import pickle
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import gpureg
from gpureg.ops.devices import is_device_array, place_of, to_numpy
from tests.saving.examples import NAMES, answers, fitted, numbers, queries, table, targets

ROWS = np.arange(90)
X, Y, QUERIES = numbers(ROWS) / 3, targets(ROWS), numbers(ROWS[:30] + 500) / 3
y, WEIGHTS = Y[:, 0], ROWS % 4 * 0.6


def assert_same(first, second):
    """Compare types, shapes and bits."""
    if is_device_array(first):
        first = to_numpy(first)
    assert type(first) is type(second)
    if isinstance(first, np.ndarray):
        assert (first.dtype, first.shape) == (second.dtype, second.shape)
        first, second = (a.tolist() if a.dtype == object else a.tobytes() for a in (first, second))
    if isinstance(first, gpureg.SVR):  # Inside a ScaledRegressor.
        first, second = first.dual_coef_.tolist(), second.dual_coef_.tolist()
    if isinstance(first, gpureg.Tree):
        first, second = (
            {k: v for k, v in vars(tree).items() if k[0] != "_"} for tree in (first, second)
        )
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        first, second = list(first.values()), [second[key] for key in first]
    if isinstance(first, list):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        assert first == second or (first != first and second != second)


def assert_alike(model, loaded, X):
    assert type(loaded) is type(model)
    # This fails when `fit` gains an attribute that the format does not know.
    assert vars(loaded).keys() == vars(model).keys()
    assert_same(answers(model, X), answers(loaded, X))
    for name in dir(model):
        if name.endswith("_") and name[0] != "_":
            assert_same(getattr(model, name), getattr(loaded, name))


@pytest.mark.parametrize("name", NAMES)
def test_answers_and_attributes_are_kept(name, reload, path):
    loaded = reload(fitted(name))
    assert_alike(fitted(name), loaded, queries(name))
    assert_alike(fitted(name), pickle.loads(pickle.dumps(loaded)), queries(name))
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


def test_the_examples_cover_every_estimator():
    classes = {getattr(gpureg, name) for name in gpureg.__all__}
    estimators = {each for each in classes if hasattr(each, "save")}
    assert estimators == {type(fitted(name)) for name in NAMES}


@pytest.mark.parametrize(
    "model",
    [
        gpureg.DecisionTreeRegressor(max_depth=3),
        gpureg.RandomForestRegressor(2, max_depth=3),
        gpureg.GradientBoostingRegressor(n_estimators=2, max_depth=3),
        gpureg.KNeighborsRegressorCV(4),
        gpureg.SVR(),
        gpureg.ScaledRegressor(gpureg.KNeighborsRegressor()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_from_any_backend_predicts_the_same_there(model, xp, reload):
    model = clone(model).fit(xp.asarray(X), xp.asarray(y))
    loaded, rows = reload(model), xp.asarray(QUERIES)
    predicted = loaded.predict(rows)
    assert place_of(predicted) == place_of(rows)
    assert_same(model.predict(rows), to_numpy(predicted))
    assert_same(model.predict(QUERIES), loaded.predict(QUERIES))


@pytest.mark.parametrize(
    "model",
    [
        gpureg.DecisionTreeRegressor(min_impurity_decrease=1e9),
        gpureg.DecisionTreeRegressor(splitter="random", max_leaf_nodes=9, ccp_alpha=0.01),
        gpureg.RandomForestRegressor(3, keep_targets=False, monotonic_cst=[1, 0, -1]),
        gpureg.ExtraTreesRegressor(3),
        gpureg.GradientBoostingRegressor(n_estimators=3, loss="huber"),
        gpureg.GradientBoostingRegressor(n_estimators=9, n_iter_no_change=1, loss="gamma"),
        gpureg.KNeighborsRegressor(metric="l1", algorithm="brute", leaf_size=10**6),
        gpureg.KNeighborsRegressor(p=np.inf, weights=None),
        gpureg.KNeighborsRegressor(metric_params={"p": 1.5}),
        gpureg.KNeighborsRegressor(metric="cosine", weights="distance"),
        gpureg.KNeighborsRegressorCV(np.array([2, 5])),
    ],
    ids=repr,
)
@pytest.mark.parametrize("rest", [(y,), (Y[:, :1],), (Y, WEIGHTS)], ids=["y", "column", "weights"])
def test_settings_and_shapes_of_y(model, rest, reload):
    model = clone(model).fit(X, *rest)
    assert_alike(model, reload(model), QUERIES)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("epsilon", [0.1, 1e9], ids=["some", "no support vectors"])
def test_every_kernel(kernel, epsilon, reload):
    model = gpureg.SVR(kernel=kernel, epsilon=epsilon, coef0=0.5, degree=2)
    assert_alike(model.fit(X.astype(np.float32), y, WEIGHTS), reload(model), QUERIES)


@pytest.mark.parametrize(
    "model", [gpureg.SVR(kernel="precomputed"), gpureg.KNeighborsRegressor(metric="precomputed")]
)
def test_precomputed_matrices(model, reload):
    model = clone(model).fit(abs(X) @ abs(X).T, y, WEIGHTS)
    assert_alike(model, reload(model), abs(QUERIES) @ abs(X).T)


def test_what_was_fitted_outlives_later_parameters(reload):
    svr = gpureg.SVR(kernel="poly").fit(X, y).set_params(kernel="rbf", degree=1)
    knn = gpureg.KNeighborsRegressor(metric="cosine").fit(X, y).set_params(metric="l1")
    for model in (svr, knn):
        assert_alike(model, reload(model), QUERIES)


def test_trees_that_fill_several_batches_of_the_checks(reload):
    rows = np.random.default_rng(0).random((6000, 3))
    model = gpureg.ExtraTreesRegressor(7).fit(rows, rows.sum(axis=1))
    assert_alike(model, reload(model), QUERIES)


def test_an_offset_is_still_required(reload):
    model = gpureg.GradientBoostingRegressor(n_estimators=2).fit(X, y, offset=X[:, 0])
    loaded = reload(model)
    assert_same(model.predict(X, offset=X[:, 1]), loaded.predict(X, offset=X[:, 1]))
    with pytest.raises(ValueError, match="fitted with an offset"):
        loaded.predict(X)


@pytest.mark.parametrize("name", ["random_forest", "gradient_boosting"])
def test_a_warm_start_goes_on_as_if_never_saved(name, reload):
    rows = np.arange(40)
    data = table(rows).drop(columns="shop"), targets(rows), rows % 5 * 0.75
    data = data if name == "random_forest" else (data[0], data[1][:, 0])
    pair = copy.deepcopy(fitted(name)), reload(fitted(name))
    for model in pair:
        model.set_params(warm_start=True, n_estimators=8).fit(*data)
    assert_alike(*pair, queries(name))


def test_a_forest_with_the_targets_of_only_some_trees(reload):
    model = gpureg.ExtraTreesRegressor(1, keep_targets=False, warm_start=True).fit(X, y)
    loaded = reload(model.set_params(n_estimators=2, keep_targets=True).fit(X, y))
    assert_same(model.predict(X), loaded.predict(X))
    with pytest.raises(ValueError, match="keep_targets=True"):
        loaded.predict_quantiles(X, 0.5)


def columns_of_every_type():
    code = ROWS % 3
    days = pd.to_datetime("2021-03-04") + pd.to_timedelta(code, "D")
    yield from (code.astype(t) for t in ("i1", "u2", "f2", "f4", "?", "g", ">i4"))
    yield from (
        pd.Categorical(code + 2**62),
        pd.Categorical(code.astype("u8") + 2**63),
        pd.array(code, "Int64"),
    )
    yield from (days, days.tz_localize("Asia/Tokyo"), days.to_period("D"), days - days[0])
    yield from (pd.cut(code, 3), np.full(len(ROWS), np.nan), pd.array([None] * len(ROWS), "str"))
    for choices in (
        ["", "a\x00", '"\n\U0001f600\ud800'],
        [dt.time(1), dt.time(2, 30), None],
        [dt.date(2020, 1, 1), dt.date(1900, 1, 1), None],
        [Decimal("1.5"), Decimal(2), None],
        [None] * 3,
    ):
        yield pd.Series(np.array(choices, object)[code], dtype=object)


@pytest.mark.parametrize("column", [*columns_of_every_type()], ids=lambda column: str(column.dtype))
def test_columns_of_every_type(column, reload):
    frame = pd.DataFrame({"x": X[:, 0], "c": column})
    for choice in ("from_dtype", ["c"]):
        model = gpureg.DecisionTreeRegressor(max_depth=3, categorical_features=choice)
        loaded = reload(model.fit(frame, ROWS % 3 + X[:, 0]))
        assert_same(model.predict(frame), loaded.predict(frame))
        assert_same(model.is_categorical_, loaded.is_categorical_)
        np.testing.assert_array_equal(model.categories_[1], loaded.categories_[1])


def test_a_loaded_model_still_checks_its_columns(reload):
    loaded, frame = reload(fitted("decision_tree")), queries("decision_tree")
    with pytest.raises(ValueError, match="feature names should match"):
        loaded.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="holds numbers, but held dates"):
        loaded.predict(frame.assign(sold=1))
    assert_same(loaded.predict(pl.from_pandas(frame)), loaded.predict(frame))


@pytest.mark.parametrize(
    "names",
    [
        ["npy", "$<\"'", "é"],
        [2, 0, 1],
        [0.5, np.inf, -1.0],
        ["a", 1, b"c"],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2020-01-01", periods=3, tz="Europe/Paris"),
        pd.to_timedelta([1, 2, 3], "h"),
        [dt.date(2020, 1, 1), dt.time(3), None],
    ],
    ids=lambda names: type(names[0]).__name__,
)
def test_column_names_of_any_type(names, reload):
    frame = pd.DataFrame(X, columns=names)
    model = gpureg.SVR().fit(frame, y)
    loaded = reload(model)
    assert_alike(model, loaded, frame)
    with pytest.raises(ValueError, match=r"differ|should match"):
        loaded.predict(frame.iloc[:, ::-1])


class Splitter(str, enum.Enum):  # noqa: UP042 (its str() is not its value)
    BEST = "best"


def test_parameters_come_back_as_plain_values(reload):
    frame = pd.DataFrame({"a": X[:, 0], "b": ROWS % 3})
    model = gpureg.DecisionTreeRegressor(
        splitter=Splitter.BEST,
        max_depth=np.uint8(3),
        max_features=np.float32(0.9),
        ccp_alpha=Fraction(1, 8),
        monotonic_cst=pd.Series({"b": 0, "a": 1}),
        categorical_features=frame.dtypes == np.int64,
        random_state=np.int64(4),
    )
    loaded = reload(model.fit(frame, y))
    plain = {"splitter": "best", "max_depth": 3, "max_features": float(np.float32(0.9))}
    plain |= {"ccp_alpha": 0.125, "monotonic_cst": {"b": 0, "a": 1}, "random_state": 4}
    plain |= {"categorical_features": [False, True]}
    assert_same({name: getattr(loaded, name) for name in plain}, plain)
    assert_same(model.predict(frame), clone(loaded).fit(frame, y).predict(frame))


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("wrapper", [np.random.RandomState, np.random.Generator])
def test_a_random_generator_goes_on_where_it_was(wrapper, kind, reload):
    random = wrapper(getattr(np.random, kind)(1))
    random.standard_normal()
    loaded = reload(gpureg.DecisionTreeRegressor(max_depth=1, random_state=random).fit(X, y))
    assert type(loaded.random_state) is wrapper
    assert_same(random.standard_normal(700), loaded.random_state.standard_normal(700))


def test_a_new_process_loads_trees_without_numba(path):
    fitted("random_forest").save(str(path))
    script = "import sys, gpureg; print(gpureg.load(sys.argv[1]).oob_mse_, 'numba' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.split() == [repr(fitted("random_forest").oob_mse_), "False"]
