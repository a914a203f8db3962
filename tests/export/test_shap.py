"""SHAP values of exported models, against Shapley's formula on the trees themselves."""

import itertools
import math
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpureg
from gpureg.export import explain, shap_model, to_matrix, to_shap
from gpureg.ops.devices import to_numpy
from tests.export.tables import MODELS, beside_thresholds, new_rows, raw_table

# shap makes its colour maps with calls that matplotlib is retiring.
with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
    import shap


def totals(exported, matrix):
    explanation = shap.TreeExplainer(exported)(matrix)
    return explanation.values.sum(axis=1) + explanation.base_values


def shapley(worth, size):
    """Share out `worth(known)`, a function of one bool a feature."""
    worths = {known: worth(known) for known in itertools.product([False, True], repeat=size)}
    values = np.zeros(size)
    for known, j in itertools.product(worths, range(size)):
        if not known[j]:
            rise = worths[(*known[:j], True, *known[j + 1 :])] - worths[known]
            values[j] += rise / (size * math.comb(size - 1, sum(known)))
    return values


def expectation(tree, row, known, node=0):
    """Follow the row where its feature is known, and else both children by their weights."""
    children = [tree.children_left[node], tree.children_right[node]]
    if children[0] < 0:
        return tree.value[node, 0, 0]
    value = row[tree.feature[node]]
    if not known[tree.feature[node]]:
        below = [expectation(tree, row, known, child) for child in children]
        weights = tree.weighted_n_node_samples[children]
        return below @ weights / weights.sum()
    if np.isnan(value):
        goes_left = tree.missing_go_to_left[node]
    elif tree.is_categorical[node]:
        goes_left = value in tree.left_categories(node)
    else:
        goes_left = value <= tree.threshold[node]
    return expectation(tree, row, known, children[0 if goes_left else 1])


def coded_table(seed, n_rows=150):
    rng = np.random.default_rng(seed)
    codes = rng.integers([4, 7, 12], size=(n_rows, 3))
    X = np.column_stack([codes, rng.normal(size=n_rows)]).astype(np.float32)
    y = rng.normal(size=(4, 7))[codes[:, 0], codes[:, 1]] + np.sin(codes[:, 2] * 5.0) * X[:, 3]
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


@pytest.fixture(params=["whole", "in pieces"])
def _tree_size(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(shap_model, "_NODES_PER_TREE", 121)


@pytest.mark.usefixtures("_tree_size")
@pytest.mark.parametrize(("seed", "name"), list(enumerate(MODELS)))
def test_values_are_those_of_the_trees_with_their_sets(seed, name):
    X, y = coded_table(seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    model = MODELS[name](max_depth=6, categorical_features=[0, 1, 2]).fit(X, y, weights)
    trees, exported = model.trees_, to_shap(model, coded=True)
    sizes = [len(tree["values"]) for tree in exported["trees"]]
    assert sum(sizes) > 1.5 * sum(tree.node_count for tree in trees)
    assert max(sizes) <= shap_model._NODES_PER_TREE
    rows = coded_table(99, 8)[0]
    values = shap.TreeExplainer(exported).shap_values(to_matrix(model, rows))
    for row, actual in zip(rows, values * (1 if name == "boosting" else len(trees)), strict=True):
        expected = shapley(lambda known, x=row: sum(expectation(t, x, known) for t in trees), 4)
        assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.usefixtures("_tree_size")
@pytest.mark.parametrize("name", MODELS)
def test_values_against_background_data(name):
    X, y = coded_table(0)
    model = MODELS[name](max_depth=6, categorical_features=[0, 1, 2]).fit(X, y)
    matrix = to_matrix(model, X).astype(np.float32)
    explainer = shap.TreeExplainer(to_shap(model, dtype=np.float32, coded=True), matrix[:20])
    for row, actual in zip(X[-4:], explainer.shap_values(matrix[-4:]), strict=True):
        expected = shapley(lambda known, x=row: model.predict(np.where(known, x, X[:20])).mean(), 4)
        assert_allclose(actual, expected, atol=1e-6)


def test_a_tree_beyond_shap_s_16_bit_node_numbers():
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 2), np.float32)
    model = MODELS["tree"]().fit(X, X.sum(axis=1) + rng.normal(size=len(X)) / 100)
    assert model.tree_.node_count > 2**15
    explanation = shap.TreeExplainer(to_shap(model, dtype=np.float32), X[:5])(X[:100])
    sums = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(sums, model.predict(X[:100]), atol=1e-6)


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_values_sum_to_the_prediction_for_a_raw_table(name, n_targets):
    model, rows = MODELS[name](max_depth=5).fit(*raw_table(n_targets=n_targets)), new_rows(60)
    sums = totals(to_shap(model), to_matrix(model, rows))
    assert_allclose(sums, model.predict(rows), rtol=1e-11, strict=True)


@pytest.mark.parametrize("n_levels", [255, 256])
def test_the_last_code(n_levels):
    X = np.append(np.arange(n_levels), np.nan).repeat(4)[:, None]
    y = np.random.default_rng(0).normal(size=n_levels + 1).repeat(4)
    model = MODELS["tree"](max_depth=4, categorical_features=[0]).fit(X, y)
    sums = totals(to_shap(model, coded=True), to_matrix(model, X[::4]))
    assert_allclose(sums, model.predict(X[::4]))


def test_values_sum_to_the_raw_prediction_before_link_and_offset(xp):
    X, y = raw_table(150)
    model = MODELS["boosting"](loss="poisson", max_depth=3)
    table = gpureg.to_device(X, xp)
    model.fit(table, xp.asarray(y * 100), offset=xp.asarray(np.log(y) / 2))
    raw = np.log(to_numpy(model.predict(table, offset=0)))
    assert_allclose(totals(to_shap(model), to_matrix(model, table)), raw, rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_beside_a_threshold(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    model = MODELS["forest"]().fit(X, rng.normal(size=60))
    rows = beside_thresholds(model, X, dtype)
    assert_allclose(totals(to_shap(model, dtype=dtype), rows), model.predict(rows), atol=1e-12)


def test_a_tree_of_one_leaf():
    X = np.arange(4.0)[:, None]
    assert_array_equal(totals(to_shap(MODELS["tree"]().fit(X, [3.0] * 4)), X), 3.0)


def test_explaining_changes_neither_the_model_nor_its_export():
    X, y = coded_table(0)
    model = MODELS["boosting"]().fit(X, y)
    before, exported = pickle.dumps(model), to_shap(model)
    values = shap.TreeExplainer(exported).shap_values(X)
    shap.TreeExplainer(exported, X[:10])
    assert_array_equal(shap.TreeExplainer(exported).shap_values(X), values)
    for tree in exported["trees"]:
        for array in tree.values():
            array.fill(0)
    assert pickle.dumps(model) == before


def test_too_many_copies_are_refused():
    model = MODELS["forest"](max_depth=5).fit(*raw_table())
    needed = 3 * max(len(tree["values"]) for tree in to_shap(model)["trees"])
    to_shap(model, max_nodes=needed)
    with pytest.raises(ValueError, match=r"\['kind', 'town', 'shop'\] as thresholds needs more"):
        to_shap(model, max_nodes=needed - 1)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_explain_labels_the_values_of_a_raw_table(n_targets):
    model, rows = MODELS["boosting"]().fit(*raw_table(n_targets=n_targets)), new_rows(40)
    explanation = explain(model, rows)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(rows))
    assert list(explanation.feature_names) == list(rows.columns)
    # The shops are pooled, so their codes alone could not name them.
    shops = rows["shop"].where(rows["shop"].isin(model.categories_[3]), "missing")
    assert explanation.display_data[:, 3].tolist() == shops.tolist()
    assert_array_equal(explanation.display_data[:, 0].astype(float), rows["size"])


def test_explain_reads_numbers_that_are_categories(xp):
    X, y = xp.asarray([[10.0], [20.0], [30.0]]), xp.asarray([0.0, 6.0, 0.0])
    explanation = explain(MODELS["tree"](categorical_features=[0]).fit(X, y), X)
    assert_allclose(explanation.values, [[-2], [4], [-2]])
    assert list(explanation.feature_names) == ["feature_0"]
