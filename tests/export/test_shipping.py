"""Treelite's predictor and ONNX Runtime against `predict`."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import gpureg
from gpureg.export import describe_columns, onnx_model, to_matrix, to_onnx, to_treelite
from gpureg.ops.devices import to_numpy
from tests.export.tables import MODELS, beside_thresholds, new_rows, raw_table


def run_onnx(proto, **inputs):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(["prediction"], inputs)[0]


def by_onnx(model, matrix):
    return run_onnx(to_onnx(model, dtype=matrix.dtype, coded=True), X=matrix)


def by_treelite(model, matrix):
    stored = treelite.Model.deserialize_bytes(to_treelite(model, coded=True).serialize_bytes())
    predicted = treelite.gtil.predict(stored, matrix, nthread=1)
    assert predicted.shape == (len(matrix), model.n_outputs_, 1)
    return predicted[:, 0, 0] if model.n_outputs_ == 1 else predicted[:, :, 0]


@pytest.fixture(params=[by_onnx, by_treelite])
def shipped(request):
    return request.param


def assert_same(actual, expected):
    assert_allclose(actual, expected, rtol=1e-13, atol=1e-14, strict=True)


@pytest.mark.parametrize("n_targets", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_a_raw_table(shipped, name, n_targets):
    X, y = raw_table(n_targets=n_targets)
    model = MODELS[name]().fit(X, y)
    assert len(model.categories_[3]) > 255
    assert model.feature_importances_.all()
    for rows in (X, new_rows()):
        assert_same(shipped(model, to_matrix(model, rows)), model.predict(rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", MODELS)
def test_values_beside_a_threshold(shipped, name, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)) * [1, 1e-30, 1e30]
    model = MODELS[name]().fit(X, rng.normal(size=80))
    rows = beside_thresholds(model, X, dtype)
    expected = model.predict(rows)
    assert (expected[0::3] != expected[2::3]).all()
    assert_same(shipped(model, rows), expected)


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize(
    "loss", ["poisson", "gamma", "tweedie", "huber", "quantile", lambda y, raw: (raw - y, 1.0)]
)
def test_losses_and_links(shipped, loss, n_targets):
    X, y = raw_table(300, n_targets)
    model = MODELS["boosting"](loss=loss).fit(X, y * 1000)
    assert_allclose(shipped(model, to_matrix(model, X)), model.predict(X), rtol=1e-13)


@pytest.mark.parametrize("n_levels", [2, 30, 31, 32, 33, 64, 65, 255, 256])
def test_sets_of_any_width(shipped, n_levels):
    rng = np.random.default_rng(n_levels)
    X = np.append(np.arange(n_levels), np.nan).repeat(3)[:, None]
    y = rng.normal(size=n_levels + 1).round(1).repeat(3)
    model = MODELS["forest"](categorical_features=[0]).fit(X, y)
    assert_same(shipped(model, to_matrix(model, X)), model.predict(X))
    no_codes = np.array([[-1.0], [255.0], [1000.0]])
    assert_same(shipped(model, no_codes), model.predict(np.full((3, 1), np.nan)))


def test_small_tables_of_many_ties(shipped):
    # ONNX Runtime merges tests whose subtrees look alike, which 0/1 targets make common.
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.integers(rng.integers(2, 7, size=3), size=(600, 3)).astype(float)
        X[rng.random(X.shape) < 0.2] = np.nan
        model = MODELS["tree"](splitter="random", categorical_features=[0, 1][: 1 + seed % 2])
        model.fit(X[:60], rng.integers(2, size=60))
        assert_array_equal(shipped(model, to_matrix(model, X)), model.predict(X))


@pytest.mark.parametrize("categorical", [None, [0]])
def test_a_split_that_only_sets_missing_values_apart(shipped, categorical):
    X, y = np.array([[0.0], [0.0], [np.nan], [np.nan]]), [1.0, 1.0, 5.0, 5.0]
    model = MODELS["tree"](categorical_features=categorical).fit(X, y)
    assert_array_equal(shipped(model, to_matrix(model, X)), y)


def test_trees_of_one_leaf_among_others(shipped):
    X, y = np.arange(4.0)[:, None], [0.5, 0.5, 0.5, 2.0]
    model = gpureg.RandomForestRegressor(n_estimators=20, random_state=0).fit(X, y)
    assert {tree.n_leaves for tree in model.trees_} == {1, 2}
    assert_same(shipped(model, X), model.predict(X))
    assert_array_equal(shipped(MODELS["tree"]().fit(X, [3.0] * 4), X), 3.0)


def test_categories_without_weight_or_without_values(shipped):
    X, y = raw_table(300)
    X["empty"] = None
    weights = (X["kind"] != "b").to_numpy(float)
    model = MODELS["boosting"](categorical_features=[1, 2, 3, 5]).fit(X, y, weights)
    assert_same(shipped(model, to_matrix(model, X)), model.predict(X))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_fitted_on_any_backend(xp, name):
    X, y = raw_table(150)
    table = gpureg.to_device(X, xp)
    settings = {"loss": "poisson"} if name == "boosting" else {}
    model = MODELS[name](max_depth=3, **settings).fit(table, xp.asarray(y))
    for shipped in (by_onnx, by_treelite):
        assert_same(shipped(model, to_matrix(model, table)), to_numpy(model.predict(table)))


def with_offset(n_targets, loss="poisson"):
    X, y = raw_table(200, n_targets)
    offset = np.random.default_rng(0).random(y.shape, np.float32)
    X = X[["size", "kind"]].astype({"size": np.float32})
    return MODELS["boosting"](loss=loss).fit(X, y, offset=offset), X, offset


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_targets", "loss"), [(1, "poisson"), (2, "squared_error")])
def test_onnx_takes_the_offset_as_an_input(n_targets, loss, dtype):
    model, X, offset = with_offset(n_targets, loss)
    inputs = {"X": to_matrix(model, X).astype(dtype), "offset": offset.astype(dtype)}
    assert_same(run_onnx(to_onnx(model, dtype=dtype), **inputs), model.predict(X, offset))


def test_treelite_holds_only_a_constant_offset():
    model, X, offset = with_offset(1)
    with pytest.raises(ValueError, match="Treelite has no input for one"):
        to_treelite(model)
    matrix = to_matrix(model, X)
    constant = treelite.gtil.predict(to_treelite(model, offset=0.7), matrix)
    assert_same(constant.ravel(), model.predict(X, 0.7))
    margin = treelite.gtil.predict(to_treelite(model, offset=0), matrix, pred_margin=True)
    assert_same(np.exp(margin.ravel() + offset), model.predict(X, offset))
    with pytest.raises(ValueError, match="offset must be a number"):
        to_treelite(model, offset=offset)
    with pytest.raises(ValueError, match="that was fitted with one"):
        to_treelite(MODELS["tree"]().fit(X, offset), offset=0)


def test_onnx_s_reference_evaluator_agrees():
    X, y = raw_table(100)
    # It misreads sets: it takes them in depth-first order, and ends one at a 0.
    X = X[["size", "sold"]]
    model = MODELS["boosting"](loss="gamma").fit(X, y)
    (predicted,) = ReferenceEvaluator(to_onnx(model)).run(None, {"X": to_matrix(model, X)})
    assert_same(predicted, model.predict(X))


def test_onnx_refuses_a_model_too_large_for_a_file(monkeypatch):
    model = MODELS["forest"]().fit(*raw_table(n_targets=2))
    size = to_onnx(model).ByteSize()
    monkeypatch.setattr(onnx_model, "_LARGEST_FILE", int(size * 1.2))
    to_onnx(model)
    monkeypatch.setattr(onnx_model, "_LARGEST_FILE", size - 1)
    with pytest.raises(ValueError, match="files hold under 2 GiB"):
        to_onnx(model)


def test_the_files_describe_their_columns():
    X, y = raw_table(100)
    model = MODELS["tree"]().fit(X.rename(columns={"town": 'tö"wn\n'}), y)
    stored = {entry.key: entry.value for entry in to_onnx(model).metadata_props}["gpureg"]
    for text in (stored, to_treelite(model).get_header_accessor().get_field("attributes")):
        assert json.loads(text)["columns"] == describe_columns(model)


def test_treelite_gets_the_nodes_statistics():
    X, y = raw_table(100)
    model = MODELS["tree"]().fit(X, y, sample_weight=y)
    exported, tree = to_treelite(model), model.tree_
    fields = exported.get_tree_accessor(0)
    assert_array_equal(fields.get_field("data_count"), tree.n_node_samples)
    assert_array_equal(fields.get_field("sum_hess"), tree.weighted_n_node_samples)
    leaves = treelite.gtil.predict_leaf(exported, to_matrix(model, X))
    assert_array_equal(leaves[:, 0], model.apply(X))
