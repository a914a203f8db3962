"""How large a piece of an n × m matrix the pairwise ops hold at once."""

from sklearn import get_config

from gpureg.ops.dispatch import dispatched
from gpureg.typing import Array

# A tile is alive in about a dozen float64 or int64 temporaries at its peak.
BYTES_PER_CELL = 96
# Larger tiles only spill from a CPU's cache.
_MOST_CELLS = 1 << 20


@dispatched
def tile_cells(like: Array) -> int:
    """Return the cells in one tile, within `working_bytes` and what the device has free."""
    return max(1, min(working_bytes() // BYTES_PER_CELL, _MOST_CELLS))


def working_bytes() -> int:
    """Return scikit-learn's `working_memory` setting."""
    return int(get_config()["working_memory"] * 2**20)


def spans(count: int, length: int) -> list[tuple[int, int]]:
    """Cut `range(count)` into (start, stop) pairs of `length` items, or of one if that is less."""
    length = max(1, length)
    return [(start, min(start + length, count)) for start in range(0, count, length)]
