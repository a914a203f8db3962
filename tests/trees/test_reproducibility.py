"""One seed gives the same bits on every backend and for any number of threads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpureg.ops import threads
from gpureg.ops.devices import place_of, to_numpy
from tests.trees.reference import (
    assert_same_trees,
    boosting,
    every_model,
    extra,
    forest,
    regression,
    tree,
)

# Each case is parameters, and what is special about the data.
SHARED = {
    "plain": ({}, ""),
    "gaps and categories": ({"categorical_features": [1, 2]}, "missing levels"),
    "whole weights": ({"min_samples_leaf": 3, "max_features": 2}, "whole"),
    "real weights and two targets": ({}, "real targets"),
    "limits": (
        {"monotonic_cst": [1, -1, 0, 0], "max_leaf_nodes": 5, "min_impurity_decrease": 0.01},
        "missing",
    ),
}
CASES = {
    f"{make.__name__}, {name}": (make, *case)
    for make in (tree, forest, extra, boosting)
    for name, case in SHARED.items()
} | {
    "tree, pruned": (tree, {"ccp_alpha": 0.1, "min_weight_fraction_leaf": 0.05}, "real"),
    "forest, few bins": (forest, {"max_bins": 8, "max_samples": 0.9}, "real"),
    "boosting, draws": (boosting, {"subsample": 0.6, "colsample_bytree": 0.5}, ""),
    "boosting, penalties": (boosting, {"reg_alpha": 1.0, "reg_gamma": 1.0, "max_bins": 8}, "real"),
    "boosting, exact": (boosting, {"max_bins": None}, "missing"),
    "boosting, stopping": (boosting, {"n_iter_no_change": 1}, ""),
    "boosting, an outlier": (boosting, {"loss": "absolute_error"}, "outlier"),
    "boosting, huber": (boosting, {"loss": "huber"}, "whole"),
}


def table(n_rows, traits):
    X, y = regression(n_rows, missing=0.1 * ("missing" in traits))
    rng, weights = np.random.default_rng(1), None
    if "levels" in traits:
        X[:, 1], X[:, 2] = (2 * X[:, 1]).round(), np.arange(n_rows) % 280
    if "whole" in traits or "real" in traits:
        weights = rng.integers(4, size=n_rows) * (1.0 if "whole" in traits else 0.7)
    if "targets" in traits:
        y = np.column_stack([y, X[:, 2] ** 2])
    if "outlier" in traits:
        y[0] = 1e9
    return X, y, weights


@pytest.mark.parametrize("case", CASES)
def test_every_backend_grows_the_same_trees(xp, case):
    make, params, traits = CASES[case]
    params = {"max_depth": 3} | params | ({} if make is tree else {"n_estimators": 2})
    # Enough rows that a forest searches both ways, and that levels are pooled.
    given = table(300, traits)
    expected = make(**params).fit(*given)
    on_device = [None if array is None else xp.asarray(array) for array in given]
    model = make(**params).fit(*on_device)
    assert expected.trees_[0].node_count > 3
    assert_same_trees(model, expected)
    predicted = model.predict(on_device[0])
    assert place_of(predicted) == place_of(on_device[0])
    assert_array_equal(to_numpy(predicted), expected.predict(given[0]))
    assert_array_equal(model.predict(given[0]), to_numpy(predicted))


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_threads_grows_the_same_trees(monkeypatch, case):
    monkeypatch.setattr(threads, "STEPS_PER_THREAD", 50)
    make, params, traits = CASES[case]
    given = table(2000, traits)
    one, *others = (make(n_jobs=n, **{"max_depth": 9} | params).fit(*given) for n in (1, 2, 7))
    for other in others:
        assert_same_trees(other, one)
        assert_array_equal(other.predict(given[0]), one.predict(given[0]))
        assert_array_equal(getattr(other, "train_score_", []), getattr(one, "train_score_", []))


@every_model
@pytest.mark.parametrize("seeded", [int, np.random.default_rng, np.random.RandomState])
def test_the_seed_decides_the_draws(make, seeded):
    X, y = regression(100)
    one, same, other = (make(max_features=1, random_state=seeded(s)).fit(X, y) for s in (1, 1, 2))
    assert_same_trees(one, same)
    assert not np.array_equal(one.predict(X + 0.1), other.predict(X + 0.1))
