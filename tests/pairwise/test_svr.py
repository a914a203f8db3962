"""The SVR reaches the optimum, as LIBSVM and the KKT conditions define it."""

import numpy as np
import pytest
from sklearn import config_context, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from gpureg import SVR
from gpureg.ops.devices import to_numpy
from gpureg.pairwise import solver
from tests.pairwise.reference import dual_objective, kkt_violation, regression

X, y = regression(30)
QUERIES = regression(10, seed=1)[0]
KERNELS = ["linear", "rbf", "poly", "sigmoid"]


def quadratic(left, right):
    return (left @ right.T / 4 + 1) ** 2


def fit(xp, X=X, y=y, weights=None, **parameters):
    weights = None if weights is None else xp.asarray(weights)
    return SVR(**parameters).fit(xp.asarray(X), xp.asarray(y), weights)


def predict(xp, model, queries=QUERIES):
    return to_numpy(model.predict(xp.asarray(queries)))


def all_beta(model):
    beta = np.zeros(model.shape_fit_[0])
    beta[to_numpy(model.support_)] = to_numpy(model.dual_coef_)[0]
    return beta


def matrix_of(model, X):
    if callable(model.kernel):
        return model.kernel(X, X)
    options = {"gamma": getattr(model, "gamma_", 1), "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(X, metric=model.kernel, filter_params=True, **options)


def assert_optimal(model, X, y, weights=1.0):
    beta, bound = all_beta(model), model.C * weights
    assert np.all(np.abs(beta) <= bound)
    assert abs(beta.sum()) < 1e-9 * np.max(bound)
    assert kkt_violation(matrix_of(model, X), y, beta, bound, model.epsilon) < model.tol


@pytest.mark.parametrize("kernel", [*KERNELS, quadratic])
def test_the_solution_is_libsvms(xp, kernel):
    parameters = {"kernel": kernel, "tol": 1e-5, "C": 0.3, "coef0": 0.2, "gamma": 0.1}
    model, peer = fit(xp, **parameters), svm.SVR(**parameters).fit(X, y)
    assert_optimal(model, X, y)
    np.testing.assert_allclose(predict(xp, model), peer.predict(QUERIES), atol=1e-3)
    np.testing.assert_array_equal(to_numpy(model.support_), peer.support_)
    np.testing.assert_array_equal(to_numpy(model.support_vectors_), X[peer.support_])
    np.testing.assert_array_equal(to_numpy(model.n_support_), peer.n_support_)
    for name in ["dual_coef_", "intercept_"] + ["coef_"] * (kernel == "linear"):
        found = to_numpy(getattr(model, name))
        np.testing.assert_allclose(found, getattr(peer, name), atol=2e-3, strict=True)
    assert hasattr(model, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_named_gammas_are_scikit_learns(xp, gamma):
    expected = svm.SVR(gamma=gamma).fit(3 * X + 1, y).predict(QUERIES)
    np.testing.assert_allclose(predict(xp, fit(xp, 3 * X + 1, gamma=gamma)), expected, atol=5e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_precomputed_kernel_is_the_kernel(xp, dtype):
    weights = np.arange(30.0) % 3
    model = fit(xp, rbf_kernel(X).astype(dtype), weights=weights, kernel="precomputed", tol=1e-4)
    expected = svm.SVR(gamma="auto", tol=1e-4).fit(X, y, weights).predict(QUERIES)
    found = predict(xp, model, rbf_kernel(QUERIES, X).astype(dtype))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("cache_size", [None, 0.002, 1e-6])
def test_many_working_sets_with_any_cache(xp, monkeypatch, cache_size):
    monkeypatch.setattr(solver, "WORKING_SET", 8)
    rows, targets = regression(40, 100)
    assert_optimal(fit(xp, rows, targets, cache_size=cache_size, C=0.5), rows, targets)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_meet_the_kkt_conditions(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(solver, "WORKING_SET", int(rng.choice([32, 100, 1024])))
    rows, targets = regression(int(rng.integers(2, 400)), int(rng.integers(1, 12)), seed)
    if seed % 3 == 0:
        rows, targets = rows.round(), targets.round()
    weights = rng.uniform(0.1, 3, len(rows)) if seed % 2 else np.ones(len(rows))
    parameters = {
        "kernel": [*KERNELS, quadratic][seed % 5],
        "C": 10 ** rng.uniform(-2, 1.5),
        "epsilon": rng.choice([0, 0.1, 0.5]),
        "tol": rng.choice([1e-3, 1e-6]),
        "degree": int(rng.integers(0, 4)),
        "coef0": rng.random(),
        "shrinking": bool(seed % 4),
    }
    model = fit(np, rows, targets, weights, **parameters)
    assert_optimal(model, rows, targets, weights)
    if model.kernel != "sigmoid":
        peer = svm.SVR(**parameters | {"tol": 1e-3}).fit(rows, targets, weights)
        K = matrix_of(model, rows)
        ours, theirs = (dual_objective(K, targets, all_beta(m), m.epsilon) for m in (model, peer))
        assert ours <= theirs + 1e-4 * abs(theirs) + 1e-9


def test_free_rows_far_outnumber_the_working_set(monkeypatch):
    monkeypatch.setattr(solver, "WORKING_SET", 64)
    rows, targets = regression(1200, 20)
    model = fit(np, rows, targets, C=100)
    assert np.sum(np.abs(model.dual_coef_) < 100) > 12 * 64
    assert_optimal(model, rows, targets)


def test_a_tolerance_below_float32s_rounding_is_met():
    rows, targets = regression(1500)
    assert_optimal(fit(np, rows, targets, C=30, tol=2e-5), rows, targets)
    assert_optimal(fit(np, rows, targets, tol=1e-10), rows, targets)


@pytest.mark.parametrize("scales", [1.0, np.logspace(-2, 7, 5)], ids=["scaled", "unscaled"])
def test_a_large_linear_problem_takes_few_steps(scales):
    rows, targets = regression(30_000, 5)
    rows *= scales
    model = fit(np, rows, targets, kernel="linear")
    beta, errors = all_beta(model), np.abs(targets - model.predict(rows))
    np.testing.assert_allclose((model.coef_[0] - beta @ rows) / scales, 0, atol=1e-9)
    assert errors[np.abs(beta) < 1].max() < 0.1 + 1e-3
    assert errors[beta != 0].min() > 0.1 - 1e-3
    assert model.n_iter_ < 1000


def test_a_linear_kernel_with_more_features_than_rows(xp):
    rows, targets = regression(12, 40)
    assert_optimal(fit(xp, rows, targets, kernel="linear"), rows, targets)


def test_thread_count_leaves_the_model():
    rows, targets = regression(4000, 8)
    expected = fit(np, rows, targets, n_jobs=1).predict(rows)
    for n_jobs in (2, 7):
        np.testing.assert_array_equal(fit(np, rows, targets, n_jobs=n_jobs).predict(rows), expected)


def test_tiles_and_batches_leave_the_predictions(xp):
    model = fit(xp)
    expected = predict(xp, model)
    np.testing.assert_allclose(predict(xp, model, QUERIES[3:4]), expected[3:4], rtol=1e-12)
    with config_context(working_memory=0.001):
        np.testing.assert_allclose(predict(xp, model), expected, rtol=1e-12)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_offset_leaves_the_predictions(xp, kernel):
    parameters = {"kernel": kernel, "gamma": 0.3, "tol": 1e-5}
    moved = predict(xp, fit(xp, X + 1e6, **parameters), QUERIES + 1e6)
    np.testing.assert_allclose(moved, predict(xp, fit(xp, **parameters)), atol=1e-4)


def test_far_apart_clusters_keep_their_digits(xp):
    shift = 2.0**26 * (np.arange(30) % 2)[:, None]
    K = rbf_kernel(X, gamma=0.3) * (shift == shift.T)
    expected = svm.SVR(kernel="precomputed", tol=1e-5).fit(K, y).predict(K)
    found = predict(xp, fit(xp, X + shift, gamma=0.3, tol=1e-5), X + shift)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_weight_is_a_number_of_copies(xp):
    copies = np.arange(30) % 4
    peer = svm.SVR(gamma=0.3, tol=1e-5).fit(X.repeat(copies, axis=0), y.repeat(copies))
    found = predict(xp, fit(xp, weights=copies, gamma=0.3, tol=1e-5))
    np.testing.assert_allclose(found, peer.predict(QUERIES), atol=1e-4)


def test_rows_of_weight_zero_are_left_out_but_keep_their_numbers(xp):
    kept = np.arange(30) % 3 > 0
    model = fit(xp, np.where(kept[:, None], X, 1e300), np.where(kept, y, -1e300), kept * 1.0)
    without = fit(xp, X[kept], y[kept])
    np.testing.assert_array_equal(predict(xp, model), predict(xp, without))
    support = np.flatnonzero(kept)[to_numpy(without.support_)]
    np.testing.assert_array_equal(to_numpy(model.support_), support)
    np.testing.assert_array_equal(to_numpy(model.support_vectors_), X[support])


@pytest.mark.parametrize("kernel", ["rbf", "linear", quadratic])
@pytest.mark.parametrize(("targets", "epsilon"), [(np.full(30, 7.0), 0.1), (y, 10.0)])
def test_no_support_vectors(xp, kernel, targets, epsilon):
    model = fit(xp, y=targets, kernel=kernel, epsilon=epsilon)
    assert model.support_vectors_.shape == (0, 4)
    assert model.dual_coef_.shape == (1, 0)
    assert to_numpy(model.intercept_) == pytest.approx([(targets.min() + targets.max()) / 2])
    np.testing.assert_array_equal(predict(xp, model), to_numpy(model.intercept_)[0])


def test_rbf_falls_back_to_the_intercept_far_away(xp):
    model = fit(xp)
    np.testing.assert_array_equal(predict(xp, model, QUERIES + 1e3), to_numpy(model.intercept_)[0])


def test_an_unscaled_polynomial_ends_with_advice(xp, monkeypatch):
    monkeypatch.setattr(solver, "SPELL_STEPS", 200)
    monkeypatch.setattr(solver, "SPELL_STEPS_PER_ROW", 1)
    with pytest.warns(ConvergenceWarning, match="ill-conditioned. Consider scaling"):
        model = fit(xp, X + 1e5, kernel="poly")
    assert model.fit_status_ == 1


def test_a_slow_problem_that_keeps_improving_is_not_cut_short(monkeypatch):
    monkeypatch.setattr(solver, "WORKING_SET", 64)
    monkeypatch.setattr(solver, "SPELL_STEPS_PER_ROW", 1)
    monkeypatch.setattr(solver, "SPELL_STEPS", 100_000)
    rows, targets = regression(600, 20)
    assert_optimal(fit(np, rows, targets, C=100, tol=1e-9), rows, targets)


def test_an_unscaled_polynomial_ends_by_default():
    with pytest.warns(ConvergenceWarning, match="Consider scaling"):
        model = fit(np, X + 1e5, kernel="poly")
    assert np.isfinite(model.predict(X + 1e5)).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_max_iter_stops_the_solver(xp, kernel):
    with pytest.warns(ConvergenceWarning, match="max_iter=3 ran out"):
        assert fit(xp, kernel=kernel, max_iter=3).n_iter_ == 3


@pytest.mark.parametrize(
    ("scale", "parameters"),
    [
        (1e200, {"kernel": "linear"}),
        (1e200, {"kernel": "rbf"}),
        (1e60, {"kernel": "poly", "gamma": 1}),
        (1, {"kernel": "poly", "gamma": 10, "degree": 300}),
        (1e100, {"kernel": quadratic}),
    ],
)
def test_overflow_is_an_error(xp, scale, parameters):
    with pytest.raises(ValueError, match="overflow"):
        fit(xp, X * scale, **parameters)


def test_overflow_in_predict_is_an_error():
    with pytest.raises(ValueError, match="overflow"):
        fit(np, kernel="poly").predict(QUERIES * 1e150)


def test_a_refit_drops_the_last_kernels_attributes():
    assert not hasattr(fit(np, kernel="linear").set_params(kernel="rbf").fit(X, y), "coef_")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "laplacian"),
        ("degree", 1.5),
        ("gamma", "large"),
        ("gamma", -1),
        ("coef0", np.nan),
        ("tol", 0),
        ("C", 0),
        ("epsilon", -1),
        ("shrinking", "yes"),
        ("cache_size", 0),
        ("max_iter", -2),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        fit(np, **{name: value})


@pytest.mark.parametrize(
    ("kernel", "message"), [("precomputed", "must be square"), (lambda a, b: a, "must return")]
)
def test_kernels_of_the_wrong_shape_are_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        fit(np, kernel=kernel)


def test_a_variance_that_underflows_is_refused():
    X = np.arange(40.0).reshape(20, 2)
    with pytest.raises(ValueError, match="underflows"):
        SVR().fit(X * 1e-170, X[:, 0])
