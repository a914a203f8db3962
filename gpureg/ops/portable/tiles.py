"""How large a piece of an n × m matrix the pairwise ops hold at once."""

from sklearn import get_config

from gpureg.ops.devices import backend_of
from gpureg.typing import Array

# A tile is alive in about a dozen float64 or int64 temporaries at its peak.
_BYTES_PER_CELL = 96
# Larger tiles than these only spill from a CPU's cache, or add nothing to a GPU's occupancy.
_LARGEST_TILE = {"cpu": 1 << 20, "portable": 1 << 20, "cuda": 1 << 26}


def tile_cells(like: Array) -> int:
    """Return the cells in one tile, within scikit-learn's `working_memory` setting."""
    cells = int(get_config()["working_memory"] * 2**20 / _BYTES_PER_CELL)
    return max(1, min(cells, _LARGEST_TILE[backend_of(like)]))


def spans(count: int, length: int) -> list[tuple[int, int]]:
    """Cut `range(count)` into (start, stop) pairs of `length` items, or of one if that is less."""
    length = max(1, length)
    return [(start, min(start + length, count)) for start in range(0, count, length)]
