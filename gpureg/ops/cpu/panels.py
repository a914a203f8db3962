"""The rows of a neighbour search, laid out for SIMD lanes.

Coarse rows are stored in panels of shape (features, WIDTH): one row a lane. The boxes around WIDTH
panels form a panel of their own, and so on up to a single root:

    level 1    [ box of panels 0..63 | box of panels 64..127 | ... ]
    level 0    [ box of panel 0 | box of panel 1 | ... ]  [ box of panel 64 | ... ]
    panels     [ row 0 | row 1 | ... | row 63 ]  [ row 64 | ... ]
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops.cpu import lanes
from gpureg.ops.cpu.compiler import inline, kernel
from gpureg.ops.cpu.intrinsics import advance, pointer
from gpureg.ops.cpu.lanes import load, lowest
from gpureg.ops.cpu.transpose import transpose
from gpureg.ops.portable.nearest import (
    COARSE_LIMIT,
    Rows,
)
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

WIDTH = lanes.BYTES // 4
# Features are turned into columns this many at a time.
_STRIP = 32


class Index(NamedTuple):
    """`Rows`, followed by their panels and boxes."""

    points: Array
    numbers: Array
    centre: Array
    scale: float
    panels: Array  # (panels, features, WIDTH) float32
    lowest_copies: Array  # (panels,) a panel's lowest row number if its rows are all equal, else -1
    boxes: Array  # (panels of boxes, 2, features, WIDTH) float32: lows and highs, level by level
    level_starts: Array  # where each level begins in `boxes`, then where the last one ends


def build_index(rows: Rows) -> Index:
    """Lay out the rows, and the boxes around them."""
    points = rows.points
    features = points.shape[1]
    counts = [-(-len(points) // WIDTH)]
    while len(counts) == 1 or counts[-1] > 1:
        counts.append(-(-counts[-1] // WIDTH))
    starts = np.cumsum([0, *counts[1:]])
    panels = lanes.aligned_empty((counts[0], features, WIDTH), np.float32)
    boxes = lanes.aligned_empty((starts[-1], 2, features, WIDTH), np.float32)
    # Spare lanes hold inside-out boxes, which are far from everything and widen no parent.
    boxes[:, 0], boxes[:, 1] = 2 * COARSE_LIMIT, -2 * COARSE_LIMIT
    index = Index(*rows, panels, np.empty(counts[0], np.int64), boxes, starts)
    parts = even_ranges(counts[0], thread_count(points.size))
    strip = (_STRIP, WIDTH), points.dtype
    parallel_map(lambda part: _fill_panels(index, *part, np.empty(*strip)), parts)
    for level in range(1, len(starts) - 1):
        below, children = boxes[starts[level - 1] : starts[level]], np.arange(counts[level])
        parents, lane = starts[level] + children // WIDTH, children % WIDTH
        boxes[parents, 0, :, lane] = below[:, 0].min(axis=2)
        boxes[parents, 1, :, lane] = below[:, 1].max(axis=2)
    return index


@inline
def to_coarse(value: float, centre: float, scale: float) -> Array:
    """Return the coarse coordinate of one value."""
    shifted = (value - centre) * scale
    return np.float32(max(min(shifted, COARSE_LIMIT), -COARSE_LIMIT))


@kernel
def _fill_panels(index: Index, start: int, stop: int, strip: Array) -> None:
    count, features = index.points.shape
    for panel in range(start, stop):
        size = min(WIDTH, count - panel * WIDTH)
        for feature in range(features):
            if feature % _STRIP == 0:
                corner = advance(pointer(index.points), panel * WIDTH * features + feature)
                columns = min(_STRIP, features - feature)
                transpose(corner, features, size, columns, pointer(strip), WIDTH)
            column, coarse = pointer(strip[feature % _STRIP]), pointer(index.panels[panel, feature])
            # Spare lanes repeat the last row, which leaves the box as it is.
            for lane in range(size, WIDTH):
                column[lane] = column[size - 1]
            centre = index.centre[feature]
            for lane in range(WIDTH):
                coarse[lane] = to_coarse(column[lane], centre, index.scale)
            values = load(index.panels, (panel * features + feature) * WIDTH)
            index.boxes[panel // WIDTH, 0, feature, panel % WIDTH] = lowest(values)
            index.boxes[panel // WIDTH, 1, feature, panel % WIDTH] = lanes.highest(values)
        index.lowest_copies[panel] = _lowest_copy(index, panel * WIDTH, panel * WIDTH + size)


@inline
def _lowest_copy(index: Index, start: int, stop: int) -> Array:
    number = index.numbers[start]
    for row in range(start + 1, stop):
        for feature in range(index.points.shape[1]):
            if index.points[row, feature] != index.points[start, feature]:
                return -1
        number = min(number, index.numbers[row])
    return number
