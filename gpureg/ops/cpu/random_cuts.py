"""One random cut for each of a large node's features, with neighbouring features in the lanes.

X is read where it lies, twice: for each feature's range, and for the sums below its cut.
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.candidates import CellSpace
from gpureg.ops.cpu.compiler import inline, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer, prefetch
from gpureg.ops.cpu.lanes import aligned_empty
from gpureg.ops.cpu.packs import PACK, load_some, packs, singles
from gpureg.ops.primitives import select, to_float
from gpureg.typing import Array

use_rules(rules)

# These rows stay in L1 from one pack of features to the next, while the next ones are fetched.
_CHUNK = 48
_LOW, _HIGH, _CUT = range(3)


class CutSpace(NamedTuple):
    """Packs, each of PACK neighbouring features."""

    features: Array  # (packs, PACK)
    places: Array  # where each searched feature is among those
    bounds: Array  # (3, packs, PACK): _LOW, _HIGH and _CUT
    sums: Array  # (C, 2, packs, PACK): the words up to the cut, and those of all present values


def cut_space(n_words: int, n_features: int) -> CutSpace:
    """Allocate room for `n_features` at once."""
    return CutSpace(
        aligned_empty((n_features, PACK), np.int64),
        np.empty(n_features, np.int64),
        aligned_empty((3, n_features, PACK), np.float64),
        aligned_empty((n_words, 2, n_features, PACK), np.int64),
    )


@subroutine
def draw_cuts(
    X: Array, rows: Array, words: Array, key: int, features: Array, space: CutSpace
) -> None:
    """Cut each of these ascending features, for `cut_cells` to read."""
    numbers, n_packs, first = packs(space.features), 0, -PACK
    low, high = packs(space.bounds[_LOW]), packs(space.bounds[_HIGH])
    for position in range(len(features)):
        if features[position] >= first + PACK:
            first = features[position]
            for lane in range(PACK):
                space.features[n_packs, lane] = first + lane
            low[n_packs] = to_float(numbers[n_packs]) + np.inf
            high[n_packs], n_packs = -low[n_packs], n_packs + 1
        space.places[position] = (n_packs - 1) * PACK + features[position] - first

    row, size, width = pointer(rows), len(rows), X.shape[1]
    for begin in range(0, size, _CHUNK):
        for pack in range(n_packs):
            data, is_real = (
                advance(pointer(X), singles(numbers)[pack * PACK]),
                numbers[pack] < width,
            )
            least, most = low[pack], high[pack]
            for i in range(begin, min(begin + _CHUNK, size)):
                prefetch(data, row[min(i + _CHUNK, size - 1)] * width + PACK // 2)
                values = load_some(advance(data, row[i] * width), is_real)
                # A missing value loses either comparison.
                least, most = rules.smaller(values, least), rules.larger(values, most)
            low[pack], high[pack] = least, most

    cuts = packs(space.bounds[_CUT])
    for pack in range(n_packs):
        cuts[pack] = rules.random_threshold(key, numbers[pack], low[pack], high[pack])
    for word in range(len(words)):
        source = pointer(words[word])
        below, present = packs(space.sums[word, 0]), packs(space.sums[word, 1])
        for pack in range(n_packs):
            below[pack] = present[pack] = numbers[pack] * 0
        for begin in range(0, size, _CHUNK):
            for pack in range(n_packs):
                data = advance(pointer(X), singles(numbers)[pack * PACK])
                cut, is_real = cuts[pack], numbers[pack] < width
                left, reached = below[pack], present[pack]
                for i in range(begin, min(begin + _CHUNK, size)):
                    prefetch(data, row[min(i + _CHUNK, size - 1)] * width + PACK // 2)
                    values = load_some(advance(data, row[i] * width), is_real)
                    left = select(values <= cut, left + source[i], left)
                    reached = select(values == values, reached + source[i], reached)
                below[pack], present[pack] = left, reached


@inline
def cut_cells(position: int, space: CutSpace, cells: CellSpace) -> int:
    """Make cells of the two sides of one feature's cut, and return how many."""
    place = space.places[position]
    low, high = pointer(space.bounds[_LOW])[place], pointer(space.bounds[_HIGH])[place]
    cells.cut[0] = cells.cut[1] = pointer(space.bounds[_CUT])[place]
    for word in range(len(space.sums)):
        for side in range(2):
            cells.left[word, side] = pointer(space.sums[word, side])[place]
    return (low <= high) + (low < high)
