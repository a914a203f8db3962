"""What the KNN estimators make of the neighbours."""

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gpureg import KNeighborsRegressor, KNeighborsRegressorCV
from gpureg.ops.devices import to_numpy
from tests.pairwise.reference import regression

X, y = regression(60)
QUERIES = regression(15, seed=1)[0]


def falling(distances):
    return 1 / (1 + distances)


WEIGHTINGS = ["uniform", "distance", falling]


def predict(xp, model, X=X, y=y, weights=None, queries=QUERIES):
    weights = None if weights is None else xp.asarray(weights)
    model.fit(xp.asarray(X), xp.asarray(y), weights)
    return to_numpy(model.predict(xp.asarray(queries)))


@pytest.mark.parametrize("weights", WEIGHTINGS)
@pytest.mark.parametrize("targets", [y, y[:, None], np.c_[y, -2 * y, y**2]], ids=np.shape)
def test_predictions_are_scikit_learns(xp, weights, targets):
    expected = neighbors.KNeighborsRegressor(weights=weights).fit(X, targets).predict(QUERIES)
    found = predict(xp, KNeighborsRegressor(weights=weights), y=targets)
    np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)


def test_all_rows_give_the_mean(xp):
    np.testing.assert_allclose(predict(xp, KNeighborsRegressor(60)), y.mean())


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_predictions_scale_with_the_targets(xp, scale):
    model = KNeighborsRegressor(weights="distance")
    np.testing.assert_array_equal(predict(xp, model, y=y * scale), predict(xp, model) * scale)


def test_predictions_stay_within_the_targets(xp):
    assert set(predict(xp, KNeighborsRegressor(3), y=np.full(60, 0.1))) == {0.1}


def test_copies_of_the_query_share_all_the_weight(xp):
    model = KNeighborsRegressor(3, weights="distance")
    found = predict(xp, model, [[1.0], [2.0], [1.0]], [10.0, 99.0, 20.0], queries=[[1.0]])
    assert found.tolist() == [15]


def test_tiny_distances_do_not_overflow_their_weights(xp):
    model = KNeighborsRegressor(2, weights="distance", p=1)
    found = predict(xp, model, [[2.0**-1040], [3 * 2.0**-1040]], [0.0, 4.0], queries=[[0.0]])
    assert found == pytest.approx([1])


@pytest.mark.parametrize("weights", WEIGHTINGS)
@pytest.mark.parametrize("k", [1, 5, 70])
def test_a_weight_is_a_number_of_copies(xp, weights, k):
    copies = np.random.default_rng(0).integers(0, 4, 60)
    wild_X, wild_y = np.where(copies[:, None], X, 1e300), np.where(copies, y, -1e300)
    peer = neighbors.KNeighborsRegressor(k, weights=weights)
    expected = peer.fit(X.repeat(copies, axis=0), y.repeat(copies)).predict(QUERIES)
    found = predict(xp, KNeighborsRegressor(k, weights=weights), wild_X, wild_y, copies)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_light_rows_fill_one_place_and_vote_with_their_weight(xp):
    rows, targets = [[0.0], [1.0], [2.0]], [0.0, 8.0, 100.0]
    found = predict(xp, KNeighborsRegressor(2), rows, targets, [0.3, 0.1, 0.6], [[0.0]])
    assert found == pytest.approx([2])


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("queries", [None, QUERIES], ids=["own", "other"])
def test_graph_is_scikit_learns(xp, mode, queries):
    expected = neighbors.KNeighborsRegressor().fit(X, y).kneighbors_graph(queries, 3, mode)
    model = KNeighborsRegressor().fit(xp.asarray(X), xp.asarray(y))
    found = model.kneighbors_graph(None if queries is None else xp.asarray(queries), 3, mode)
    np.testing.assert_allclose(found.toarray(), expected.toarray())


def test_no_query_predicts_each_row_from_the_others(xp):
    found = KNeighborsRegressor().fit(xp.asarray(X), xp.asarray(y)).predict(None)
    expected = neighbors.KNeighborsRegressor().fit(X, y).predict(None)
    np.testing.assert_allclose(to_numpy(found), expected)


def test_metric_params_give_the_order():
    model = KNeighborsRegressor(1, metric_params={"p": 1}).fit([[3, 4]], [0])
    assert model.kneighbors([[0, 0]])[0].tolist() == [[7]]
    assert model.kneighbors([[0, 0]], return_distance=False).tolist() == [[0]]
    assert model.effective_metric_ == "manhattan"


@pytest.mark.parametrize("weights", WEIGHTINGS)
def test_cv_curve_is_the_error_of_refitting_without_each_row(xp, weights):
    rows, targets, candidates = X[:20], np.c_[y, y**2][:20], [1, 3, 19]
    peers = [neighbors.KNeighborsRegressor(k, weights=weights) for k in candidates]
    refits = [cross_val_predict(peer, rows, targets, cv=LeaveOneOut()) for peer in peers]
    errors = [np.mean((refit - targets) ** 2) for refit in refits]

    model = KNeighborsRegressorCV([19, 1, 3], weights=weights)
    found = predict(xp, model, rows, targets)
    assert to_numpy(model.candidates_).tolist() == candidates
    np.testing.assert_allclose(to_numpy(model.loo_mse_), errors)
    assert model.n_neighbors_ == candidates[np.argmin(errors)]
    np.testing.assert_allclose(found, peers[np.argmin(errors)].fit(rows, targets).predict(QUERIES))


def test_cv_leaves_a_row_out_with_all_its_weight(xp):
    rows, targets, copies = X[:15], y[:15], np.arange(15) % 3
    errors = []
    for row in range(15):
        others = np.where(np.arange(15) == row, 0, copies)
        peer = neighbors.KNeighborsRegressor(4).fit(rows.repeat(others, 0), targets.repeat(others))
        errors.append((peer.predict(rows[[row]])[0] - targets[row]) ** 2)
    model = KNeighborsRegressorCV([4])
    predict(xp, model, rows, np.where(copies, targets, 1e300), copies)
    assert to_numpy(model.loo_mse_) == pytest.approx([np.average(errors, weights=copies)])


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_cv_picks_the_same_k_in_any_unit(scale):
    expected = KNeighborsRegressorCV().fit(X, y).n_neighbors_
    assert KNeighborsRegressorCV().fit(X, y * scale).n_neighbors_ == expected


def test_cv_default_candidates_fit_small_data():
    assert KNeighborsRegressorCV().fit(X[:6], y[:6]).candidates_.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNeighborsRegressor(0), "n_neighbors must be an integer"),
        (KNeighborsRegressor(61), "n_neighbors = 61 .* n_samples = 60"),
        (KNeighborsRegressor(p=0.5), r"p must be a number in \[1, inf\]"),
        (KNeighborsRegressor(metric="hamming"), "metric must be one of"),
        (KNeighborsRegressor(metric="precomputed"), "must be square"),
        (KNeighborsRegressor(metric_params={"w": 1}), "metric_params can hold only"),
        (KNeighborsRegressor(algorithm="hash"), "algorithm must be one of"),
        (KNeighborsRegressor(leaf_size=0), "leaf_size must be an integer"),
        (KNeighborsRegressor(weights="near"), "weights must be one of"),
        (KNeighborsRegressor(weights=lambda d: d[0]), "must return the shape"),
        (KNeighborsRegressor(weights=lambda d: 0 * d), "sum to 0"),
        (KNeighborsRegressorCV([]), "no candidates"),
        (KNeighborsRegressorCV([5, 60]), "not its own neighbour"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        predict(np, model)


def test_negative_precomputed_distances_are_refused():
    with pytest.raises(ValueError, match="distances must be at least 0"):
        KNeighborsRegressor(1, metric="precomputed").fit([[0, -1], [-1, 0]], [0, 1])
