"""Boosting against a worked example and XGBoost, and the course of its rounds."""

import pickle

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

from gpureg import GradientBoostingRegressor, Round
from gpureg.ops.devices import to_numpy
from tests.trees.reference import assert_same_trees, boosting, regression

X, y = regression(400)
VALIDATION = regression(200, seed=1)


def test_the_worked_example(xp):
    heights, weights = xp.asarray([[1.6], [1.6], [1.5]]), xp.asarray([88.0, 76, 56])
    model = GradientBoostingRegressor(n_estimators=2, max_depth=1, reg_lambda=0)
    first, second = model.fit(heights, weights).trees_
    assert round(model.baseline_, 2) == 73.33
    assert first.threshold[0] == pytest.approx(1.55)
    assert (first.value[1:, 0, 0] / 0.1).round(2).tolist() == [-17.33, 8.67]
    assert round(second.value[1, 0, 0] / 0.1, 2) == -15.6
    stages = [to_numpy(stage).round(2).tolist() for stage in model.staged_predict(heights)]
    assert stages == [[74.2, 74.2, 71.6], [74.98, 74.98, 70.04]]


def coarse_table(missing=0.0):
    """Return rows with fewer than 255 distinct values a feature."""
    rows, targets = regression(3000, missing=missing)
    return (rows * 16).round() / 16, targets


@pytest.mark.parametrize("weights", ["none", "whole", "real"])
@pytest.mark.parametrize(
    ("params", "missing"),
    [
        ({}, 0),
        ({}, 0.15),
        ({"reg_alpha": 3.0}, 0),
        ({"reg_gamma": 2.0}, 0),
        ({"reg_lambda": 20.0, "min_child_weight": 30.5}, 0),
        ({"reg_lambda": 0.0, "max_depth": 3}, 0),
        ({"max_leaf_nodes": 11}, 0),
        ({"monotonic_cst": (1, -1, 0, 0), "max_depth": 4}, 0),
    ],
    ids=str,
)
def test_predictions_are_xgboosts(params, missing, weights):
    (rows, targets), rng = coarse_table(missing), np.random.default_rng(1)
    draws = {"whole": rng.integers(1, 4, 3000), "real": rng.uniform(0.5, 2, 3000), "none": None}
    params = {"n_estimators": 20, "learning_rate": 0.1, "max_depth": 6} | params
    ours = GradientBoostingRegressor(**params).fit(rows, targets, draws[weights])
    peer = xgboost.XGBRegressor(
        gamma=2 * params.pop("reg_gamma", 0),
        grow_policy="lossguide" if "max_leaf_nodes" in params else "depthwise",
        max_leaves=params.pop("max_leaf_nodes", 0),
        monotone_constraints=params.pop("monotonic_cst", None),
        n_jobs=1,
        **params,
    ).fit(rows, targets, sample_weight=draws[weights])
    assert_allclose(ours.predict(rows), peer.predict(rows), atol=1e-4 * targets.std())


def test_a_split_must_gain_more_than_reg_gamma():
    rows, targets = [[0.0], [1]], [-1, 1]  # The gain is ½ (1/2 + 1/2 - 0).
    for gamma, n_leaves in [(0.4999, 2), (0.5, 1)]:
        model = boosting(n_estimators=1, reg_gamma=gamma).fit(rows, targets)
        assert model.trees_[0].n_leaves == n_leaves


def test_many_bins_equal_the_exact_search():
    exact = boosting(max_bins=None).fit(X, y)
    assert_allclose(boosting(max_bins=400).fit(X, y).predict(X), exact.predict(X), atol=1e-9)
    coarse = boosting(max_bins=2, max_depth=None).fit(X, y)
    assert len(np.unique(coarse.predict(X))) <= 2**4


def test_subsample_and_colsample_are_drawn_afresh_for_each_tree():
    trees = boosting(n_estimators=40, subsample=0.25, colsample_bytree=0.5).fit(X, y).trees_
    sizes = [nodes.n_node_samples[0] for nodes in trees]
    assert np.mean(sizes) == pytest.approx(100, abs=5)
    used = {frozenset(nodes.feature[nodes.feature >= 0]) for nodes in trees}
    assert max(map(len, used)) == 2
    assert len(used) >= 6


def test_max_features_is_drawn_at_each_node():
    trees = boosting(n_estimators=30, learning_rate=0.01, max_features=1).fit(X, y).trees_
    assert {nodes.feature[0] for nodes in trees} == {0, 1, 2, 3}
    assert set(trees[0].feature) == {-2, 0, 1, 2, 3}


def test_importances_are_shares_of_the_total_gain():
    model = boosting().fit(X, y)
    gains = sum(np.bincount(t.feature.clip(0), t.gain, minlength=4) for t in model.trees_)
    assert_allclose(model.feature_importances_, gains / gains.sum())


@pytest.mark.parametrize("subsample", [1.0, 0.5])
def test_stages_and_history_follow_the_rounds(subsample):
    weights, rounds = np.linspace(0, 2, 200), []
    sets = [(X, y), (*VALIDATION, weights)]
    model = boosting(subsample=subsample).fit(X, y, eval_set=sets, callback=rounds.append)
    stages = list(model.staged_predict(X))
    assert_array_equal(stages[-1], model.predict(X))
    assert_array_equal(
        stages[2], boosting(n_estimators=3, subsample=subsample).fit(X, y).predict(X)
    )
    assert_allclose(model.train_score_, [np.mean((y - stage) ** 2) / 2 for stage in stages])
    errors = (np.array(list(model.staged_predict(VALIDATION[0]))) - VALIDATION[1]) ** 2
    assert_allclose(model.validation_score_, np.average(errors, axis=1, weights=weights) / 2)
    assert_allclose(model.eval_scores_, [model.train_score_, model.validation_score_])
    assert boosting().fit(X, y, eval_set=tuple(sets)).eval_scores_.shape == (2, 5)
    assert rounds == list(map(Round, range(1, 6), model.train_score_, model.validation_score_))


def test_a_callback_stops_the_fit():
    model = boosting().fit(X, y, callback=lambda report: report.number == 2)
    assert_same_trees(model, boosting(n_estimators=2).fit(X, y))
    assert (model.n_estimators_, len(model.train_score_), len(model.validation_score_)) == (2, 2, 0)


def test_early_stopping_keeps_the_best_round():
    model = boosting(n_estimators=500, n_iter_no_change=4, tol=0).fit(X, y, eval_set=VALIDATION)
    best = model.validation_score_.argmin() + 1
    assert (model.n_estimators_, len(model.validation_score_)) == (best, best + 4)
    assert_same_trees(model, boosting(n_estimators=int(best)).fit(X, y))
    hasty = boosting(n_estimators=500, n_iter_no_change=4, tol=0.5).fit(X, y, eval_set=VALIDATION)
    assert len(hasty.validation_score_) < best + 4


def test_validation_fraction_holds_rows_out_only_for_early_stopping():
    model = boosting(n_estimators=500, n_iter_no_change=3, validation_fraction=0.25).fit(X, y)
    assert model.trees_[0].n_node_samples[0] == pytest.approx(300, abs=25)
    assert model.n_estimators_ == model.validation_score_.argmin() + 1 < 100
    assert boosting(validation_fraction=0.25).fit(X, y).trees_[0].n_node_samples[0] == 400


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"subsample": 0.5, "colsample_bytree": 0.5, "max_features": 1},
        {"loss": "huber"},
        {"loss": "poisson"},
        {"loss": lambda y, raw: (raw - y, 1.0)},
        {"n_iter_no_change": 20, "learning_rate": 0.1},
    ],
    ids=["plain", "draws", "huber", "poisson", "own", "held out"],
)
def test_a_warm_start_equals_one_fit(params):
    targets = np.abs(y)
    once = boosting(n_estimators=9, **params).fit(X, targets)
    twice = boosting(warm_start=True, **params).fit(X, targets)
    twice.set_params(n_estimators=9).fit(X, targets)
    assert_same_trees(twice, once)
    assert_array_equal(twice.predict(X), once.predict(X))
    assert_allclose(twice.train_score_, once.train_score_)
    assert_allclose(twice.validation_score_, once.validation_score_)


def test_a_warm_start_keeps_its_trees_when_no_round_helps():
    model = pickle.loads(pickle.dumps(boosting(warm_start=True).fit(X, y)))
    expected = model.predict(X)
    model.set_params(n_estimators=50, n_iter_no_change=2).fit(X, -y, eval_set=(X, y))
    assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match="log link"):
        model.set_params(loss="gamma").fit(X, np.exp(y))


def test_an_offset_is_added_to_the_raw_prediction():
    offset = 10 * X[:, 2]
    model = boosting().fit(X, y + offset, offset=offset, eval_set=(X, y + offset, None, offset))
    plain = boosting().fit(X, y)
    assert_allclose(model.predict(X, offset), plain.predict(X) + offset, atol=1e-9)
    assert_allclose(model.predict(X, offset=0), plain.predict(X), atol=1e-9)
    assert_allclose(model.validation_score_, plain.train_score_)
    assert_array_equal(list(model.staged_predict(X, offset))[-1], model.predict(X, offset))
    assert model.score(X, y + offset, offset=offset) > 0.99


def test_a_model_fitted_with_an_offset_asks_for_one():
    model = boosting(warm_start=True).fit(X, y).set_params(n_estimators=6).fit(X, y, offset=y)
    with pytest.raises(ValueError, match="offset=0"):
        model.predict(X)
    with pytest.raises(ValueError, match=r"eval_set.*offset"):
        boosting().fit(X, y, offset=y, eval_set=VALIDATION)


def test_exposure_as_an_offset_equals_rates_weighted_by_exposure():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.1, 2, 400)
    counts = rng.poisson(exposure * np.exp(X[:, 0] / 2))
    params = {"loss": "poisson", "reg_lambda": 0, "min_child_weight": 0, "min_samples_leaf": 40}
    params["max_bins"] = None  # Bins would follow the weights.
    by_offset = boosting(**params).fit(X, counts, offset=np.log(exposure))
    by_weight = boosting(**params).fit(X, counts / exposure, exposure)
    assert_allclose(np.exp(by_offset.baseline_), counts.sum() / exposure.sum())
    assert_allclose(by_offset.predict(X, np.log(exposure)), by_weight.predict(X) * exposure)


@pytest.mark.parametrize("total", [1.0, 2.0001])
def test_weights_too_small_for_a_split_are_refused(total):
    weights = np.random.default_rng(0).uniform(size=400)
    weights *= total / weights.sum()
    with pytest.raises(ValueError, match="Rescale the weights"):
        boosting().fit(X, y, weights)
    assert boosting(min_child_weight=0, reg_lambda=0).fit(X, y, weights).score(X, y) > 0.9


def test_small_weights_are_not_blamed_for_constant_features():
    assert_allclose(boosting().fit(X * 0, y, np.full(400, 0.5)).predict(X), y.mean())
