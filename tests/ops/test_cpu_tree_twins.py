"""Each fused CPU op gives what its portable twin gives, on every call that real fits make."""

import importlib
import pkgutil

import numpy as np
import pytest

import gpureg
from gpureg.ops import threads
from gpureg.ops.devices import map_arrays
from gpureg.ops.portable import scatter
from gpureg.ops.portable.leaves import residual_squares
from gpureg.ops.portable.subtrees import finish_subtrees
from gpureg.trees import grower, weighting

CHECKED = {
    *("add_to_rows", "add_trees", "bootstrap", "branch", "build_histograms", "clipped_means"),
    *("code_features", "draw_features", "feature_columns", "find_leaves", "group_quantiles"),
    *("measure", "partition", "sample_rows", "search_histograms", "search_rows"),
    *("grown_leaves", "lay_out"),
}


def comparable(name, result, args):
    """Leave out what an op's contract leaves open."""
    if name.startswith("search"):
        found = result.feature >= 0
        return (result.feature, *(field[found] for field in result))
    if name == "partition":
        (rows, middle), (parents, nodes) = result, args[3:5]
        edges = np.unique(np.concatenate([nodes.start[parents], middle, nodes.stop[parents]]))
        return middle, np.concatenate([np.sort(part) for part in np.split(rows, edges)])
    return result


def assert_same(fused, portable, name):
    if isinstance(fused, tuple):
        names = getattr(fused, "_fields", range(len(fused)))
        for field, a, b in zip(names, fused, portable, strict=True):
            assert_same(a, b, f"{name}.{field}")
    else:
        np.testing.assert_array_equal(fused, portable, err_msg=name, strict=True)


@pytest.fixture
def compared(monkeypatch):
    """Run both versions wherever the algorithms call an op, and collect the ops' names."""
    names = set()
    monkeypatch.setattr(grower, "finish_subtrees", finish_subtrees.__wrapped__)

    def both(op):
        def run(*args):
            portable = op.__wrapped__(*map_arrays(np.copy, args))
            fused, name = op(*args), op.__name__
            assert_same(comparable(name, fused, args), comparable(name, portable, args), name)
            names.add(name)
            return fused

        return run

    callers = ["gpureg.ops.portable.outlines", "gpureg.ops.portable.rows"]
    for package in (gpureg.trees, gpureg.estimators):
        callers += [m.name for m in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    for module in map(importlib.import_module, callers):
        for name in CHECKED & set(vars(module)):
            monkeypatch.setattr(module, name, both(getattr(module, name)))
    return names


def table(seed, n_rows=700):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 21))
    X[:, 1], X[:, 2] = random.integers(4, size=n_rows), random.lognormal(0, 4, n_rows)
    X[:, 3], X[:, 4] = random.integers(12, size=n_rows), random.integers(500, size=n_rows)
    X[:, 5] = 7
    y = X[:, 0] + np.sin(X[:, 3]) + X[:, 1] * X[:, 6] + random.normal(size=n_rows)
    return random, X, y


def fit_arguments(twist, random, X, y):
    if "missing" in twist:
        X[:, :8][random.random((len(X), 8)) < 0.2] = np.nan
    if "targets" in twist:
        y = np.stack([y, np.round(3 * y * y)], axis=1)
    if "outlier" in twist:
        y[0] = 1e12
    weights = None
    if "copies" in twist:
        weights = random.integers(4, size=len(X))
    if "weights" in twist:
        weights = random.lognormal(size=len(X))
    return X, y, weights


MODELS = {
    "tree": lambda: gpureg.DecisionTreeRegressor(),
    "forest": lambda: gpureg.RandomForestRegressor(2),
    "extra": lambda: gpureg.ExtraTreesRegressor(2),
    "boosting": lambda: gpureg.GradientBoostingRegressor(n_estimators=2, reg_alpha=0.3),
}
TWISTS = {
    "plain": {},
    "outlier": {"max_features": 1},
    "missing categories": {"categorical_features": [1, 3, 4]},
    "missing targets copies categories": {"categorical_features": [3], "min_samples_leaf": 3},
    "missing weights monotone": {"monotonic_cst": {0: 1, 6: -1}},
    "targets weights": {"max_features": 2},
}


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("twist", TWISTS)
@pytest.mark.parametrize("model", MODELS)
def test_ops_agree_throughout_a_fit(compared, monkeypatch, model, twist, n_jobs):
    monkeypatch.setattr(threads, "STEPS_PER_THREAD", 20)
    X, y, weights = fit_arguments(twist, *table(n_jobs))
    estimator = MODELS[model]().set_params(random_state=0, n_jobs=n_jobs, **TWISTS[twist])
    estimator.fit(X, y, weights).predict(X)
    assert {"measure", "branch", "partition", "add_trees"} <= compared


def test_every_op_is_compared(compared):
    X, y, weights = fit_arguments("missing weights", *table(5))
    gpureg.RandomForestRegressor(2).fit(X, y, weights).predict_trees(X)
    gpureg.GradientBoostingRegressor(n_estimators=2, loss="huber").fit(X, y, weights)
    gpureg.GradientBoostingRegressor(n_estimators=2, subsample=0.5, max_bins=400).fit(X, y)
    assert compared == CHECKED


def test_a_tally_in_its_own_word_gives_the_same_splits(compared, monkeypatch):
    X, y, weights = fit_arguments("copies", *table(6))
    model = gpureg.GradientBoostingRegressor(n_estimators=2, min_samples_leaf=20, random_state=0)
    packed = model.fit(X, y, weights).predict(X)
    monkeypatch.setattr(weighting, "MAX_SHARED_TALLY_BITS", 0)
    np.testing.assert_allclose(model.fit(X, y, weights).predict(X), packed, atol=1e-9)


def test_scatter_ops_agree():
    random = np.random.default_rng(0)
    index, values = random.integers(50, size=80), random.integers(-99, 99, size=(80, 2))
    for op, args in [
        (scatter.add_at, (index, values, 60)),
        (scatter.max_at, (index, values[:, 0] / 7, 60)),
        (scatter.put, (values, random.permutation(80)[:30], -values[:30])),
    ]:
        portable = op.__wrapped__(*map_arrays(np.copy, args))
        assert_same(op(*args), portable, op.__name__)


@pytest.mark.parametrize("n_weights", [0, 40_000])
def test_residual_squares_agree(n_weights):
    random = np.random.default_rng(0)
    (y, raw), weights = random.normal(size=(2, 3, 40_000)), random.integers(1, 9, n_weights)
    residuals, squares = residual_squares(y, raw, weights)
    expected = residual_squares.__wrapped__(y, raw, weights)
    np.testing.assert_array_equal(residuals, expected[0])
    assert squares == pytest.approx(expected[1], rel=1e-12)
