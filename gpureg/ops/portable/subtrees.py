"""Finishing trees in one go, on a device that gains by leaving the order of levels."""

from gpureg.ops.dispatch import dispatched
from gpureg.ops.structures import Features, Levels, Nodes, Problem, Stops
from gpureg.typing import Array


@dispatched
def finish_subtrees(
    rows: Array, nodes: Nodes, features: Features, pool: Array, problem: Problem, stops: Stops
) -> Levels | None:
    """Return the levels that the grower would make from these measured nodes on, or decline.

    The grower is the specification, so this version always declines. One that accepts reorders
    `rows` in place.
    """
    return None
