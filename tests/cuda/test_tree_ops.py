"""Each CUDA tree op gives the bits of its portable twin."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

from gpureg.ops.cuda import budget as cuda_budget
from gpureg.ops.devices import map_arrays, to_numpy
from gpureg.ops.portable import scatter
from gpureg.ops.portable.binning import code_features
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.candidates import no_splits
from gpureg.ops.portable.histograms import Inherited, build_histograms
from gpureg.ops.portable.leaves import Groups, add_to_rows, clipped_means
from gpureg.ops.portable.nodes import branch, measure
from gpureg.ops.portable.partition import partition
from gpureg.ops.portable.sampling import bootstrap, draw_features, sample_rows
from gpureg.ops.portable.search import (
    narrow,
    search_few_rows,
    search_histograms,
    search_many_rows,
    search_rows,
)
from gpureg.ops.portable.walk import add_trees, find_leaves
from gpureg.ops.structures import Features, Limits, Search, Traits
from gpureg.trees.binning import find_bins
from gpureg.trees.grower import Growth, grow
from gpureg.trees.levels import flatten, stack
from gpureg.trees.weighting import pose, top_nodes, weigh

# On both sides of a warp, of a small node and of a piece.
SIZES = [1, 2, 3, 31, 33, 1100, 7, 256, 257, 130, 513]
N_ROWS, WIDTH = sum(SIZES), 19
POOL = np.arange(WIDTH, dtype=np.int32)
CASES = ["plain", "mixed", "newton"]


@functools.cache
def level(case):
    """Return a measured level. Only the plain one lacks NaN, categories and constraints."""
    rng, is_plain = np.random.default_rng(len(case)), case == "plain"
    X = rng.normal(size=(N_ROWS, WIDTH)).astype(np.float64 if case == "mixed" else np.float32)
    X[:, 1], X[:, 2] = np.round(X[:, 1]), 1.0
    X[:, 5] = X[:, 0]
    X[:, 3], X[:, 4] = rng.integers(0, 6, N_ROWS), rng.integers(0, 255, N_ROWS)
    targets = np.stack([X[:, 0] + X[:, 3] % 2, X[:, 1] + X[:, 4] % 3]).astype(np.float64)
    targets = np.round(targets + rng.normal(size=targets.shape), 1)
    categorical, monotone = np.isin(POOL, [] if is_plain else [3, 4]), np.zeros(WIDTH, np.int8)
    weights, copies, tally = np.empty(0), np.empty((0, 0), np.int32), N_ROWS
    limits = Limits(category_penalty=0.6, has_categories=not is_plain)
    if not is_plain:
        X[rng.random(X.shape) < 0.1 * (POOL % 3 != 2)] = np.nan
        X[:, 6] = np.nan
        weights, monotone[:2] = rng.uniform(0.1, 3, N_ROWS), (1, -1)
        limits = limits._replace(constrained=True, min_weight=0.5)
    if case == "mixed":
        copies, tally = rng.integers(1, 4, (len(SIZES), N_ROWS), dtype=np.int32), 2**25
    if case == "newton":
        limits = limits._replace(reg_lambda=1.3, reg_alpha=0.2, min_tally=2)
    traits = Traits(monotone, categorical, np.where(POOL == 4, 50.0, np.inf))
    targets = targets if case == "mixed" else targets[:1]
    problem = pose(targets, weights, copies, tally, limits, traits, newton=case == "newton")

    rows, stop = rng.permutation(N_ROWS).astype(np.int32), np.cumsum(SIZES)
    bare = top_nodes(stop - SIZES, stop, rng.integers(2**32, size=len(SIZES)), len(targets))
    if not is_plain:
        bare.floor[::2], bare.ceiling[::3] = 0.1, 0.9
    nodes = measure.__wrapped__(rows, bare, problem)[0]
    max_bins = {"plain": 255, "mixed": 300, "newton": 5000}[case]
    bins = find_bins(X, weigh(None, X), max_bins, categorical.tolist())
    codes = code_features.__wrapped__(X, bins, True)
    return SimpleNamespace(
        X=X, rows=rows, bare=bare, nodes=nodes, problem=problem, bins=bins, codes=codes
    )


def plan(given, count=WIDTH, *, random_cuts=False, any_feature=False):
    which = np.delete(np.arange(len(SIZES)), 4)
    features = POOL[None, :]
    if count < WIDTH:
        features = draw_features.__wrapped__(given.nodes.key[which], POOL, count)
    return Search(which, features, random_cuts, any_feature)


def unsplit(given):
    return no_splits.__wrapped__(given.rows, len(SIZES), given.problem)


def histograms_of(given, search):
    n_codes = given.bins.high.shape[1]
    return given.codes.by_row, given.rows, given.nodes, search, given.problem, n_codes


def both(cuda, op, *args):
    """Return the results of the CUDA op and of the portable one."""
    found = map_arrays(to_numpy, op(*map_arrays(cuda.asarray, args)))
    return found, op.__wrapped__(*map_arrays(np.copy, args))


def assert_same(found, expected, name=""):
    if isinstance(expected, tuple):
        names = getattr(expected, "_fields", range(len(expected)))
        for name, *pair in zip(names, found, expected, strict=True):
            assert_same(*pair, name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=str(name), strict=True)


def check(cuda, op, *args):
    found, expected = both(cuda, op, *args)
    assert_same(found, expected)
    return expected


def check_search_rows(cuda, given, search, splits, surplus=0):
    """Check the searches of few and of many rows, whose ranges overlap, against `search_rows`."""
    sizes, where = np.take(SIZES, search.which), (given.X, given.rows, given.nodes)
    few, many = (narrow(search, np.flatnonzero(mask)) for mask in (sizes <= 256, sizes > 6))
    masked = search._replace(which=np.where(sizes <= 256, search.which, -1))
    for op, plain, asked, bound in [
        (search_few_rows, few, masked, ()),
        (search_many_rows, many, many, (int(sizes[sizes > 6].sum()) + surplus,)),
    ]:
        found = op(*map_arrays(cuda.asarray, (*where, asked, given.problem, splits)), *bound)
        before = map_arrays(np.copy, splits)
        expected = search_rows.__wrapped__(*where, plain, given.problem, before)
        assert_same(map_arrays(to_numpy, found), expected)
    return expected


def test_scatters(cuda):
    rng = np.random.default_rng(0)
    index, values = rng.integers(0, 9, 50), rng.integers(-(2**55), 2**55, (2, 50)).T
    check(cuda, scatter.add_at, index, values, 11)
    check(cuda, scatter.max_at, index, rng.normal(size=50), 11)
    check(cuda, scatter.put, values, np.array([7, 2]), values[:2] + 1)
    check(cuda, scatter.list_marked, index > 5, int((index > 5).sum()))


def test_the_budget_follows_free_memory(emulated, monkeypatch):
    like = emulated.zeros(1)
    roomy = budget(like)
    monkeypatch.setattr(like.device, "mem_info", (like.device.mem_info[0] // 4, 0))
    assert budget(like) == tuple(max(1, size // 4) for size in roomy)


def test_random_draws(cuda):
    keys = np.random.default_rng(0).integers(2**32, size=150)
    check(cuda, draw_features, keys, POOL[::-1] * 2, 7)
    check(cuda, bootstrap, keys[:3], 100, 70, np.empty(0, np.int64))
    check(cuda, bootstrap, keys[:3], 150, 200, np.cumsum(keys))
    check(cuda, sample_rows, keys[:1], 300, 0.4)


@pytest.mark.parametrize("case", CASES)
def test_code_features(cuda, case):
    given = level(case)
    check(cuda, code_features, given.X[:300], given.bins, True)


@pytest.mark.parametrize("case", CASES)
def test_measure(cuda, case):
    given = level(case)
    targets = given.problem.targets.copy()
    targets[0, given.rows[200]] = 1e9
    faint = check(cuda, measure, given.rows, given.bare, given.problem._replace(targets=targets))[1]
    assert faint.any()


@pytest.mark.parametrize("count", [WIDTH, 3])
@pytest.mark.parametrize("case", CASES)
def test_histograms_and_their_search(cuda, case, count):
    given = level(case)
    search = plan(given, count)
    histograms = check(cuda, build_histograms, *histograms_of(given, search))
    for variant in (search, search._replace(any_feature=True), search._replace(random_cuts=True)):
        args = given.bins, given.nodes, variant, given.problem, unsplit(given)
        assert (check(cuda, search_histograms, histograms, *args).feature >= 0).sum() > 4


@pytest.mark.parametrize("random_cuts", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_search_rows(cuda, case, random_cuts):
    given = level(case)
    splits = unsplit(given)
    # Each search starts from the splits of the one before.
    for count, any_feature in [(3, True), (4, False), (WIDTH, False)]:
        search = plan(given, count, random_cuts=random_cuts, any_feature=any_feature)
        splits = check_search_rows(cuda, given, search, splits, surplus=100 * (count == 4))
    assert (splits.feature >= 0).sum() > 4


def test_search_rows_in_little_memory_and_on_few_warps(cuda, monkeypatch):
    given = level("mixed")
    monkeypatch.setattr(cuda_budget, "free_bytes", lambda like: 0)
    for module in ("small_nodes", "bin_search"):
        monkeypatch.setattr(f"gpureg.ops.cuda.{module}.BUSY_WARPS", 2)
    check_search_rows(cuda, given, plan(given, 9), unsplit(given))


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_partition_branch_and_subtraction(cuda, case, coded):
    given = level(case)
    nodes, problem, n_codes = given.nodes, given.problem, given.bins.high.shape[1]
    search = plan(given)._replace(which=np.arange(len(SIZES)))
    histograms = build_histograms.__wrapped__(*histograms_of(given, search))
    splits = search_histograms.__wrapped__(
        histograms, given.bins, nodes, search, problem, unsplit(given)
    )
    parents = np.flatnonzero(splits.feature >= 0)[1:]
    columns = (given.codes.by_column, n_codes - 1) if coded else (given.X.T, -1)
    (rows, middle), expected = both(
        cuda, partition, *columns, given.rows, parents, nodes, splits, problem.traits
    )
    assert_same(middle, expected[1])
    edges = np.sort(np.concatenate([nodes.start, middle]))
    for pair in zip(np.split(rows, edges), np.split(expected[0], edges), strict=True):
        assert_same(*map(np.sort, pair))

    children = check(cuda, branch, parents, middle, nodes, splits, problem)
    if coded:
        search = search._replace(which=np.arange(2 * len(parents)))
        args = rows, children, search, problem, n_codes, Inherited(histograms, parents)
        check(cuda, build_histograms, given.codes.by_row, *args)


@pytest.mark.parametrize("case", CASES)
def test_walks(cuda, case):
    given = level(case)
    X, traits = given.X, given.problem.traits
    growth = Growth(5, 2, None, 0.0, 0.0, WIDTH)
    features, roots = Features(X, traits, None, None), map_arrays(np.copy, given.bare)
    levels, _ = grow(features, given.problem, growth, POOL, given.rows.copy(), roots)
    trees = flatten(stack(levels), len(SIZES), traits.categorical)
    check(cuda, find_leaves, X[:150], trees, 0, len(SIZES))
    check(cuda, add_trees, X[:150], trees, 2, 9, given.problem.targets[:, :150].copy())


def test_leaves(cuda):
    given = level("mixed")
    groups = Groups(given.rows, given.nodes.start[::-1].copy(), given.nodes.stop[::-1].copy())
    check(cuda, add_to_rows, given.problem.targets, groups, given.nodes.value)
    values, centres = given.problem.targets[0], given.nodes.value[:, 0].copy()
    for weights in (np.empty(0, np.int64), np.arange(N_ROWS) % 5 + 1):
        check(cuda, clipped_means, values, weights, groups, centres, 0.7)
