"""Each loss against scikit-learn's metrics, numerical derivatives and a direct minimiser."""

import numpy as np
import pytest
import xgboost
from array_api_compat import array_namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import huber
from sklearn import metrics

from gpureg.ops.devices import to_numpy
from gpureg.trees.losses import Huber, Pinball, SquaredError, Tweedie
from gpureg.trees.weighting import weigh
from tests.trees.reference import assert_same_trees, boosting, regression

X, SIGNAL = regression(301)
y = np.exp(SIGNAL / 4) * 7
WEIGHTS = {
    "none": np.ones(301),
    "whole": np.arange(301) % 3 + 1.0,
    "real": np.random.default_rng(0).uniform(0.5, 2, 301),
}
LOG_LINKS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}
LOSSES = ["squared_error", "absolute_error", "quantile", "huber", *LOG_LINKS]


def mean_loss(name, targets, predicted, weights, delta=None):
    predicted = np.broadcast_to(predicted, targets.shape)
    if name == "huber":
        return np.average(huber(delta, targets - predicted), weights=weights)
    if name == "quantile":
        return metrics.mean_pinball_loss(targets, predicted, sample_weight=weights, alpha=0.9)
    if name == "absolute_error":
        return metrics.mean_absolute_error(targets, predicted, sample_weight=weights)
    power = LOG_LINKS.get(name, 0)
    return metrics.mean_tweedie_deviance(targets, predicted, sample_weight=weights, power=power) / 2


def quantile_of(values, weights, quantile):
    return np.quantile(values, quantile, weights=weights, method="inverted_cdf")


def assert_minimises(name, targets, value, weights, delta):
    def loss(at):
        return mean_loss(name, targets, at, weights, delta)

    best = minimize_scalar(loss, bounds=(targets.min(), targets.max()), options={"xatol": 1e-9})
    assert loss(value) <= best.fun * (1 + 1e-9)


@pytest.mark.parametrize(
    "loss",
    [SquaredError(), Pinball(0.5, 2.0), Pinball(0.8), Huber(0.7), *map(Tweedie, (1, 1.3, 2))],
    ids=["squared", "absolute", "quantile", "huber", "poisson", "tweedie", "gamma"],
)
def test_g_and_h_are_the_derivatives(loss):
    targets, weighting, step = y[None, :300], weigh(None, X[:300]), 1e-4
    raw = np.zeros((1, 300)) + loss.start(targets, np.zeros((1, 1)), weighting)
    if not isinstance(loss, Huber):  # Its δ would follow the residuals.
        raw += X[:300, 2] / 2
    descent, hessian = loss.derivatives(targets, raw, weighting)
    if isinstance(loss, Huber):
        loss.first_delta = loss.delta
    below, at, above = (loss.values(targets, raw + shift, None) for shift in (-step, 0, step))
    assert_allclose(-descent, (above - below) / (2 * step), rtol=1e-6, atol=1e-4)
    if not loss.resets_leaves:
        curvature = (above - 2 * at + below) / step**2
        assert_allclose(curvature, 1 if hessian is None else hessian, rtol=1e-3)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("name", LOSSES)
def test_the_start_minimises_the_loss_that_the_history_reports(name, weights):
    weights = WEIGHTS[weights]
    model = boosting(loss=name).fit(X, y, weights, eval_set=(X, y, weights))
    delta = quantile_of(np.abs(y - quantile_of(y, weights, 0.5)), weights, 0.9)
    start = np.exp(model.baseline_) if name in LOG_LINKS else model.baseline_
    assert_minimises(name, y, start, weights, delta)
    history = [mean_loss(name, y, stage, weights, delta) for stage in model.staged_predict(X)]
    assert_allclose(model.train_score_, history, rtol=1e-6)
    assert_allclose(model.validation_score_, history, rtol=1e-6)
    assert (np.diff(history) < 0).all()


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("name", ["absolute_error", "quantile", "huber"])
def test_each_leaf_minimises_the_loss_of_its_rows(name, weights):
    weights = WEIGHTS[weights]
    model = boosting(loss=name, n_estimators=2, learning_rate=1, max_depth=2, min_samples_leaf=5)
    before, after = model.fit(X, y, weights).staged_predict(X)
    leaves, residuals = model.apply(X)[:, 1], y - before
    delta = quantile_of(np.abs(residuals), weights, 0.9)
    assert len(np.unique(leaves)) > 2
    for rows in (leaves == leaf for leaf in np.unique(leaves)):
        assert_minimises(name, residuals[rows], (after - before)[rows][0], weights[rows], delta)


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
def test_log_links_give_xgboosts_predictions_at_a_mean_of_one(name):
    rows, targets = (X * 8).round(), y / y.mean()
    params = {"n_estimators": 10, "learning_rate": 0.2, "max_depth": 3}
    peer = xgboost.XGBRegressor(objective=f"reg:{name}", base_score=1.0, n_jobs=1, **params)
    found = boosting(loss=name, **params).fit(rows, targets).predict(rows)
    assert_allclose(found, peer.fit(rows, targets).predict(rows), rtol=1e-4)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_quantile_model_covers_its_share(quantile):
    rows, targets = regression(3000)
    model = boosting(loss="quantile", quantile=quantile, n_estimators=30, max_depth=3)
    predicted = model.fit(rows, targets).predict(rows)
    assert np.mean(targets <= predicted) == pytest.approx(quantile, abs=0.02)
    by_alpha = boosting(loss="quantile", alpha=quantile, n_estimators=30, max_depth=3)
    assert_same_trees(by_alpha.fit(rows, targets), model)


@pytest.mark.parametrize("name", ["absolute_error", "huber"])
def test_robust_losses_ignore_wild_targets(name):
    wild = np.where(np.arange(301) % 50 == 0, 1e6, y)
    model = boosting(loss=name, n_estimators=20, min_samples_leaf=10).fit(X, wild)
    assert np.median(np.abs(model.predict(X) - y)) < 0.2 * y.std()


@pytest.mark.parametrize("name", ["absolute_error", "quantile", "huber", "poisson", "tweedie"])
def test_mostly_zero_targets_are_learned(name):
    rows = np.arange(400.0)[:, None] % 20
    targets = 50.0 * (rows[:, 0] == 7)
    model = boosting(loss=name, n_estimators=40, min_child_weight=0.1).fit(rows, targets)
    assert_allclose(model.predict(rows), targets, atol=1)


@pytest.mark.parametrize("name", LOSSES)
def test_the_unit_of_y_changes_nothing(name):
    expected = boosting(loss=name).fit(X, y).predict(X)
    for unit in (2.0**-30, 2.0**30):
        assert_array_equal(boosting(loss=name).fit(X, y * unit).predict(X), expected * unit)


@pytest.mark.parametrize("name", LOSSES)
def test_two_equal_targets_act_as_one(name):
    expected = boosting(loss=name, max_depth=2).fit(X, y).predict(X)
    found = boosting(loss=name, max_depth=2).fit(X, np.column_stack([y, y])).predict(X)
    assert_allclose(found, np.column_stack([expected, expected]), rtol=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_different_targets_are_each_learned(name):
    targets = np.column_stack([y, 20 * np.exp(X[:, 2] / 3)])
    model = boosting(loss=name, quantile=0.5 if name == "quantile" else None, n_estimators=30)
    model.fit(X, targets)
    assert metrics.r2_score(targets, model.predict(X), multioutput="raw_values").min() > 0.8


@pytest.mark.parametrize("name", LOSSES)
def test_a_constant_target_is_returned(name):
    assert_allclose(boosting(loss=name).fit(X, np.full(301, 3.0)).predict(X), 3)


def own_gamma(targets, raw):
    ratio = targets * array_namespace(raw).exp(-raw)
    return 1 - ratio, ratio


@pytest.mark.parametrize("name", [*LOSSES[1:], own_gamma])
def test_every_loss_runs_on_any_device(xp, name):
    given = [X[:30], y[:30], WEIGHTS["real"][:30], X[:30, 3] / 9]

    def predictions(rows, targets, weights, offset):
        model = boosting(loss=name, n_estimators=2, max_depth=1)
        return model.fit(rows, targets, weights, offset=offset).predict(rows, offset)

    assert_allclose(to_numpy(predictions(*map(xp.asarray, given))), predictions(*given))


def test_a_users_loss_equals_the_built_in_one():
    ours, built_in = (boosting(loss=f, max_depth=3).fit(X, y) for f in (own_gamma, "gamma"))
    assert_allclose(np.exp(ours.predict(X)), built_in.predict(X))
    at_start = mean_loss("gamma", y, y.mean(), None)
    assert_allclose(ours.train_score_ + at_start, built_in.train_score_, rtol=1e-3)


def test_a_users_loss_may_work_in_place_on_several_targets():
    def squared(targets, raw):
        raw -= targets
        return raw, 1

    targets = np.column_stack([y, SIGNAL])
    ours, built_in = (boosting(loss=f).fit(X, targets) for f in (squared, "squared_error"))
    assert_allclose(ours.predict(X), built_in.predict(X), atol=1e-8)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, raw: raw - y, "two arrays"),
        (lambda y, raw: (raw[:5], 1), "g of shape"),
        (lambda y, raw: (raw - y, raw * np.nan), "h with NaN"),
        (lambda y, raw: (raw - y, -1), "negative h"),
        (lambda y, raw: (y - raw, 1), "sign of its g"),
        (lambda y, raw: (raw - y, 0), "min_child_weight"),
        (lambda y, raw: (1e-6 * (raw - y), 1e-6), "min_child_weight"),
    ],
)
def test_a_faulty_loss_is_explained(loss, message):
    with pytest.raises(ValueError, match=message):
        boosting(loss=loss).fit(X, y)
