"""Tiles that keep a GPU busy, within the memory that it has free."""

from gpureg.ops.cuda.budget import free_bytes
from gpureg.ops.portable.tiles import BYTES_PER_CELL, working_bytes
from gpureg.typing import Array

# Larger tiles add nothing to occupancy, and CuPy indexes arrays of 2 GiB more slowly.
_LARGEST_PRODUCT = 1 << 30
_MOST_CELLS = 1 << 26


def tile_cells(like: Array) -> int:
    return max(1, min(_spare_bytes(like) // BYTES_PER_CELL, _MOST_CELLS))


def product_cells(like: Array) -> int:
    """Return the cells in a matrix product of this dtype, for a kernel that reads it in place."""
    return max(1, min(_spare_bytes(like) // 2, _LARGEST_PRODUCT) // like.itemsize)


def _spare_bytes(like: Array) -> int:
    return min(working_bytes(), free_bytes(like) // 2)
