"""Estimators work on their input's device, and survive its running out of memory."""

import weakref

import numpy as np
import pandas as pd
import pytest
from cupy.cuda.memory import OutOfMemoryError
from sklearn.base import clone

import gpureg
from gpureg.ops.devices import to_numpy
from tests.cuda import device_array
from tests.cuda.workloads import table
from tests.inputs.test_device_tables import PAIRWISE, TREES

each_model = pytest.mark.parametrize("model", TREES + PAIRWISE, ids=lambda m: type(m).__name__)


@each_model
def test_running_out_of_memory_leaves_the_estimator_as_it_was(emulated, model, monkeypatch):
    X, y = map(emulated.asarray, table(60, mixed=False)[:2])
    model, scratch = clone(model), []
    expected = to_numpy(model.fit(X, y).predict(X))

    def allocate(*_, **__):
        array = emulated.zeros(9)
        scratch.append(weakref.ref(array))
        raise OutOfMemoryError(2**40, 2**30)

    with monkeypatch.context() as patch:
        patch.setattr(emulated, "any", allocate)
        with pytest.raises(OutOfMemoryError, match=r"\.fit ran out of memory") as caught:
            model.fit(X[:, :3], -y)
        assert caught.tb is not None
        assert scratch[0]() is None
        with pytest.raises(OutOfMemoryError, match=r"\.predict ran out of memory"):
            model.predict(X)
    np.testing.assert_array_equal(to_numpy(model.predict(X)), expected)
    assert model.fit(X[:, :3], y).n_features_in_ == 3


@each_model
def test_all_work_happens_while_the_device_is_current(emulated, model, monkeypatch):
    X, y, _ = table(60, mixed=False)
    X, y = gpureg.to_device(pd.DataFrame(X), emulated), emulated.asarray(y)
    entered = device_array.require_current_device(monkeypatch)
    model = clone(model).fit(X[:], y)
    assert model.score(X, y) > 0
    if hasattr(model, "kneighbors"):
        assert model.kneighbors()[1].shape == (60, 3)
    if hasattr(model, "apply"):
        assert model.feature_importances_.shape == (5,)
    assert not entered
