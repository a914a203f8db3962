"""How much tree work a device takes at once. No result depends on these sizes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpureg.ops.dispatch import dispatched
from gpureg.ops.threads import Result, Task
from gpureg.typing import Array


class Budget(NamedTuple):
    batch_rows: int  # rows, over all its trees, in one batch of a forest
    min_batches: int  # batches needed to keep the device busy
    histogram_bytes: int  # histograms held for one level
    entries: int  # length of the temporary arrays in array code


@dispatched
def budget(like: Array) -> Budget:
    """Return the sizes that suit the device of `like`."""
    return Budget(batch_rows=2**24, min_batches=1, histogram_bytes=2**29, entries=2**24)


@dispatched
def free_bytes(like: Array) -> float:
    """Return what the device of `like` has free, if it has a memory of its own."""
    return float("inf")


@dispatched
def avoids_waits(like: Array) -> bool:
    """Tell whether some idle work costs this device less than making the host wait for a count."""
    return False


@dispatched
def map_tasks(
    like: Array, function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    """Return `[function(task) for task in tasks]`, side by side if the device gains by that."""
    return [function(task) for task in tasks]
