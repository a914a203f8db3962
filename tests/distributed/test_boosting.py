"""Boosting on spread rows gives the bits of boosting in one process."""

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpureg
from gpureg import GradientBoostingRegressor
from gpureg.distributed import team
from tests.distributed.clusters import N_ROWS, assert_same_trees, cut, rows

pytestmark = pytest.mark.usefixtures("client")

X, Y = rows()
RNG = np.random.default_rng(1)
WEIGHTS = {
    "whole": RNG.integers(1, 4, N_ROWS).astype(float),
    "fractional": RNG.random(N_ROWS) + 0.5,
    "with zeros": RNG.integers(0, 3, N_ROWS) * (np.arange(N_ROWS) > 800) * 0.75,
}


def booster(**parameters):
    defaults = {"n_estimators": 3, "max_depth": 4, "learning_rate": 0.5, "random_state": 0}
    return GradientBoostingRegressor(**(defaults | parameters))


def agree(model, X, y, **per_row):
    found = clone(model).fit(cut(X), cut(y), **{name: cut(a) for name, a in per_row.items()})
    expected = clone(model).fit(X, y, **per_row)
    assert_same_trees(found, expected)
    np.testing.assert_array_equal(found.baseline_, expected.baseline_)
    np.testing.assert_allclose(found.train_score_, expected.train_score_, rtol=1e-12)
    np.testing.assert_array_equal(found.eval_scores_, expected.eval_scores_)
    return found


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"max_bins": 7},
        {"max_bins": 1000},
        {"subsample": 0.5, "colsample_bytree": 0.6, "max_features": 2},
        {"max_depth": None, "max_leaf_nodes": 9, "min_samples_leaf": 20, "reg_alpha": 1.0},
        {"monotonic_cst": [1, 0, 0, -1, 0], "reg_gamma": 0.5},
        {"loss": "absolute_error"},
        {"loss": "huber", "n_estimators": 2},
        {"loss": lambda y, raw: (raw - y, 1.0), "n_estimators": 2},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_parameters(parameters):
    agree(booster(**parameters), X, Y)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_weights(kind):
    agree(booster(), X, Y, sample_weight=WEIGHTS[kind])


def test_weighted_quantiles():
    model = booster(loss="quantile", quantile=0.9, n_estimators=2)
    agree(model, X, np.round(Y, 1), sample_weight=WEIGHTS["fractional"])


def test_rows_sorted_by_target():
    order = np.argsort(Y)
    agree(booster(), X[order], Y[order])


def test_an_outlier_that_makes_every_node_rescale():
    agree(booster(), X, np.where(np.arange(N_ROWS) == 5, 1e12, Y))


def test_several_targets_with_a_log_link_and_offsets():
    y = np.exp(np.stack([Y, -Y], axis=1) / 4)
    agree(booster(loss="poisson"), X, y, offset=np.log(WEIGHTS["fractional"]))


def test_columns_that_are_hard_to_bin():
    rng = np.random.default_rng(2)
    hard = [
        np.full(N_ROWS, np.nan),
        np.ones(N_ROWS),
        np.arange(N_ROWS) // 12.0,
        np.where(rng.random(N_ROWS) < 0.8, 0.0, rng.normal(size=N_ROWS)) * np.sign(Y),
        np.sign(Y) * 10.0 ** rng.uniform(-300, 300, N_ROWS),
        np.where(np.arange(N_ROWS) < 2000, np.nan, Y),
        1 + np.argsort(np.argsort(Y)) * 2.0**-52,
    ]
    agree(booster(max_features=1, max_depth=6), np.stack(hard, axis=1), Y)


def test_a_dataframe_whose_partitions_have_different_categories():
    rng = np.random.default_rng(3)
    position = np.arange(N_ROWS)
    frame = pd.DataFrame(
        {
            "shop": np.sort(rng.integers(0, 400, N_ROWS)).astype(str),
            "colour": pd.Categorical(rng.choice(["red", "green", "blue", None], N_ROWS)),
            "late": pd.Series(rng.choice(["a", "b"], N_ROWS)).where(position > 2000),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(position % 97, unit="D"),
            "count": pd.array(position % 13, "Int64"),
            "x": X[:, 3],
        }
    )
    y = pd.Series(Y + frame["shop"].astype(int) % 5 + (frame["late"] == "a"))
    found, expected = agree(booster(), frame, y), booster().fit(frame, y)
    np.testing.assert_array_equal(found.feature_names_in_, frame.columns)
    np.testing.assert_array_equal(found.predict(frame), expected.predict(frame))


def test_early_stopping_holds_out_the_same_rows():
    model = booster(n_estimators=30, n_iter_no_change=1, tol=0.2, max_depth=2)
    assert agree(model, X, Y, sample_weight=WEIGHTS["with zeros"]).n_estimators_ < 30


def test_eval_sets_may_be_spread_or_not():
    held = rows(seed=4)
    found = booster().fit(cut(X), cut(Y), eval_set=[held, tuple(map(cut, held))])
    expected = booster().fit(X, Y, eval_set=held)
    np.testing.assert_array_equal(found.eval_scores_, [expected.validation_score_] * 2)


def test_warm_start_continues_a_model_of_one_process():
    found = booster(n_estimators=1, warm_start=True).fit(X, Y)
    found.set_params(n_estimators=3).fit(cut(X), cut(Y))
    assert_same_trees(found, booster().fit(X, Y))


def test_rows_that_the_workers_cannot_keep_raw():
    X, y = rows(n_features=24, dtype=np.float64)
    with dask.config.set({"gpureg.worker-memory": X.nbytes // 5}):
        agree(booster(n_estimators=1), X, y)
        with pytest.raises(MemoryError, match=r"lack about .* 3,000 rows of 24 features"):
            booster(subsample=0.5).fit(cut(X), cut(y))


def test_a_round_sends_histograms_and_not_rows(monkeypatch):
    received, unpack, totals = [], team._unpack, []
    monkeypatch.setattr(team, "_unpack", lambda reply: received.append(len(reply)) or unpack(reply))
    X, y = rows(n_rows=150_000)
    model = booster(n_estimators=2, max_depth=3)
    model.fit(cut(X, range(0, 150_001, 50_000)), y, callback=lambda _: totals.append(sum(received)))
    # Each of three workers sends the root and the smaller child of each of 1 + 2 splits.
    histograms = 3 * (1 + 1 + 2) * 5 * 256 * 8
    assert histograms < totals[1] - totals[0] < histograms + 10_000


def test_the_model_is_an_ordinary_one(tmp_path):
    booster().fit(cut(X), cut(Y)).save(tmp_path / "model")
    expected = booster().fit(X, Y).predict(X)
    np.testing.assert_array_equal(gpureg.load(tmp_path / "model").predict(X), expected)


def test_exact_search_is_refused():
    with pytest.raises(ValueError, match="Boosting on Dask needs bins"):
        booster(max_bins=None).fit(cut(X), cut(Y))
