"""Splits on sets of categories, and tables as users hold them."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpureg
from gpureg.ops.devices import to_numpy
from tests.trees.reference import boosting, every_model, forest, regression, squares, tree


def best_division(level, y, weights):
    names = np.unique(level)
    sets = (s for size in range(1, len(names)) for s in itertools.combinations(names, size))
    sides = (np.isin(level, chosen) for chosen in sets)
    return min(
        squares(y[left], weights[left]) + squares(y[~left], weights[~left]) for left in sides
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "model",
    [
        tree(),
        tree(max_bins=255),
        boosting(n_estimators=1, learning_rate=1, reg_lambda=0),
    ],
    ids=["exact", "binned", "boosted"],
)
def test_a_stump_finds_the_best_of_all_sets(model, seed):
    rng = np.random.default_rng(seed)
    level, weights = rng.integers(8, size=300), rng.uniform(0.5, 2, 300)
    y = rng.normal(size=8)[level] + rng.normal(size=300)
    X = np.where(level == 7, np.nan, level * 10.0)[:, None]  # Missing is one more category.
    model.set_params(max_depth=1, categorical_features=[0]).fit(X, y, weights)
    assert_allclose(weights @ (y - model.predict(X)) ** 2, best_division(level, y, weights))


def test_a_set_need_not_be_a_range(xp):
    X, y = xp.asarray(np.arange(12.0)[:, None] % 4), xp.asarray(np.arange(12.0) % 2)
    model = tree(max_depth=1, categorical_features=[0]).fit(X, y)
    assert_array_equal(to_numpy(model.predict(X)), to_numpy(y))
    assert model.tree_.left_categories(0).tolist() == [0, 2]


@every_model
def test_categories_are_matched_by_value(make):
    names = np.array(["ash", "elm", "fir", "oak"])[np.arange(200) % 4]
    model = make().fit(pd.DataFrame({"wood": pd.Categorical(names)}), np.arange(200) % 4)
    expected = model.predict(pd.DataFrame({"wood": ["oak", "elm", None, None]}))
    assert expected[0] > expected[1]
    values = ["oak", "elm", "yew", None]
    recoded = pd.Categorical(values, categories=["yew", "oak", "elm"], ordered=True)
    for frame in (pd.DataFrame, pl.DataFrame, pa.table):
        assert_array_equal(model.predict(frame({"wood": values})), expected)
    assert_array_equal(model.predict(pd.DataFrame({"wood": recoded})), expected)


@every_model
def test_a_raw_table_needs_no_preparation(make):
    rng, size = np.random.default_rng(0), 300
    day, count, kind = rng.integers(9, size=(3, size))
    frame = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-03-01") + pd.to_timedelta(day, unit="D"),
            "count": pd.array(np.where(count == 0, None, count), dtype="Int64"),
            "open": pd.array(np.where(day == 0, None, count > 4), dtype="boolean"),
            "kind": np.array(list("abcdefghi"))[kind],
        }
    )
    y = day + 5.0 * (count == 0) + 3 * (kind % 2)
    model = make().fit(frame, y)
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.score(frame, y) > 0.9
    for other in (pl.from_pandas(frame), pa.Table.from_pandas(frame)):
        assert_array_equal(make().fit(other, y).predict(other), model.predict(frame))
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[frame.columns[::-1]])
    with pytest.raises(ValueError, match="zebra"):
        model.predict(frame.rename(columns={"day": "zebra"}))


@pytest.mark.parametrize("make", [forest, boosting])
@pytest.mark.parametrize("n_levels", [200, 2000])
def test_many_useless_levels_cost_little(make, n_levels):
    X, y = regression(8000)
    wider = np.column_stack([X, np.random.default_rng(1).integers(n_levels, size=8000)])

    def error(rows, **params):
        model = make(n_estimators=20, max_features=None, **params).fit(rows[:6000], y[:6000])
        return np.sqrt(np.mean((model.predict(rows[6000:]) - y[6000:]) ** 2))

    assert error(wider, categorical_features=[4]) < 1.1 * error(X)


@every_model
def test_thousands_of_useful_levels_are_learned(make):
    rng = np.random.default_rng(0)
    level = rng.integers(1000, size=12_000)
    X, y = level[:, None] * 1.0, rng.normal(size=1000)[level] + 0.2 * rng.normal(size=12_000)
    model = make(categorical_features=[0]).fit(X[:10_000], y[:10_000])
    assert model.score(X[10_000:], y[10_000:]) > 0.9


def test_out_of_bag_rows_are_pooled_without_their_own_target(xp):
    random = np.random.default_rng(0)
    X, y = random.integers(700, size=(1500, 1)).astype(float), random.normal(size=1500)
    model = gpureg.RandomForestRegressor(
        20, min_samples_leaf=100, oob_score=True, categorical_features=[0], random_state=0
    )
    # The target is noise, so no honest score is above zero.
    assert model.fit(xp.asarray(X), xp.asarray(y)).oob_score_ < 0


def test_a_useless_category_does_no_more_harm_than_its_codes():
    random = np.random.default_rng(0)
    X = np.c_[random.random((6000, 2)), random.integers(200, size=6000)]
    y = np.sin(6 * X[:, 0]) + X[:, 1] + random.normal(0, 0.1, 6000)
    as_sets, as_codes = (
        gpureg.RandomForestRegressor(20, categorical_features=columns, random_state=0)
        .fit(X[:4000], y[:4000])
        .score(X[4000:], y[4000:])
        for columns in ([2], None)
    )
    assert as_sets > as_codes - 0.01


@pytest.mark.parametrize("levels", [200, 2000, 10**9])
@pytest.mark.parametrize("cutoff", [0, 2])
@pytest.mark.parametrize(
    "model",
    [
        gpureg.GradientBoostingRegressor(random_state=0),
        gpureg.DecisionTreeRegressor(min_samples_leaf=20, random_state=0),
    ],
    ids=["boosting", "tree"],
)
def test_an_id_column_does_not_wreck_a_two_valued_target(model, cutoff, levels):
    random = np.random.default_rng(0)
    plain = pd.DataFrame(random.normal(size=(8000, 5)), columns=list("abcde"))
    y = 1.0 * (plain.a + np.sin(3 * plain.b) + random.normal(0, 0.5, 8000) > cutoff)
    with_id = plain.assign(id=random.integers(levels, size=8000).astype(str))
    before, after = (
        model.fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) for X in (plain, with_id)
    )
    assert after > before - 0.04
