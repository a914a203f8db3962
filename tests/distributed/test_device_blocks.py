"""Blocks on a CUDA device give the model of NumPy arrays in one process."""

import threading

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

from gpureg import (
    SVR,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    KNeighborsRegressor,
    RandomForestRegressor,
)
from gpureg.ops.devices import backend_of, to_numpy
from tests.distributed.clusters import assert_same_trees, rows

pytestmark = pytest.mark.usefixtures("client")

X, Y = rows(n_rows=900, dtype=np.float64)
CLEAN = np.tanh(np.nan_to_num(X))
EDGES = (0, 1, 1, 400, 650, 900)


@pytest.fixture(autouse=True)
def one_launch_at_a_time(cuda, monkeypatch):
    """These workers are threads, where a GPU's are processes. The emulator serves one thread."""
    from cupyx.jit._interface import _JitRawKernel

    lock, launch = threading.Lock(), _JitRawKernel.__call__

    def locked(*args, **kwargs):
        with lock:
            return launch(*args, **kwargs)

    monkeypatch.setattr(_JitRawKernel, "__call__", locked)


def on_device(xp, array):
    blocks = [
        da.from_delayed(dask.delayed(xp.asarray(part), traverse=False), part.shape, array.dtype)
        for part in np.split(array, EDGES[1:-1])
    ]
    return da.concatenate(blocks)


@pytest.mark.parametrize(
    ("model", "memory"),
    [
        (GradientBoostingRegressor(n_estimators=2, max_depth=3, subsample=0.8), "1 GB"),
        (RandomForestRegressor(2, max_depth=4), "1 GB"),
        (RandomForestRegressor(1, max_depth=5), "200 kB"),
        (ExtraTreesRegressor(1, max_depth=5), "200 kB"),
    ],
)
def test_tree_models(cuda, model, memory):
    model = clone(model).set_params(random_state=0)
    with dask.config.set({"gpureg.worker-memory": memory}):
        found = clone(model).fit(on_device(cuda, X), on_device(cuda, Y))
    assert_same_trees(found, model.fit(X, Y))
    last = found.predict(on_device(cuda, X)).to_delayed()[-1].compute()
    assert backend_of(last) == "cuda"
    np.testing.assert_array_equal(to_numpy(last), model.predict(X[650:]))


def test_knn(cuda):
    found = KNeighborsRegressor().fit(on_device(cuda, CLEAN), on_device(cuda, Y))
    expected, queries = KNeighborsRegressor().fit(CLEAN, Y), CLEAN[:20]
    numbers = found.kneighbors(cuda.asarray(queries))[1]
    assert backend_of(numbers) == "cuda"
    np.testing.assert_array_equal(to_numpy(numbers), expected.kneighbors(queries)[1])
    np.testing.assert_allclose(found.predict(queries), expected.predict(queries), atol=1e-12)


def test_svr(cuda):
    found = SVR(epsilon=2.0).fit(on_device(cuda, CLEAN), on_device(cuda, Y))
    expected = SVR(epsilon=2.0).fit(CLEAN, Y)
    np.testing.assert_allclose(found.predict(CLEAN), expected.predict(CLEAN), atol=1e-2)
