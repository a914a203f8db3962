"""What must precede CuPy's sort of a vector that has gaps."""

from gpureg.ops.devices import namespace
from gpureg.typing import Array


def with_nan_last(values: Array) -> Array:
    """Clear the sign of each NaN. CuPy sorts by bits, and would put the NaN of 0 / 0 first."""
    xp = namespace(values)
    return xp.where(xp.isnan(values), xp.nan, values)
