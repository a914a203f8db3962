"""What the 32 lanes of a warp do together. Every lane must make each call."""

from typing import Any

import numpy as np
from cupyx import jit

from gpureg.ops.cuda.compiler import grid_index, inline, launch_threads

LANES = 32
ALL_LANES = 0xFFFFFFFF


def launch_warps(kernel: Any, count: int, *args: Any) -> None:
    """Queue a kernel on at least `count` warps."""
    launch_threads(kernel, count * LANES, *args)


@inline
def lane_index() -> Any:
    return np.int64(jit.threadIdx.x) & 31


@inline
def warp_index() -> Any:
    """Number this warp along the grid's x."""
    return grid_index() >> 5


@inline
def from_lane(value: Any, source: Any) -> Any:
    return jit.shfl_sync(ALL_LANES, value, np.int32(source))


@inline
def from_partner(value: Any, bit: Any) -> Any:
    """Return the value of the lane whose number differs in this bit."""
    return jit.shfl_xor_sync(ALL_LANES, value, np.int32(bit))


@inline
def warp_sum(value: Any, count: Any) -> Any:
    """Give the first `count` lanes their sum. The other lanes must hold zero."""
    bit = 1
    while bit < min(count, LANES):
        value += from_partner(value, bit)
        bit *= 2
    return value


@inline
def warp_scan(value: Any) -> Any:
    """Return the sum over this lane and those before it."""
    for step in jit.range(5, unroll=True):
        below = jit.shfl_up_sync(ALL_LANES, value, np.uint32(1 << step))
        if lane_index() >= 1 << step:
            value += below
    return value
