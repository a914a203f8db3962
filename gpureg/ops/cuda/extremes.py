"""Minima and maxima of floats across threads, which CUDA's atomics lack.

A cell holds the int32 row of the most extreme value so far, or -1. The values never change, so a
compare-and-swap on the row is enough.
"""

import numpy as np
from cupyx import jit

from gpureg.ops.cuda.compiler import inline
from gpureg.typing import Array


@inline
def propose(cells: Array, cell: int, matrix: Array, row: int, column: int, sign: float) -> None:
    """Put `row` in a cell if `sign * matrix[row, column]` exceeds that of the row there."""
    value, held = sign * matrix[row, column], cells[cell]
    while held < 0 or value > sign * matrix[held, column]:
        seen = jit.atomic_cas(cells, cell, held, np.int32(row))
        if seen == held:
            break
        held = seen
