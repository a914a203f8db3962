"""Sizes that keep tree work in the CPU's caches."""

from collections.abc import Callable, Sequence

from gpureg.ops.portable.budget import Budget
from gpureg.ops.threads import Result, Task, parallel_map, thread_count
from gpureg.typing import Array


def budget(like: Array) -> Budget:
    # Trees of few rows share the cost of a call. Others stay in the cache better alone.
    batch_rows = 2**16 if len(like) < 2**12 else 1
    return Budget(batch_rows, thread_count(), histogram_bytes=2**25, entries=2**20)


def map_tasks(
    like: Array, function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    return parallel_map(function, tasks)
