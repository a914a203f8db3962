"""Each fused CUDA op against its portable twin, at sizes that cross warps, strips and tiles."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel

from gpureg.ops.devices import map_arrays, to_numpy
from gpureg.ops.portable import boxes, gram, nearest, smo
from gpureg.pairwise.frames import typical_row, unit_scale
from tests.pairwise.reference import AWKWARD, awkward
from tests.pairwise.test_ops import DTYPES, KINDS, random_dual, run

pytest.importorskip("cupy")

from gpureg.ops.cuda import nearest as cuda_nearest
from gpureg.ops.cuda import smo as cuda_smo

SEARCHES = pytest.mark.parametrize(
    ("p", "skip"), [(2, True), (2, False), (1, False), (np.inf, True)]
)


def assert_same_neighbors(cuda, X, queries, k, p, skip):
    order, centre = boxes.box_order(X, 32), typical_row(X)
    rows = nearest.Rows(X[order], order, centre, unit_scale(X, centre))
    expected = nearest.nearest_rows.__wrapped__(queries, rows, k, p, False)
    rows = map_arrays(cuda.asarray, rows)
    index = nearest.index_rows(rows.points, rows)
    found = nearest.nearest_rows(cuda.asarray(queries), index, k, p, skip)
    np.testing.assert_array_equal(to_numpy(found.numbers), expected.numbers)
    np.testing.assert_array_equal(to_numpy(found.distances), expected.distances)


@SEARCHES
@pytest.mark.parametrize("kind", AWKWARD)
def test_neighbours_have_the_same_bits(cuda, kind, p, skip):
    X, queries = np.split(awkward(kind, 1105, 4), [1100])
    assert_same_neighbors(cuda, X, queries, 7, p, skip)


@SEARCHES
@pytest.mark.parametrize(("rows", "k"), [(1, 1), (32, 32), (33, 33), (1024, 1), (400, 100)])
def test_lists_and_boxes_of_any_length(cuda, rows, k, p, skip):
    X, queries = np.split(awkward("plain", rows + 2, 2).astype(np.float32), [rows])
    assert_same_neighbors(cuda, X, queries, k, p, skip)


def test_a_walk_through_three_levels_of_boxes(cuda):
    X, queries = np.split(awkward("plain", 33_010, 2), [33_000])
    assert_same_neighbors(cuda, X, queries, 40, 2, True)


def test_a_shortlist_of_many_tiles(cuda):
    X, queries = np.split(awkward("duplicated", 350, 9), [300])
    with config_context(working_memory=0.01):
        assert_same_neighbors(cuda, X, queries, 3, 2, False)


@pytest.mark.parametrize("skip", [True, False])
def test_rounding_orders_near_ties_as_on_a_cpu(cuda, skip):
    """These rows are equally far but for rounding, which a fused multiply-add would change."""
    rng = np.random.default_rng(0)
    X = rng.permuted(np.tile(rng.normal(size=12), (200, 1)), axis=1)
    assert_same_neighbors(cuda, X, np.zeros((1, 12)), 60, 2, skip)


@pytest.mark.parametrize("skip", [True, False])
def test_rows_at_an_infinite_distance_are_still_neighbours(cuda, skip):
    X = np.repeat([[1.5e308], [-1.5e308]], 40, axis=0)
    with np.errstate(over="ignore"):
        assert_same_neighbors(cuda, X, X[:1], 75, 1, skip)


@pytest.mark.parametrize("features", [1, 7, 300])
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_product_bounds_distances_from_below(cuda, kind, features):
    X = awkward(kind, 60, features)
    exact = nearest.pair_distances.__wrapped__(X, X, None, 2)
    rows = map_arrays(cuda.asarray, nearest.Rows(X, np.arange(60), X[0], 0.25))
    left, right = (cuda_nearest._factors(rows.points, rows, of_queries=q) for q in (True, False))
    assert np.all(to_numpy(left @ right.T) <= (0.25 * exact) ** 2 + nearest.UNDERFLOW)


def test_very_long_lists_are_sorted_instead(cuda, monkeypatch):
    monkeypatch.setattr(cuda_nearest, "LONGEST_LIST", 4)
    X = awkward("duplicated", 90, 3)
    with config_context(working_memory=0.02):
        assert_same_neighbors(cuda, X, X[:4], 9, 2, None)
    expected = nearest.smallest_entries.__wrapped__(X.T, 9)
    np.testing.assert_array_equal(run(cuda, nearest.smallest_entries, X.T, 9), expected)


@DTYPES
def test_smallest_entries(cuda, dtype):
    matrix = awkward("duplicated", 5, 150).astype(dtype)
    expected = nearest.smallest_entries.__wrapped__(matrix, 70)
    np.testing.assert_array_equal(run(cuda, nearest.smallest_entries, matrix, 70), expected)


@pytest.mark.parametrize("positions", [None, np.array([[4, 0], [49, 4], [7, 7]])])
@pytest.mark.parametrize("p", [1, 2, 2.5, np.inf])
def test_pair_distances(cuda, p, positions):
    X = awkward("plain", 50, 5) * np.logspace(-200, 200, 50)[:, None]
    expected = nearest.pair_distances.__wrapped__(X[:3], X, positions, p)
    found = run(cuda, nearest.pair_distances, X[:3], X, positions, p)
    np.testing.assert_allclose(found, expected, rtol=1e-13 if p == 2.5 else 0)


@DTYPES
@pytest.mark.parametrize(("name", "cancels"), [*((name, False) for name in KINDS), ("rbf", True)])
def test_kernel_values_over_strips_and_tiles(cuda, dtype, name, cancels):
    left, right = np.split(awkward("plain", 2105, 35).astype(dtype), [5])
    kernel, weights = gram.Kernel(KINDS[name], 0.03, 0.5, 3, cancels), np.cos(np.arange(2100))
    expected = gram.kernel_block.__wrapped__(left, right, kernel)
    tolerance = 50 * np.finfo(dtype).eps * np.abs(expected).max()
    left, packed = cuda.asarray(left), gram.pack_points(cuda.asarray(right))
    block = to_numpy(gram.kernel_block(left, packed, kernel))
    np.testing.assert_allclose(block, expected, rtol=0, atol=tolerance, strict=True)
    with config_context(working_memory=0.05):
        sums = to_numpy(gram.kernel_times(left, packed, cuda.asarray(weights), kernel))
    np.testing.assert_allclose(sums, expected @ weights, rtol=0, atol=20 * tolerance, strict=True)


@DTYPES
def test_combine_rows(cuda, dtype):
    matrix, rows = awkward("plain", 300, 7).astype(dtype), np.arange(299, 0, -2)
    expected = gram.combine_rows.__wrapped__(matrix, rows, np.cos(rows))
    np.testing.assert_allclose(run(cuda, gram.combine_rows, matrix, rows, np.cos(rows)), expected)


def test_intercept_limits(cuda):
    dual = random_dual(150)
    expected = smo.intercept_limits.__wrapped__(dual.residual, dual)
    np.testing.assert_array_equal(run(cuda, smo.intercept_limits, dual.residual, dual), expected)


@DTYPES
@pytest.mark.parametrize("rows", [1, 33, 300, cuda_smo.LARGEST_SET, cuda_smo.LARGEST_SET + 1])
@pytest.mark.parametrize("effort", [smo.Effort(1e-9, 0.0, 12), smo.Effort(1e-9, 0.8, 1000)])
def test_smo_takes_the_same_steps(cuda, dtype, rows, effort):
    K, dual = rbf_kernel(awkward("plain", rows, 9)).astype(dtype), random_dual(rows)
    expected_beta, expected_steps = smo.solve_working_set.__wrapped__(K, dual, effort)
    beta, steps = run(cuda, smo.solve_working_set, K, dual, effort)
    assert steps == expected_steps
    np.testing.assert_allclose(beta, expected_beta, atol=1e-12)


def test_smo_ends_on_residuals_that_overflowed(cuda):
    K, dual = rbf_kernel(awkward("plain", 200, 9)), random_dual(200)
    dual.residual[::3], dual.residual[1::3] = np.nan, np.inf
    beta, steps = run(cuda, smo.solve_working_set, K, dual, smo.Effort(1e-3, 0.1, 20))
    assert steps <= 20
    assert np.all(np.abs(beta) <= dual.bound)
