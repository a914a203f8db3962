"""The CPU's sweeps and walks against the portable walk, on trees in no particular order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpureg.ops.cpu import walk
from gpureg.ops.portable.walk import add_trees, find_leaves
from gpureg.ops.structures import SET_BYTES, Trees

SPLITS = [5, 0, 1, 15, 16, 31, 32, 63, 64, 127, 128, 300, 2]
# float32 cannot hold most of these thresholds, and the values fall on both sides of each.
THRESHOLDS = np.array([-1e300, -0.7, -1e-60, 0.0, 1e-60, 0.1, 0.5, 1 + 2.0**-30, 1e300])


def random_trees(random, has_sets):
    lefts = []
    for splits in SPLITS:
        left = [0]
        for _ in range(splits):
            parent = random.choice([node for node, child in enumerate(left) if child == node])
            left[parent] = len(left)
            left += [len(left), len(left) + 1]
        lefts.append(np.array(left, np.int32))
    is_split = np.concatenate([left != np.arange(len(left)) for left in lefts])
    size = len(is_split)
    feature = random.integers(5, size=size, dtype=np.int32) * is_split
    level_set = np.where(feature == 4, random.integers(9, size=size, dtype=np.int32), -1)
    return Trees(
        np.cumsum([0, *map(len, lefts)]),
        feature,
        np.where(is_split, random.choice(THRESHOLDS, size), np.inf),
        np.concatenate(lefts),
        (random.random(size) < 0.5) | ~is_split,
        level_set if has_sets else level_set[:0],
        random.integers(256, size=(9 * has_sets, SET_BYTES), dtype=np.uint8),
        random.lognormal(0, 5, (size, 2)),
        *np.zeros((3, size)),
        np.zeros(size, np.int32),
    )


@pytest.mark.parametrize("fewest_swept_rows", [1, 10**9])
@pytest.mark.parametrize("has_sets", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_leaves_and_sums_are_the_portable_ones(monkeypatch, dtype, has_sets, fewest_swept_rows):
    monkeypatch.setattr(walk, "_FEWEST_SWEPT_ROWS", fewest_swept_rows)
    random = np.random.default_rng(0)
    trees, near = random_trees(random, has_sets), THRESHOLDS.clip(-3e38, 3e38).astype(dtype)
    X = random.choice([*near, *np.nextafter(near, 9), *np.nextafter(near, -9)], (700, 5))
    X[:, 4] = random.integers(255, size=len(X))
    X[200:400][random.random((200, 5)) < 0.2] = np.nan
    span, start = (1, len(SPLITS)), random.normal(size=(2, len(X)))
    assert X.dtype == dtype
    assert_array_equal(find_leaves(X, trees, *span), find_leaves.__wrapped__(X, trees, *span))
    expected = add_trees.__wrapped__(X, trees, *span, start)
    assert_array_equal(add_trees(X, trees, *span, start), expected)
