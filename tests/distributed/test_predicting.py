"""Predicting and scoring on Dask collections, which needs no cluster."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import gpureg
from gpureg import GradientBoostingRegressor, KNeighborsRegressor, RandomForestRegressor
from tests.distributed.clusters import cut, local_client, rows

X, Y = rows(n_rows=200)
X = np.nan_to_num(X)
FRAME = pd.DataFrame(X, columns=list("abcde"))
EDGES = (0, 1, 1, 120, 200)
MODELS = [
    gpureg.DecisionTreeRegressor(),
    RandomForestRegressor(3),
    gpureg.ExtraTreesRegressor(3),
    GradientBoostingRegressor(n_estimators=3),
    KNeighborsRegressor(),
    gpureg.SVR(),
]


def assert_lazily_equal(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert lazy.dtype == expected.dtype
    assert all(np.isnan(a) or a == b for a, b in zip(lazy.shape, expected.shape, strict=True))
    np.testing.assert_allclose(lazy.compute(), expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("data", [X, FRAME], ids=["array", "dataframe"])
def test_every_model_predicts_and_scores(model, data):
    expected = model.fit(data, Y).predict(data)
    assert_lazily_equal(model.predict(cut(data, EDGES)), expected)
    weights = np.arange(200) // 120 * np.abs(Y)
    score = model.score(cut(data, EDGES), cut(Y + 1, (0, 77, 200)), weights)
    assert score == pytest.approx(r2_score(Y + 1, expected, sample_weight=weights), rel=1e-12)


def test_predict_computes_nothing_and_keeps_the_model_of_its_time():
    seen, model = [], GradientBoostingRegressor(n_estimators=2).fit(X, Y)
    watched = cut(X, (0, 50, 200)).map_blocks(lambda b: seen.append(len(b)) or b, meta=X[:0])
    lazy, expected = model.predict(watched), model.predict(X)
    model.fit(X, -Y)
    assert not seen
    np.testing.assert_array_equal(lazy[:50].compute(), expected[:50])
    assert seen == [50]


@pytest.mark.parametrize("y", [Y, np.stack([Y, -Y], axis=1)], ids=["one", "two"])
def test_the_other_methods(y):
    lazy, forest = da.from_array(X, (90, 2)), RandomForestRegressor(3).fit(X, y)
    assert_lazily_equal(forest.apply(lazy), forest.apply(X))
    assert_lazily_equal(forest.predict_trees(lazy), forest.predict_trees(X))
    for levels in (0.5, [0.1, 0.9]):
        expected = forest.predict_quantiles(X, levels)
        assert_lazily_equal(forest.predict_quantiles(lazy, levels), expected)
    tree, knn = gpureg.DecisionTreeRegressor().fit(X, y), KNeighborsRegressor().fit(X, y)
    assert_lazily_equal(tree.apply(lazy), tree.apply(X))
    for found, expected in zip(knn.kneighbors(lazy, 2), knn.kneighbors(X, 2), strict=True):
        assert_lazily_equal(found, expected)
    assert forest.score(lazy, cut(y, EDGES)) == pytest.approx(forest.score(X, y), rel=1e-12)


def test_offsets():
    offset = pd.Series(np.linspace(0, 1, 200))
    model = GradientBoostingRegressor(n_estimators=2).fit(FRAME, Y, offset=offset)
    lazy, expected = cut(FRAME, EDGES), model.predict(FRAME, offset)
    for given in (cut(offset, EDGES), cut(offset, (0, 9, 200)), offset):
        assert_lazily_equal(model.predict(lazy, given), expected)
    assert model.score(lazy, Y, offset=offset) == pytest.approx(r2_score(Y, expected))
    with pytest.raises(ValueError, match="needs one here too"):
        model.predict(lazy)
    with pytest.raises(ValueError, match="A partition of X has"):
        model.predict(lazy, cut(offset, (0, 50, 100, 150, 200))).compute()


def test_a_constant_target_scores_as_it_does_in_memory():
    y = np.full(200, 0.1)
    model = gpureg.DecisionTreeRegressor().fit(X, y)
    assert model.score(cut(X, EDGES), y) == 1
    assert model.score(cut(X, EDGES), y + 1) == 0


def test_predictions_become_a_column_of_their_dataframe(tmp_path):
    dd.from_pandas(FRAME, 8).to_parquet(tmp_path)
    frame, model = dd.read_parquet(tmp_path), MODELS[3].fit(FRAME[["a", "b"]], Y)
    with local_client(1):
        result = frame.assign(predicted=model.predict(frame[["a", "b"]]))[["predicted"]].compute()
    np.testing.assert_array_equal(result["predicted"], model.predict(FRAME[["a", "b"]]))


def test_wrong_columns_are_refused_at_once():
    model = MODELS[3].fit(FRAME, Y)
    with pytest.raises(ValueError, match="Column 0 is 'e', but was 'a'"):
        model.predict(cut(FRAME[list("ebcda")], EDGES))
    with pytest.raises(ValueError, match="X has 4 features"):
        model.fit(X, Y).predict(cut(X[:, :4], EDGES))


def test_calls_that_need_rows_in_memory_say_so():
    lazy, booster = cut(X, EDGES), MODELS[3].fit(X, Y)
    calls = [
        lambda: booster.staged_predict(lazy),
        lambda: MODELS[0].fit(X, Y).decision_path(lazy),
        lambda: MODELS[4].fit(X, Y).kneighbors_graph(lazy),
        lambda: booster.fit(X, cut(Y, EDGES)),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="is a Dask collection, which this call does not take"):
            call()
    with pytest.raises(TypeError, match="must be a Dask array, dataframe or series"):
        booster.predict(dask.delayed(X))
    with pytest.raises(RuntimeError, match=r"needs a dask\.distributed client"):
        booster.fit(lazy, Y)
