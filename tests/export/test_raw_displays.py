"""The displays that hand a raw table to scikit-learn's inspection tools."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV

import gpureg
from gpureg.plot import ImportanceDisplay, PartialDependenceDisplay
from tests.export.tables import MODELS

# As TeX, neither would parse.
PRICE, ODD = "$\\frac$ price", "$\\b$"
LIBRARIES = {"pandas": pd.DataFrame.copy, "polars": pl.from_pandas, "arrow": pa.table}

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "hour": rng.integers(4, size=200),
        PRICE: np.where(rng.random(200) < 0.3, np.nan, rng.random(200)),
        "town": rng.choice(np.array([ODD, "Lima", None]), 200),
        "zip": pd.Categorical(rng.choice([150, 151], 200)),
        "sold": pd.date_range("2024-01-01", periods=200),
    }
)
y = X["hour"] + 3 * X[PRICE].fillna(2) + 5 * (X["town"] == "Lima") + (X["zip"] == 150)


def draw(model, table, features, **options):
    ax = Figure().subplots()
    display = PartialDependenceDisplay.from_estimator(model, table, features, ax=ax, **options)
    display.figure_.savefig(io.BytesIO(), format="raw")
    return display


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(MODELS["boosting"](), {"max_depth": [3]}, cv=2),
        gpureg.ScaledRegressor(gpureg.KNeighborsRegressor()),
    ],
)
def test_dependence_on_integers_gaps_and_categories(model, library):
    table = LIBRARIES[library](X)
    grids = {
        "hour": [0, 1, 2, 3],
        PRICE: np.linspace(*np.nanquantile(X[PRICE], [0.05, 0.95]), 5),
        "town": [ODD, "Lima"],
        "zip": [150, 151],
    }
    display = draw(model.fit(X, y), table, list(grids), grid_resolution=5)
    for (name, grid), result in zip(grids.items(), display.pd_results, strict=True):
        assert result["grid_values"][0].tolist() == list(grid)
        by_hand = [model.predict(X.assign(**{name: value})).mean() for value in grid]
        assert_allclose(result["average"][0], by_hand)
    assert display.is_categorical == [(False,), (False,), (True,), (True,)]
    assert table.equals(LIBRARIES[library](X))


def test_dependence_on_pairs_and_with_options():
    model = MODELS["tree"]().fit(X, y)
    display = draw(model, X, [("hour", 1), ("town", "zip")], custom_values={1: [0.2, 0.8]})
    assert [result["average"].shape for result in display.pd_results] == [(1, 4, 2), (1, 2, 2)]
    assert draw(model, X, ["hour"], categorical_features=["hour"]).is_categorical == [(True,)]


@pytest.mark.parametrize(
    "levels", [["$\\no$", "$x_$", "<b>"], [150, 151, 15001], pd.interval_range(0, 3)]
)
def test_categories_are_drawn_as_text_evenly_apart(levels):
    table = pd.DataFrame({"$_$": pd.Categorical(levels), "$^$": pd.Categorical(levels)})
    model = MODELS["tree"]().fit(table, [1.0, 5.0, 2.0])
    first = draw(model, table, ["$_$", ("$_$", "$^$")])
    first.figure_.draw_without_rendering()
    again = first.plot(ax=Figure().subplots())
    again.figure_.draw_without_rendering()
    ax = again.axes_[0, 0]
    assert [text.get_text() for text in ax.get_xticklabels()] == [*map(str, levels)]
    assert_allclose([bar.get_center()[0] for bar in ax.patches], [0, 1, 2], atol=1e-12)
    assert again.pd_results[0]["grid_values"][0].tolist() == list(levels)


def test_dependence_on_one_name_and_on_an_empty_column():
    model = MODELS["tree"]().fit(X, y)
    assert len(draw(model, X, "hour").pd_results) == 1
    with pytest.raises(ValueError, match="'hour' has only gaps"):
        draw(model, X.assign(hour=np.nan), ["hour"])


@pytest.mark.parametrize(("feature", "cause"), [("sold", "holds times"), ("nil", "no columns")])
def test_what_dependence_cannot_draw(feature, cause):
    with pytest.raises(ValueError, match=cause):
        draw(MODELS["tree"]().fit(X, y), X, [feature])


@pytest.mark.parametrize("library", LIBRARIES)
def test_shuffling_is_scikit_learns(library):
    model, ax = MODELS["tree"]().fit(X, y), Figure().subplots()
    display = ImportanceDisplay.from_shuffling(model, LIBRARIES[library](X), y, n_repeats=2, ax=ax)
    expected = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert_allclose(display.importances, expected.importances_mean)
    assert display.feature_names == list(X.columns)
