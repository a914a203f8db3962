"""What the GPU guide says of scikit-learn."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpureg import KNeighborsRegressor
from gpureg.ops.devices import to_numpy
from tests.cuda.workloads import table


@pytest.fixture(autouse=True)
def host_indices(monkeypatch):
    monkeypatch.setattr("tests.cuda.device_array.ACCEPTS_HOST_INDICES", True)


@pytest.mark.parametrize("backend", ["strict", "cupy"])
def test_a_pipeline_is_cross_validated_under_dispatch(xp):
    X, y, _ = table(80, mixed=False)
    X, pipeline = X.astype(np.float64), make_pipeline(StandardScaler(), KNeighborsRegressor(3))
    # StandardScaler divides 0 by 0, and silences that only for NumPy.
    with sklearn.config_context(array_api_dispatch=True), np.errstate(invalid="ignore"):
        found = cross_val_predict(pipeline, xp.asarray(X), xp.asarray(y), cv=2)
    np.testing.assert_allclose(to_numpy(found), cross_val_predict(pipeline, X, y, cv=2))


def test_scikit_learns_metrics_need_dispatch(emulated):
    X, y = map(emulated.asarray, table(80, mixed=False)[:2])
    with pytest.warns(UserWarning, match="Scoring failed"):
        scores = cross_val_score(KNeighborsRegressor(), X, y, scoring="neg_mean_absolute_error")
    assert np.isnan(scores).all()
