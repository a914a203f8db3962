"""scikit-learn's inspection tools on all six models."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpureg
from tests.export.tables import MODELS

ALL_MODELS = MODELS | {"knn": gpureg.KNeighborsRegressor, "svr": gpureg.SVR}


@pytest.mark.parametrize("name", ALL_MODELS)
def test_an_array(name):
    X = np.random.default_rng(0).random((200, 3))
    y = 5 * X[:, 0] + 2 * X[:, 2]
    model = ALL_MODELS[name]().fit(X, y)
    importances = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert importances.importances_mean.argsort().tolist() == [1, 2, 0]

    result = partial_dependence(model, X, [0], grid_resolution=4)
    by_hand = [model.predict(np.where([1, 0, 0], x, X)).mean() for x in result["grid_values"][0]]
    assert_allclose(result["average"][0], by_hand)
    display = PartialDependenceDisplay.from_estimator(
        model, X, [0, (0, 2)], grid_resolution=4, ax=Figure().subplots()
    )
    assert_allclose(display.lines_[0, 0].get_ydata(), by_hand)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_a_raw_dataframe(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": rng.random(200),
            "kind": pd.Categorical(rng.choice(list("abc"), 200)),
            "town": rng.choice(["Lima", "Oslo"], 200),
        }
    )
    y = 3 * X["size"] + 5 * (X["kind"] == "b")
    model = ALL_MODELS[name]()
    if name in MODELS:
        X["size"] = X["size"].mask(X.index % 50 == 0)
        X["sold"] = pd.date_range("2024-01-01", periods=200)
    else:
        encoder = (OneHotEncoder(sparse_output=False), ["kind", "town"])
        model = make_pipeline(make_column_transformer(encoder, remainder="passthrough"), model)
    model.fit(X, y)
    importances = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert importances.importances_mean.argsort()[-2:].tolist() == [0, 1]

    display = PartialDependenceDisplay.from_estimator(
        model,
        X,
        ["size", "kind", ("kind", "town")],
        categorical_features=["kind", "town"],
        grid_resolution=4,
        ax=Figure().subplots(),
    )
    grid = display.lines_[0, 0].get_xdata()
    assert np.isfinite(grid).all()
    by_hand = [model.predict(X.assign(size=size)).mean() for size in grid]
    assert_allclose(display.lines_[0, 0].get_ydata(), by_hand)
    by_hand = [model.predict(X.assign(kind=kind)).mean() for kind in "abc"]
    assert_allclose([bar.get_height() for bar in display.axes_[0, 1].patches], by_hand)
