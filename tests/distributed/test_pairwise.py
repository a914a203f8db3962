"""KNN with its training rows spread out, and SVR on one worker."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import gpureg
from gpureg import SVR, KNeighborsRegressor, KNeighborsRegressorCV
from tests.distributed.clusters import N_ROWS, cut, eventually, leftovers

pytestmark = pytest.mark.usefixtures("client")

RNG = np.random.default_rng(0)
# A small grid, so that most neighbours tie with rows of other blocks.
X = RNG.integers(-3, 4, (N_ROWS, 3)).astype(float)
Y = X[:, 0] * X[:, 1] + RNG.normal(size=N_ROWS)
QUERIES = np.concatenate([X[:40], RNG.normal(size=(19, 3)), np.zeros((1, 3))])
WEIGHTS = RNG.integers(0, 5, N_ROWS) / 2 * (np.arange(N_ROWS) > 700)
SOME = (0, 0, 1, 25, 60)


@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (KNeighborsRegressor(12), Y, None),
        (KNeighborsRegressor(7, weights="distance", p=1), np.stack([Y, -Y], axis=1), WEIGHTS),
        (KNeighborsRegressor(3, metric="cosine"), Y, WEIGHTS),
        (KNeighborsRegressor(N_ROWS), Y, None),
    ],
)
def test_knn_finds_the_same_neighbours(model, y, weights):
    with dask.config.set({"gpureg.worker-memory": "100 kB"}):  # Each block is then a part.
        found = clone(model).fit(cut(X), cut(y), cut(weights))
    expected = clone(model).fit(X, y, weights)
    lazy = cut(QUERIES, SOME)
    answers = dask.compute(found.predict(lazy), *found.kneighbors(lazy))
    truths = (expected.predict(QUERIES), *expected.kneighbors(QUERIES))
    for answer, truth in zip(answers, truths, strict=True):
        np.testing.assert_array_equal(answer, truth, strict=True)


def test_knn_agrees_with_sorting_every_distance():
    model = KNeighborsRegressor(9).fit(cut(X), cut(Y))
    squares = ((QUERIES[:40, None] - X) ** 2).sum(axis=2)
    nearest = np.argsort(squares, axis=1, stable=True)[:, :9]
    np.testing.assert_array_equal(model.kneighbors(QUERIES[:40], return_distance=False), nearest)
    np.testing.assert_allclose(model.predict(QUERIES[:40]), Y[nearest].mean(axis=1))


def test_knn_rows_stay_on_the_workers_until_the_model_is_dropped(client, tmp_path):
    model = KNeighborsRegressor().fit(cut(X), cut(Y))
    assert leftovers(client)
    for keep in (pickle.dumps, lambda model: model.save(tmp_path / "model")):
        with pytest.raises(ValueError, match="are on the Dask workers"):
            keep(model)
    with pytest.raises(ValueError, match="X=None is not supported"):
        model.predict(None)
    model.fit(X, Y)
    assert eventually(lambda: leftovers(client) == 0)


def test_knn_refusals():
    with pytest.raises(TypeError, match="X is a Dask collection"):
        KNeighborsRegressorCV().fit(cut(X), cut(Y))
    with pytest.raises(ValueError, match="metric='precomputed' does not take"):
        KNeighborsRegressor(metric="precomputed").fit(cut(X), cut(Y))
    with pytest.raises(ValueError, match="In partition 2: X contains NaN in row 4"):
        KNeighborsRegressor().fit(cut(np.where(np.arange(N_ROWS)[:, None] == 5, np.nan, X)), Y)


def test_svr_is_the_ordinary_model(tmp_path):
    frame, y, edges = pd.DataFrame(X[:300], columns=list("abc")), Y[:300], (0, 10, 10, 300)
    SVR().fit(cut(frame, edges), cut(y, edges), WEIGHTS[-300:]).save(tmp_path / "model")
    found, expected = gpureg.load(tmp_path / "model"), SVR().fit(frame, y, WEIGHTS[-300:])
    np.testing.assert_array_equal(found.support_, expected.support_)
    np.testing.assert_array_equal(found.predict(frame), expected.predict(frame))
    with pytest.warns(ConvergenceWarning, match="max_iter=1 ran out"):
        SVR(max_iter=1).fit(cut(frame, edges), y)


def test_svr_refuses_rows_that_no_worker_has_room_for(little_memory):
    with pytest.raises(MemoryError, match=r"3,000 rows of 3 features take 93\.75 kiB.* a sample"):
        SVR().fit(cut(X), cut(Y))
