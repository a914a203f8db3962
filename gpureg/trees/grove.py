"""A forest's arrays, filled as its trees come.

Joining the trees at the end would hold the model twice, and the system is slow to hand out memory.
"""

import threading
from dataclasses import dataclass, field

from gpureg.ops.devices import namespace
from gpureg.ops.structures import Trees
from gpureg.trees.levels import count_trees, join, shifted
from gpureg.typing import Array

# Trees differ little in their nodes, and more in their sets of categories.
_MARGINS = [2.0 if name == "left_levels" else 1.1 for name in Trees._fields[1:]]


@dataclass
class _Plot:
    """Room for some batches."""

    arrays: list[Array]  # the fields of `Trees` after `offsets`
    used: list[int]
    offsets: list[Array] = field(default_factory=list)

    def fits(self, batch: Trees) -> bool:
        fields = zip(self.arrays, self.used, batch[1:], strict=True)
        return all(used + new.shape[0] <= room.shape[0] for room, used, new in fields)

    def trees(self) -> Trees:
        filled = (room[:used, ...] for room, used in zip(self.arrays, self.used, strict=True))
        return Trees(namespace(self.offsets[0]).concat(self.offsets), *filled)


class Grove:
    """Takes batches of trees from any thread, and keeps them in order."""

    def __init__(self, numbers: range) -> None:
        self._next, self._last = numbers.start, numbers.stop
        self._early: dict[int, Trees] = {}
        self._plots: list[_Plot] = []
        self._lock = threading.Lock()

    def add(self, first: int, batch: Trees) -> None:
        """Take the trees from number `first` on."""
        placed = []
        with self._lock:
            self._early[first] = batch
            while self._next in self._early:
                placed += self._reserve(self._early.pop(self._next))
        for room, start, values in placed:
            room[start : start + values.shape[0], ...] = values

    def trees(self) -> Trees:
        return join([plot.trees() for plot in self._plots])

    def _reserve(self, batch: Trees) -> list[tuple[Array, int, Array]]:
        n_left, n_trees = self._last - self._next, count_trees(batch)
        self._next += n_trees
        sizes = [values.shape[0] for values in batch[1:]]
        if not self._plots or not self._plots[-1].fits(batch):
            if n_left == n_trees:
                self._plots.append(_Plot(list(batch[1:]), sizes, [batch.offsets]))
                return []
            fields = zip(batch[1:], _MARGINS, strict=True)
            rooms = [_room(values, margin * n_left / n_trees) for values, margin in fields]
            self._plots.append(_Plot(rooms, [0] * len(rooms), [batch.offsets[:1]]))
        plot = self._plots[-1]
        starts = Trees(None, *plot.used)
        batch = shifted(batch, starts.left, starts.left_levels)
        plot.offsets.append(batch.offsets)
        plot.used = [used + size for used, size in zip(plot.used, sizes, strict=True)]
        return list(zip(plot.arrays, starts[1:], batch[1:], strict=True))


def _room(values: Array, times: float) -> Array:
    shape = (int(values.shape[0] * times), *values.shape[1:])
    return namespace(values).empty(shape, dtype=values.dtype, device=values.device)
