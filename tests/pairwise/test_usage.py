"""KNN and SVR as they are really used: containers, devices, threads, memory and scikit-learn."""

import _thread
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpureg import SVR, KNeighborsRegressor, KNeighborsRegressorCV
from gpureg.ops.devices import place_of, to_numpy
from gpureg.pairwise import solver
from tests.estimator_checks import BY_DESIGN, run_check
from tests.pairwise.reference import peak_bytes, regression

X, y = regression(30, 3)
MODELS = [KNeighborsRegressor(), KNeighborsRegressorCV(), SVR(), SVR(kernel="linear")]
MIB = 2**20


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


def expected_failures(model):
    failures = dict(BY_DESIGN)
    name = "check_sample_weight_equivalence_on_dense_data"
    if isinstance(model, SVR):
        failures[name] = "weights equal copies only to tol, and gamma='scale' counts a row once"
    if isinstance(model, KNeighborsRegressorCV):
        failures[name] = "a row is left out with all its weight, but a copy leaves its twins in"
    return failures


@parametrize_with_checks(MODELS, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    run_check(estimator, check)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SVR())
    assert GridSearchCV(pipeline, {"svr__C": [1e-3, 3]}).fit(X, y).best_params_ == {"svr__C": 3}


def test_cross_validation_cuts_precomputed_matrices_both_ways():
    found = cross_val_score(KNeighborsRegressor(metric="precomputed"), pairwise_distances(X), y)
    np.testing.assert_allclose(found, cross_val_score(KNeighborsRegressor(), X, y))
    found = cross_val_score(SVR(kernel="precomputed", tol=1e-8), X @ X.T, y)
    np.testing.assert_allclose(found, cross_val_score(SVR(kernel="linear", tol=1e-8), X, y), 1e-5)


def test_predict_runs_where_its_rows_are(xp, model):
    on_device = xp.asarray(X)
    expected = clone(model).fit(X, y).predict(on_device)
    assert place_of(expected) == place_of(on_device)
    found = model.fit(on_device, xp.asarray(y)).predict(X)
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, to_numpy(expected), atol=5e-3)


def test_pickles_hold_numpy_only(xp, model):
    expected = to_numpy(model.fit(xp.asarray(X), xp.asarray(y)).predict(xp.asarray(X)))
    data = pickle.dumps(model)
    for name in (b"cupy", b"array_api", b"tests", b"numba", b"ops.cpu"):
        assert name not in data
    np.testing.assert_allclose(pickle.loads(data).predict(X), expected, atol=1e-12)


@pytest.mark.parametrize("model", [*MODELS, KNeighborsRegressor(algorithm="brute")], ids=repr)
def test_the_model_keeps_its_own_copy(xp, model):
    given = [xp.asarray(values.copy()) for values in (X, y, np.ones(30))]
    model = clone(model).fit(*given)
    np.testing.assert_array_equal(to_numpy(given[0]), X)
    np.testing.assert_array_equal(to_numpy(given[1]), y)
    expected = model.predict(X)
    for values in given:
        values[...] = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)


def test_any_container_gives_the_clean_result(model, tmp_path):
    clean = (3 * X).round()
    expected = model.fit(clean, y).predict(clean)
    np.save(tmp_path / "X.npy", clean)
    forms = [
        clean.repeat(2, axis=1)[:, ::2],
        np.asfortranarray(clean),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        clean.tolist(),
        clean.astype(np.int8),
        clean.astype(np.int64),
        pd.DataFrame(clean, columns=list("abc")),
        pl.DataFrame(clean, schema=list("abc")),
    ]
    for form in forms:
        np.testing.assert_array_equal(model.fit(form, y.tolist()).predict(form), expected)
    flags = clean > 0
    expected = model.fit(flags * 1.0, y).predict(flags * 1.0)
    np.testing.assert_array_equal(model.fit(flags, y).predict(flags), expected)


def test_bad_columns_are_named(model):
    frame = pd.DataFrame(X, columns=list("abc"))
    for column, message in [
        (["x", "y"] * 15, "'b'.*OneHotEncoder"),
        (pd.Categorical([1, 2] * 15), "'b'.*OneHotEncoder"),
        ([np.nan, 1] * 15, "'b'.*SimpleImputer"),
        ([np.inf, 1] * 15, "infinity.*'b'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(frame.assign(b=column), y)
    model.fit(frame, y)
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="zebra"):
        model.predict(frame.rename(columns={"a": "zebra"}))


@pytest.mark.parametrize("weight", [-1.0, 0.0, np.nan])
def test_bad_weights_are_refused(model, weight):
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X, y, np.full(30, weight))


def test_predict_from_eight_threads(model):
    rows, targets = regression(3000)
    expected = model.fit(rows, targets).predict(rows)
    fresh = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(fresh.predict, [rows] * 8):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_predict_in_a_forked_child(model):
    rows, targets = regression(3000)
    expected = model.fit(rows, targets).predict(rows)
    if (child := os.fork()) == 0:
        same = False
        try:
            same = np.array_equal(model.predict(rows), expected)
        finally:
            os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_a_fit_and_leaves_it_unfitted(monkeypatch):
    rounds, solve = [], solver.solve_working_set

    def interrupted(*args):
        rounds.append(1)
        if len(rounds) == 2:
            _thread.interrupt_main()
        return solve(*args)

    monkeypatch.setattr(solver, "solve_working_set", interrupted)
    model = SVR()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*regression(5000))
    assert len(rounds) == 2
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_memory_levels_off_over_refits(model):
    rows, targets = regression(500)
    model.fit(rows, targets).predict(rows)
    tracemalloc.start()
    try:
        for _ in range(50):
            model.fit(rows, targets).predict(rows)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 20 * rows.nbytes


@pytest.mark.parametrize("xp", [np, array_api_strict], ids=["fused", "portable"])
@pytest.mark.parametrize("p", [1, 2])
def test_knn_stays_within_a_small_budget(xp, p):
    rows, targets = map(xp.asarray, regression(4000, 9))  # 400 queries make 13 MB of distances.
    model = KNeighborsRegressor(p=p)
    with config_context(working_memory=2):
        peak = peak_bytes(lambda: model.fit(rows, targets).predict(rows[:400, :]))
    assert peak < 2 * MIB + 3 * 8 * rows.size


@pytest.mark.parametrize("kernel", ["rbf", "linear", lambda a, b: np.exp(a @ b.T / 100)])
def test_svr_stays_within_a_small_budget(monkeypatch, kernel):
    monkeypatch.setattr(solver, "WORKING_SET", 256)
    rows, targets = regression(2000, 100)  # The whole kernel matrix takes 32 MB.
    model = SVR(kernel=kernel, C=0.1, cache_size=2)
    with config_context(working_memory=2):
        peak = peak_bytes(lambda: model.fit(rows, targets).predict(rows))
    assert peak < (2 + 2) * MIB + 5 * rows.nbytes


def test_no_rows_cross_to_the_host(emulated, model):
    from tests.cuda.activity import record

    rows, targets = map(emulated.asarray, regression(100))
    with record() as activity:
        model.fit(rows, targets).predict(rows)
    assert max(activity.to_host) < 4 * 100
