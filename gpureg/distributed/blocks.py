"""Checked rows, block by block, as tasks that Dask can always run again."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from distributed import get_worker

from gpureg.distributed.cluster import Session, Worker
from gpureg.distributed.tasks import task
from gpureg.inputs.rows import Table
from gpureg.ops.devices import contiguous, current_device, namespace, to_numpy
from gpureg.ops.portable.budget import free_bytes
from gpureg.ops.threads import thread_limit
from gpureg.typing import Array

_FINGERPRINT_ROWS = 256
# A worker keeps the blocks that it has until it has this much more than its share of the rows.
_UNEVENNESS = 1.1


class Facts(NamedTuple):
    """What the client knows of a block."""

    size: int
    n_weighted: int  # rows of positive weight
    holder: str  # the worker that made it
    device_room: float
    fingerprint: int


@dataclass(frozen=True)
class Blocks:
    """The blocks of a table that have rows, in order."""

    session: Session
    tables: list[Delayed]
    facts: list[Facts]
    meta: Table  # the same table with no rows, on the host

    @property
    def n_rows(self) -> int:
        return sum(each.size for each in self.facts)

    @property
    def firsts(self) -> list[int]:
        """The number of each block's first row."""
        return [0, *accumulate(each.size for each in self.facts)][:-1]

    @property
    def row_bytes(self) -> int:
        return sum(row_bytes(array) for array in self.meta if array is not None)

    def workers(self) -> list[Worker]:
        """Return the workers, with no more room than their devices had free."""
        room = min((each.device_room for each in self.facts), default=0.0)
        return [each._replace(room=min(each.room, room)) for each in self.session.workers()]

    def share_out(self, workers: Sequence[Worker]) -> dict[Worker, list[int]]:
        """Give each worker about its share of the rows: the blocks that it has, where it can."""
        by_address = {worker.address: worker for worker in workers}
        per_thread = self.n_rows / sum(worker.threads for worker in workers)
        shares: dict[Worker, list[int]] = {worker: [] for worker in workers}
        rows, homeless = dict.fromkeys(workers, 0), []

        def give(number: int, worker: Worker) -> None:
            shares[worker].append(number)
            rows[worker] += self.facts[number].size

        for number in sorted(range(len(self.facts)), key=lambda i: -self.facts[i].size):
            size, holder = self.facts[number].size, by_address.get(self.facts[number].holder)
            most = 0 if holder is None else _UNEVENNESS * per_thread * holder.threads
            if holder is not None and (rows[holder] == 0 or rows[holder] + size <= most):
                give(number, holder)
            else:
                homeless.append(number)
        for number in homeless:
            give(number, min(workers, key=lambda worker: rows[worker] / worker.threads))
        return {worker: sorted(numbers) for worker, numbers in shares.items() if numbers}

    def apply(self, function: Callable[[Table], Any], number: int) -> Delayed:
        """Return `function(table)` for one block."""
        return task(on_block, function, self.tables[number])

    def select(self, functions: Sequence[Callable[[Table], Table]], sizes: list[int]) -> "Blocks":
        """Keep some rows of each block: as many as `sizes` say, and all of positive weight."""
        kept = [number for number, size in enumerate(sizes) if size]
        facts = [self.facts[i]._replace(size=sizes[i], n_weighted=sizes[i]) for i in kept]
        return replace(self, tables=[self.apply(functions[i], i) for i in kept], facts=facts)


def on_block(function: Callable[[Table], Any], table: Table) -> Any:
    """Call a function on one thread, since Dask works on several blocks at once."""
    with thread_limit(1), current_device(table.X):
        return function(table)


def row_bytes(meta: Array) -> int:
    """Return the bytes for each row of an array, from the same array with no rows."""
    return meta.itemsize * int(np.prod([size or 1 for size in meta.shape]))


def describe(table: Table) -> tuple[Facts, Table]:
    """Return a block's facts, and its meta."""
    xp, (X, y, weights, offset), size = namespace(table.X), table, table.X.shape[0]
    n_weighted = size if weights is None else int(xp.count_nonzero(weights))
    facts = Facts(size, n_weighted, get_worker().address, free_bytes(X), _fingerprint(table))
    return facts, Table(
        to_numpy(X[:1, :])[:0].copy(),
        np.empty((y.shape[0], 0)),
        None if weights is None else np.empty(0),
        None if offset is None else np.empty((offset.shape[0], 0)),
    )


def confirm(facts: Facts, dtype: Any, table: Table) -> Table:
    """Return a block in the dtype of all, if it is still what it was."""
    if (table.X.shape[0], _fingerprint(table)) != (facts.size, facts.fingerprint):
        raise ValueError(
            "A partition gave other rows, or another order, when Dask computed it again, as one "
            "may after a shuffle or a merge. Sort it on a unique key, or write it to files and "
            "read those."
        )
    return table._replace(X=namespace(table.X).astype(table.X, dtype, copy=False))


def join(tables: Sequence[Table]) -> Table:
    """Put blocks end to end."""
    xp = namespace(tables[0].X)
    return Table._make(
        None if parts[0] is None else contiguous(xp.concat(parts, axis=axis))
        for parts, axis in zip(zip(*tables, strict=True), (0, 1, 0, 1), strict=True)
    )


def _fingerprint(table: Table) -> int:
    step = max(1, table.X.shape[0] // _FINGERPRINT_ROWS)
    samples = (to_numpy(table.X[::step, :]), to_numpy(table.y[:, ::step]))
    return zlib.crc32(b"".join(sample.tobytes() for sample in samples))
