"""Rules in every style that the product's may take."""

from gpureg.ops.primitives import round_to_int, select, to_float, to_int
from gpureg.typing import Array

STEP = 0.1
MULTIPLIER = 0x2545F4914F6CDD1D


def in_steps(value: Array) -> Array:
    """Use a primitive and a constant."""
    return round_to_int(value / STEP)


def steps_and_hash(value: Array) -> tuple[Array, Array]:
    """Call another rule, wrap around, and return two values."""
    steps = in_steps(value)
    mixed = (to_int(value) * MULTIPLIER) >> 7
    return select(steps > 0, to_float(steps) * STEP, -1.0), mixed
