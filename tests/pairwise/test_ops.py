"""Each op against plain NumPy or its portable twin, on every backend."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.metrics.pairwise import pairwise_kernels

from gpureg import KNeighborsRegressor
from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import map_arrays, to_numpy
from gpureg.ops.portable import boxes, gram, nearest, smo
from tests.pairwise import reference
from tests.pairwise.reference import AWKWARD, awkward

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
KINDS = {
    "linear": rules.LINEAR,
    "rbf": rules.RBF,
    "poly": rules.POLYNOMIAL,
    "sigmoid": rules.SIGMOID,
}


def run(xp, op, *args):
    return map_arrays(to_numpy, op(*map_arrays(xp.asarray, args)))


def random_dual(rows, seed=0):
    rng = np.random.default_rng(seed)
    bound = rng.uniform(0.5, 2, rows)
    beta = bound * rng.choice([-1, -0.3, 0, 0.6, 1], rows)
    return smo.Dual(rng.normal(size=rows), beta, bound, 0.1)


@DTYPES
@pytest.mark.parametrize("rows", [1, 128, 1000, 9000])
def test_box_order_halves_each_run_along_one_feature(xp, dtype, rows):
    X = awkward("duplicated" if rows == 1000 else "plain", rows, 3).astype(dtype)
    order = run(xp, boxes.box_order, X, 64)
    assert sorted(order) == list(range(rows))
    for size in 2 ** np.arange(6, 14):
        for start in range(0, rows - size, 2 * size):
            low, high = np.split(X[order[start : start + 2 * size]], [size])
            assert np.any(low.max(axis=0) <= high.min(axis=0))


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize("p", [1, 2, 2.5, np.inf])
def test_nearest_rows_matches_its_twin(xp, p, skip):
    X, queries = np.split(awkward("plain", 230, 6), [200])
    rows = nearest.Rows(X, np.arange(200)[::-1].copy(), np.zeros(6), 1.0)
    expected = nearest.nearest_rows.__wrapped__(queries, rows, 5, p, skip)
    rows = map_arrays(xp.asarray, rows)
    found = nearest.nearest_rows(
        xp.asarray(queries), nearest.index_rows(rows.points, rows), 5, p, skip
    )
    np.testing.assert_array_equal(to_numpy(found.numbers), expected.numbers)
    np.testing.assert_allclose(to_numpy(found.distances), expected.distances, rtol=1e-14)


@pytest.mark.parametrize("features", [1, 7, 300])
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_product_bounds_distances_from_below(kind, features):
    X = awkward(kind, 60, features)
    rows = nearest.Rows(X, np.arange(60), X[0], 0.25)
    bounds = nearest._squared_distance_bounds(X, rows)
    assert np.all(bounds <= (0.25 * reference.distances(X, X)) ** 2 + nearest.UNDERFLOW)


def test_few_features_skip_most_tiles(monkeypatch):
    import array_api_strict as xp

    folded, fold = [], nearest.fold_tile
    monkeypatch.setattr(nearest, "fold_tile", lambda *args: folded.append(1) or fold(*args))
    X = xp.asarray(awkward("plain", 4096, 2))
    with config_context(working_memory=8):  # 64 tiles of 64 rows.
        KNeighborsRegressor().fit(X, X[:, 0]).predict(X[:1, :])
    assert 1 <= len(folded) <= 6


@DTYPES
def test_smallest_entries(xp, dtype):
    matrix = awkward("duplicated", 9, 70).astype(dtype)
    found = run(xp, nearest.smallest_entries, matrix, 30)
    np.testing.assert_array_equal(found, reference.nearest(matrix, 30))


@DTYPES
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("rows", "columns", "features"), [(1, 1, 1), (7, 131, 5), (6, 70, 600)])
def test_kernel_blocks_and_products(xp, dtype, name, rows, columns, features):
    left, right = np.split(awkward("plain", rows + columns, features).astype(dtype), [rows])
    weights, gamma = np.cos(np.arange(columns)), 2 / features
    options = {"gamma": gamma, "coef0": 0.5, "degree": 3, "filter_params": True}
    expected = pairwise_kernels(left.astype(float), right.astype(float), name, **options)
    kernel, packed = gram.Kernel(KINDS[name], gamma, 0.5, 3), gram.pack_points(xp.asarray(right))
    tolerance = 50 * np.finfo(dtype).eps * max(1, np.abs(expected).max())

    block = to_numpy(gram.kernel_block(xp.asarray(left), packed, kernel))
    assert block.dtype == dtype
    np.testing.assert_allclose(block, expected, rtol=0, atol=tolerance)
    twin = gram.kernel_block.__wrapped__(left, right, kernel._replace(cancels=True))
    np.testing.assert_allclose(block, twin, rtol=0, atol=tolerance)
    sums = to_numpy(gram.kernel_times(xp.asarray(left), packed, xp.asarray(weights), kernel))
    np.testing.assert_allclose(sums, expected @ weights, rtol=0, atol=10 * tolerance, strict=True)


@DTYPES
def test_exp_is_accurate_over_its_whole_range(dtype):
    points = np.concatenate([np.linspace(0, 6, 5000), [50, 1e15]]).astype(dtype)[:, None]
    kernel = gram.Kernel(rules.RBF, 1.0, 0.0, 1)
    found = gram.kernel_block(points[:1], gram.pack_points(points), kernel)[0]
    assert found[0] == 1
    expected = np.exp(-(points[:, 0].astype(float) ** 2))
    np.testing.assert_allclose(found, expected, rtol=0, atol=3 * np.finfo(dtype).eps)


@DTYPES
def test_products_with_a_stored_matrix(xp, dtype):
    matrix = awkward("plain", 11, 5000).astype(dtype)
    rows, weights, vector = np.array([7, 0, 3]), np.array([0.5, -2, 3]), np.cos(np.arange(5000))
    np.testing.assert_allclose(
        run(xp, gram.combine_rows, matrix, rows, weights), weights @ matrix[rows]
    )
    np.testing.assert_allclose(run(xp, gram.matrix_times, matrix, vector), matrix @ vector)


def test_a_row_too_long_to_square_is_far_from_wide_points():
    points, kernel = awkward("plain", 3, 40), gram.Kernel(rules.RBF, 1.0, 0.0, 1)
    found = gram.kernel_block(np.full((1, 40), 1e308), gram.pack_points(points), kernel)
    np.testing.assert_allclose(found, 0, atol=1e-200)


@DTYPES
def test_take_block(xp, dtype):
    matrix, rows = awkward("plain", 9, 9).astype(dtype), np.array([7, 0, 3])
    expected = matrix[np.ix_(rows, rows)].astype(float)
    np.testing.assert_array_equal(run(xp, gram.take_block, matrix, rows), expected, strict=True)


def test_unit_rows(xp):
    found = run(xp, nearest.unit_rows, np.array([[3, -4], [0, 0], [0, 1e-200], [3e200, 4e200]]))
    np.testing.assert_allclose(found, [[0.6, -0.8, 0], [0, 0, 1], [0, 1, 0], [0.6, 0.8, 0]])


def test_intercept_limits_match_their_twin(xp):
    dual = random_dual(50)
    expected = smo.intercept_limits.__wrapped__(dual.residual, dual)
    np.testing.assert_array_equal(run(xp, smo.intercept_limits, dual.residual, dual), expected)


@pytest.mark.parametrize("count", [11, 47])
def test_most_violating_rows_are_distinct_and_match_their_twin(xp, count):
    dual, kept = random_dual(50), np.array([4, 9, 20])
    limits = smo.intercept_limits(dual.residual, dual)
    found = run(xp, smo.most_violating, *limits, kept, count)
    assert len({*found, *kept}) == count + 3
    assert set(found) == set(smo.most_violating.__wrapped__(*limits, kept, count))


@DTYPES
@pytest.mark.parametrize("effort", [smo.Effort(1e-9, 0.0, 12), smo.Effort(1e-9, 0.5, 1000)])
def test_smo_takes_the_same_steps_as_its_twin(xp, dtype, effort):
    K, dual = pairwise_kernels(awkward("plain", 70, 9), metric="rbf").astype(dtype), random_dual(70)
    expected_beta, expected_steps = smo.solve_working_set.__wrapped__(K, dual, effort)
    beta, steps = run(xp, smo.solve_working_set, K, dual, effort)
    assert steps == expected_steps > 0
    np.testing.assert_allclose(beta, expected_beta, atol=1e-4)
