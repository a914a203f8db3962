"""A bounded store of kernel rows."""

from collections.abc import Callable
from typing import Any

from array_api_compat import device

from gpureg.ops.devices import namespace
from gpureg.ops.portable.gram import combine_rows
from gpureg.ops.portable.scatter import put
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.pairwise.grams import Gram
from gpureg.typing import Array


class RowCache:
    """Multiplies by a kernel matrix, keeping the rows that it computes in a ring of slots.

    Rows are numbered as they arrive. Arrival a takes slot a mod `slots`, so a row is still there
    while fewer than `slots` others have come after it.
    """

    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = budget_bytes
        self._memory: Any = None
        self._rows: Any = None
        self._compute: Callable[[Array], Array] | None = None

    def serve(self, gram: Gram) -> None:
        """Forget all rows, and serve another matrix."""
        xp, place, count = namespace(gram.points), device(gram.points), gram.points.shape[0]
        dtype = gram.points.dtype
        self._gram, self._arrived, self._compute = gram, 0, gram.row_source()
        if self._compute is not None:
            self._slots = min(count, self._budget_bytes * 8 // xp.finfo(dtype).bits // count)
        if self._compute is None or self._slots == 0:
            self._compute = None
            return
        cells = self._slots * count
        if self._memory is None or self._memory.dtype != dtype or self._memory.shape[0] < cells:
            self._memory = self._rows = None  # Free the old block before taking a new one.
            capacity = min(count * count, self._budget_bytes * 8 // xp.finfo(dtype).bits)
            self._memory = xp.empty(capacity, dtype=dtype, device=place)
        self._rows = xp.reshape(self._memory[:cells], (self._slots, count))
        self._arrivals = xp.full(count, -count - 1, dtype=xp.int64, device=place)

    def holds(self, rows: Array) -> Array:
        """Tell which of the rows are stored."""
        xp = namespace(rows)
        if self._compute is None:
            return xp.zeros_like(rows, dtype=xp.bool)
        return xp.take(self._arrivals, rows) >= self._arrived - self._slots

    def times(self, rows: Array, weights: Array, held: int) -> Array:
        """Return Σ_j weights[j] K[rows[j]], of which the first `held` rows are stored."""
        if self._compute is None:
            return self._gram.times(rows, weights)
        xp, total = namespace(rows), self._combine(rows[:held], weights[:held]) if held else 0.0
        batch = min(self._slots, tile_cells(rows) // self._rows.shape[1])
        for start, stop in spans(rows.shape[0] - held, batch):
            new, size = rows[held + start : held + stop], stop - start
            block, slot = self._compute(new), self._arrived % self._slots
            fitting = min(size, self._slots - slot)
            self._rows[slot : slot + fitting, :] = block[:fitting, :]
            if fitting < size:
                self._rows[: size - fitting, :] = block[fitting:, :]
            numbers = xp.arange(self._arrived, self._arrived + size, device=device(rows))
            self._arrivals = put(self._arrivals, new, numbers)
            self._arrived += size
            total = total + self._combine(new, weights[held + start : held + stop])
        return total

    def _combine(self, rows: Array, weights: Array) -> Array:
        slots = namespace(rows).take(self._arrivals, rows) % self._slots
        return combine_rows(self._rows, slots, weights)
