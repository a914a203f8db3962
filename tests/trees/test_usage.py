"""The tree models as they are really used: containers, processes, memory and scikit-learn."""

import _thread
import gc
import mmap
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpureg.ops import threads
from gpureg.ops.cpu import subtrees
from gpureg.ops.devices import read_only, to_numpy
from gpureg.ops.structures import Features, Limits
from gpureg.trees import grower
from gpureg.trees.bagging import tree_values
from gpureg.trees.levels import flatten, stack
from gpureg.trees.weighting import plain_traits, pose, top_nodes, weigh
from tests.estimator_checks import BY_DESIGN, run_check
from tests.trees.reference import (
    assert_same_trees,
    boosting,
    every_model,
    extra,
    forest,
    regression,
    tree,
)

X, y = regression(60)


def expected_failures(model):
    failures = {
        **BY_DESIGN,
        "check_array_api_input": "is_categorical_ and the loss history stay on the host",
    }
    if getattr(model, "bootstrap", False):
        name = "check_sample_weight_equivalence_on_dense_data"
        failures[name] = "weights and copies give a bootstrap different draws"
    return failures


@parametrize_with_checks(
    [tree(), forest(n_estimators=2), extra(n_estimators=2), boosting(n_estimators=3, max_depth=3)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    run_check(estimator, check)


@every_model
def test_grid_search_over_a_pipeline(make):
    pipeline = make_pipeline(StandardScaler(), make(max_features=None))
    name = f"{pipeline.steps[-1][0]}__max_depth"
    assert GridSearchCV(pipeline, {name: [1, 5]}).fit(*regression(600)).best_params_ == {name: 5}


def test_an_offset_is_routed_through_cross_validation():
    offset = 100 * np.arange(60.0) % 7
    with config_context(enable_metadata_routing=True):
        model = boosting().set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, X, y + 100 * offset, params={"offset": 100 * offset})
    assert scores.min() > 0.999


@every_model
def test_partial_dependence_follows_a_constraint_given_by_name(make):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = make(monotonic_cst={"a": 1}).fit(frame, y)
    assert_same_trees(model, make(monotonic_cst=[1, 0, 0, 0]).fit(X, y))
    by_series = make(monotonic_cst=pd.Series({"d": 0, "c": 0, "b": 0, "a": 1}))
    assert_same_trees(by_series.fit(frame, y), model)
    steps = np.diff(partial_dependence(model, frame, ["a"], grid_resolution=9)["average"])
    assert steps.min() >= 0 < steps.max()


@every_model
def test_pickles_hold_numpy_only(xp, make):
    rows = xp.asarray(np.column_stack([X[:, 0], X[:, 1].round()]))
    model = make(max_depth=2, categorical_features=[1])
    model.set_params(**{} if make is tree else {"n_estimators": 2})
    model.fit(rows, xp.asarray(y), xp.asarray((X[:, 1] < 1) * 2.0))
    expected, data = to_numpy(model.predict(rows)), pickle.dumps(model)
    for name in (b"cupy", b"array_api", b"tests", b"numba", b"ops.cpu"):
        assert name not in data
    assert_array_equal(pickle.loads(data).predict(to_numpy(rows)), expected)
    assert_same_trees(pickle.loads(data), model)
    assert not hasattr(clone(model), "trees_")


@every_model
def test_any_container_gives_the_clean_result(make, tmp_path):
    clean = (3 * X).round()
    expected = make().fit(clean, y)
    np.save(tmp_path / "X.npy", clean)
    forms = [
        clean.repeat(2, axis=1)[:, ::2],
        np.asfortranarray(clean),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        clean.tolist(),
        clean.astype(np.int8),
        clean.astype(np.int64),
        clean.astype(">f8"),
        pd.DataFrame(clean),
    ]
    for form in forms:
        model = make().fit(form, y.repeat(2)[::2], [1] * 60)
        assert_same_trees(model, expected)
        assert_array_equal(model.predict(form), expected.predict(clean))
    assert_same_trees(make().fit(clean > 0, y > 0), make().fit((clean > 0) * 1.0, (y > 0) * 1.0))


@every_model
def test_the_input_is_neither_changed_nor_kept(make):
    originals = [np.column_stack([X, np.arange(60) % 7 * 10]), y, np.linspace(0.5, 2, 60)]
    given = [array.copy() for array in originals]
    model = make(categorical_features=[4]).fit(*given)
    data = pickle.dumps(model)
    for array, original in zip(given, originals, strict=True):
        assert_array_equal(array, original)
        array[...] = 0
    assert pickle.dumps(model) == data


@every_model
def test_predict_from_eight_threads(make):
    rows, targets = regression(20_000)
    expected = make(max_depth=6).fit(rows, targets).predict(rows)
    with ThreadPoolExecutor(8) as pool:
        (model, *others) = pool.map(lambda _: make(max_depth=6).fit(rows, targets), range(3))
        for found in pool.map(lambda each: each.predict(rows), [model] * 8 + others):
            assert_array_equal(found, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@every_model
def test_fit_and_predict_in_a_forked_child(monkeypatch, make):
    monkeypatch.setattr(threads, "STEPS_PER_THREAD", 10)
    model = make(n_jobs=2).fit(X, y)
    expected = model.predict(X)
    if (child := os.fork()) == 0:
        same = False
        try:
            same = (model.predict(X) == expected) & (model.fit(X, y).predict(X) == expected)
        finally:
            os._exit(0 if np.all(same) else 1)
    assert os.waitpid(child, 0)[1] == 0


@every_model
def test_ctrl_c_stops_a_fit_within_a_few_steps(monkeypatch, make):
    calls, grow = [], subtrees._grow

    def interrupted(*args):
        calls.append(1)
        if len(calls) == 1:
            _thread.interrupt_main()
        return grow(*args)

    monkeypatch.setattr(subtrees, "_grow", interrupted)
    model = make(n_jobs=2, **{} if make is tree else {"n_estimators": 500})
    with pytest.raises(KeyboardInterrupt):
        model.fit(*regression(20_000))
    assert len(calls) < 30
    with pytest.raises(NotFittedError):
        model.predict(X)


@every_model
def test_memory_levels_off_over_refits(make):
    model, (rows, targets), held = make(max_depth=2), regression(10_000), []
    model.fit(rows, targets).predict(rows)
    tracemalloc.start()
    try:
        for refits in (5, 45):
            for _ in range(refits):
                model.fit(rows, targets).predict(rows)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < rows.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="needs memory that is mapped only when written")
def test_offsets_beyond_two_to_the_31_cells():
    # Rows are so wide that the last lie past cell 2**31, but only two cells of each are written.
    n_rows, width = 520, 2**22
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE
    huge = np.frombuffer(mmap.mmap(-1, 4 * n_rows * width, flags), np.float32)
    huge, (rows, targets) = huge.reshape(n_rows, width), regression(n_rows, 2)
    huge[:, :2] = rows = rows.astype(np.float32)
    expected = tree().fit(rows, targets)

    # The grower is given only those two columns to search, partition and walk.
    weighting, traits, edges = weigh(None, rows), plain_traits(rows, 2), np.array([0, n_rows])
    weights = (weighting.fractional, weighting.copies, n_rows)
    levels, _ = grower.grow(
        Features(read_only(huge), traits, None, None),
        pose(targets[None, :], *weights, Limits(), traits, newton=False),
        grower.Growth(None, 2, None, 0.0, 0.0, n_drawn=2),
        np.arange(2, dtype=np.int32),
        np.arange(n_rows, dtype=np.int32),
        top_nodes(edges[:1], edges[1:], np.array([0]), 1),
    )
    trees = flatten(stack(levels), 1, traits.categorical)
    assert trees.threshold[0] == expected.tree_.threshold[0]
    assert_array_equal(tree_values(huge, trees, 0, 1)[0], targets)


def test_a_fit_in_a_thread_outlives_the_main_one():
    script = """
import threading, numpy as np, gpureg
X = np.random.default_rng(0).random((200, 3))
fit = lambda: gpureg.RandomForestRegressor(4, n_jobs=2, random_state=0).fit(X, X[:, 0]).predict(X)
expected = fit()
def late():
    threading.main_thread().join()
    print(np.array_equal(fit(), expected))
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True"


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    script = (
        "import numpy as np; from gpureg.ops.portable.sampling import sample_rows;"
        "print(sample_rows(np.array([1]), 3, 1.0))"
    )
    # Numba is told to try only a folder that cannot exist.
    (tmp_path / "file").touch()
    settings = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    run = [sys.executable, "-W", "error", "-c", script]
    assert subprocess.check_output(run, env=os.environ | settings, text=True) == "[0 1 2]\n"
