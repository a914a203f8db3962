"""Sharing the rows of some nodes evenly between threads.

The nodes' rows, laid end to end, are cut into equal parts. A node that a cut passes through is
worked on in pieces, which its op then joins.
"""

from collections.abc import Callable
from typing import Any

from gpureg.ops.cpu.compiler import inline, kernel
from gpureg.ops.threads import parallel_map, thread_count
from gpureg.typing import Array


@kernel
def count_rows(start: Array, stop: Array, which: Array) -> tuple[int, int]:
    """Return the rows in these nodes, and in the largest of them."""
    total = largest = 0
    for node in which:
        total += stop[node] - start[node]
        largest = max(largest, stop[node] - start[node])
    return total, largest


@inline
def piece(before: int, size: int, total: int, part: int, parts: int) -> tuple[int, int]:
    """Return the range within a node, after `before` rows of other nodes, that a part covers."""
    begin = min(max(total * part // parts - before, 0), size)
    end = min(max(total * (part + 1) // parts - before, 0), size)
    return begin, end


@inline
def owner_of(before: int, total: int, parts: int) -> int:
    """Return the part that takes a node whole, where nodes are not cut."""
    return before * parts // total


def run_parts(function: Callable[..., Any], parts: int, *args: Any) -> None:
    """Call `function(*args, part, parts)` for each part, side by side."""
    parallel_map(lambda part: function(*args, part, parts), range(parts))


def run_shared(function: Callable[..., Any], steps: float, *args: Any) -> None:
    """Run a function in as many parts as its `steps` of work deserve."""
    run_parts(function, thread_count(steps), *args)
