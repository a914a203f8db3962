"""The neighbour search is exact, on any data and however the work is cut up."""

import numpy as np
import pytest
from sklearn import config_context, neighbors
from sklearn.metrics.pairwise import cosine_distances

from gpureg import KNeighborsRegressor
from gpureg.ops.devices import to_numpy
from tests.pairwise import reference
from tests.pairwise.reference import AWKWARD, awkward

SMALL_TILES = 0.4  # MiB, which makes tiles of 16 to 256 rows.


def search(xp, X, queries, k, weights=None, **parameters):
    model = KNeighborsRegressor(k, **parameters)
    model.fit(xp.asarray(X), xp.zeros(len(X)), None if weights is None else xp.asarray(weights))
    return tuple(map(to_numpy, model.kneighbors(None if queries is None else xp.asarray(queries))))


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-13)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
def test_distances_are_scikit_learns(xp, p):
    X, queries = awkward("plain", 300, 5), awkward("plain", 21, 5, seed=1)
    expected = neighbors.NearestNeighbors(n_neighbors=7, p=p).fit(X).kneighbors(queries)
    assert_same(search(xp, X, queries, 7, p=p), expected)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data_in_small_tiles(xp, kind, dtype, algorithm):
    X, queries = np.split(awkward(kind, 310, 3).astype(dtype), [300])
    with config_context(working_memory=SMALL_TILES):
        found = search(xp, X, queries, 6, algorithm=algorithm)
    assert_same(found, reference.nearest(reference.distances(queries, X), 6))


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows, features = int(2 ** rng.uniform(0, 13.3)), int(2 ** rng.uniform(0, 5.5))
    k, p = int(rows ** rng.random() ** 2), [2, 2, 1, 3, np.inf][seed % 5]
    data = awkward(AWKWARD[seed % 6], rows + 23, features, seed)
    X, queries = np.split(data.astype(rng.choice([np.float32, np.float64])), [rows])
    expected = reference.nearest(reference.distances(queries, X, p), k)
    for algorithm in ("auto", "kd_tree", "brute"):
        leaf_size = int(rng.choice([1, 30, 500]))
        found = search(np, X, queries, k, p=p, algorithm=algorithm, leaf_size=leaf_size)
        assert_same(found, expected)


def test_rows_closer_than_float32_can_tell_apart(xp):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(200, 16))
    radii = 1 + 1e-10 * rng.permutation(200)
    X = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    assert search(xp, X, np.zeros((1, 16)), 9)[1][0].tolist() == np.argsort(radii)[:9].tolist()


@pytest.mark.parametrize(("p", "scale"), [(2, 2.0**600), (2, 2.0**-600), (3, 2.0**400), (200, 512)])
def test_powers_that_would_leave_float64(xp, p, scale):
    X, queries = np.split(awkward("plain", 110, 4), [100])
    distances, numbers = reference.nearest(reference.distances(queries, X, p), 5)
    assert_same(search(xp, X * scale, queries * scale, 5, p=p), (distances * scale, numbers))


def test_an_offset_leaves_the_neighbours(xp):
    X, queries = np.split(awkward("plain", 330, 20), [300])
    moved = search(xp, X + 1e6, queries + 1e6, 5)
    np.testing.assert_array_equal(moved[1], search(xp, X, queries, 5)[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_copy_of_a_row_is_at_distance_zero_among_huge_rows(xp, dtype):
    X = awkward("plain", 50, 20).astype(dtype)
    X[1:] *= np.finfo(dtype).max / 1e3
    distances, numbers = search(xp, X, X[:2], 2)
    assert distances[:, 0].tolist() == [0, 0]
    assert numbers[:, 0].tolist() == [0, 1]
    assert np.isfinite(distances).all()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_query_alone_and_in_a_batch(xp, metric):
    X, queries = np.split(awkward("offset", 600, 12).astype(np.float32), [300])
    together = search(xp, X, queries, 4, metric=metric)
    alone = search(xp, X, queries[77:78], 4, metric=metric)
    for part, whole in zip(alone, together, strict=True):
        np.testing.assert_array_equal(part[0], whole[77])


def test_thread_count_leaves_the_answer():
    X, queries = np.split(awkward("duplicated", 22_000, 9), [20_000])
    expected = search(np, X, queries, 5, n_jobs=1)
    for n_jobs in (2, 7):
        np.testing.assert_array_equal(search(np, X, queries, 5, n_jobs=n_jobs), expected)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_ties_among_whole_boxes_of_copies_go_to_the_lowest_rows(algorithm):
    X = awkward("duplicated", 5000, 2)
    queries = np.concatenate([X[:9], X[:9] + 0.5])
    expected = reference.nearest(reference.distances(queries, X), 70)
    assert_same(search(np, X, queries, 70, algorithm=algorithm), expected)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_queries_that_repeat_among_many_ties(algorithm):
    X, queries = np.split(awkward("duplicated", 3100, 2), [3000])
    expected = reference.nearest(reference.distances(queries, X), 2)
    assert_same(search(np, X, np.asfortranarray(queries), 2, algorithm=algorithm), expected)


def test_a_scan_recovers_from_guesses_that_fall_short(monkeypatch):
    from gpureg.ops.cpu import nearest

    def search_with_low_guesses(index, queries, method, found):
        return search_batch(index, queries, method._replace(caution=0.8), found)

    search_batch = nearest.search_batch
    monkeypatch.setattr(nearest, "search_batch", search_with_low_guesses)
    X, queries = np.split(awkward("plain", 1030, 9), [1000])
    expected = reference.nearest(reference.distances(queries, X), 9)
    assert_same(search(np, X, queries, 9, algorithm="brute"), expected)


@pytest.mark.parametrize("features", [65, 300])
@pytest.mark.parametrize("kind", AWKWARD)
def test_wide_rows(kind, features):
    X, queries = np.split(awkward(kind, 710, features), [700])
    expected = reference.nearest(reference.distances(queries, X), 3)
    assert_same(search(np, X, queries, 3), expected)


def test_rows_whose_integers_all_round_the_same_way():
    """Each gap is a fraction of a unit, so only the product's allowance keeps the nearest rows."""
    rng = np.random.default_rng(0)
    far = 1 + rng.uniform(0, 1e-4, (128, 1)) * rng.choice([-1, 1], (128, 60))
    X = np.concatenate([np.zeros((200, 60)), far[8:]])
    expected = reference.nearest(reference.distances(far[:8], X), 2)
    assert_same(search(np, X, far[:8], 2, algorithm="brute"), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", [None, np.arange(3000.0) % 3], ids=["plain", "zeros"])
def test_the_index_waits_for_enough_queries_and_leaves_the_answer(metric, weights):
    X = awkward("duplicated", 3000, 3)
    model = KNeighborsRegressor(4, metric=metric).fit(X, X[:, 0], weights)
    first = model.kneighbors(X[:9])
    assert model._search._index is None
    for _ in range(40):
        model.predict(X[:100])
    assert model._search._index is not None
    np.testing.assert_array_equal(model.kneighbors(X[:9]), first)
    expected = search(np, X, None, 4, weights, metric=metric, algorithm="brute")
    np.testing.assert_array_equal(model.kneighbors(), expected)


@pytest.mark.parametrize(("k", "p"), [(1, 2), (9, 2), (9, 1), (9, np.inf), (2500, 2)])
@pytest.mark.parametrize("kind", AWKWARD)
def test_unindexed_rows_are_searched_in_chunks(monkeypatch, kind, k, p):
    from gpureg.ops.cpu import nearest

    monkeypatch.setattr(nearest, "_CHUNK_VALUES", 1)
    monkeypatch.setattr(nearest, "_LEAST_CHUNK_ROWS", 700)
    monkeypatch.setattr(nearest, "thread_count", lambda steps: 2)
    X, queries = np.split(awkward(kind, 3010, 5), [3000])
    expected = reference.nearest(reference.distances(queries, X, p), k)
    assert_same(search(np, X, queries, k, p=p), expected)


def test_every_row_can_be_a_neighbour(xp):
    X = awkward("duplicated", 150, 2)
    with config_context(working_memory=SMALL_TILES):
        found = search(xp, X, X[:5], 150)
    assert_same(found, reference.nearest(reference.distances(X[:5], X), 150))


def test_no_query_leaves_each_row_out_even_among_its_copies(xp):
    X = awkward("duplicated", 90, 2)
    matrix = reference.distances(X, X)
    np.fill_diagonal(matrix, np.inf)
    assert_same(search(xp, X, None, 3), reference.nearest(matrix, 3))


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_rows_of_weight_zero_have_neighbours_but_are_none(xp, metric):
    X, weights = awkward("plain", 40, 2), np.arange(40.0) % 3
    matrix = reference.distances(X, X)
    found = search(xp, matrix if metric == "precomputed" else X, None, 4, weights, metric=metric)
    np.fill_diagonal(matrix, np.inf)
    matrix[:, weights == 0] = np.inf
    assert_same(found, reference.nearest(matrix, 4))


def test_cosine_distance_with_rows_of_zeros(xp):
    X, queries = np.split(awkward("plain", 70, 3), [60])
    X[[7, 30]] = queries[2] = 0
    distances, numbers = search(xp, X * 1e200, queries, 45, metric="cosine")
    expected = reference.nearest(cosine_distances(queries, X), 45)
    np.testing.assert_array_equal(numbers, expected[1])
    np.testing.assert_allclose(distances, expected[0], atol=1e-14)


def test_precomputed_distances_break_ties_by_row(xp):
    X = awkward("duplicated", 50, 2)
    matrix = reference.distances(X, X).astype(np.float32)
    found = search(xp, matrix, matrix[:9], 11, metric="precomputed")
    assert_same(found, reference.nearest(matrix[:9], 11))
