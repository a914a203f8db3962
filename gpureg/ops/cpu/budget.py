"""Sizes that keep tree work in the CPU's caches."""

from collections.abc import Callable, Sequence

from gpureg.ops.portable.budget import Budget
from gpureg.ops.threads import Result, Task, parallel_map, thread_count
from gpureg.typing import Array


def budget(like: Array) -> Budget:
    # A tree of many rows fills the cache alone. Small ones share the cost of running each level.
    batch_rows = 2**19 if len(like) < 2**16 else 2**16
    return Budget(batch_rows, thread_count(), histogram_bytes=2**25, entries=2**20)


def map_tasks(
    like: Array, function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    return parallel_map(function, tasks)
