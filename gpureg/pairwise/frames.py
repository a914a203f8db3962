"""Where the bulk of the rows lie. Arithmetic relative to that keeps its digits."""

import math

from gpureg.ops.devices import namespace
from gpureg.ops.primitives import to_float
from gpureg.typing import Array

_SAMPLED_ROWS = 64


def typical_row(X: Array) -> Array:
    """Return a sample's median in each column, which a few huge rows cannot move, in float64."""
    xp, sample = namespace(X), _sample(X)
    return xp.asarray(xp.sort(sample, axis=0)[sample.shape[0] // 2, :], copy=True)


def unit_scale(X: Array, centre: Array) -> float:
    """Return the power of two that brings a typical row to about 1 from `centre`."""
    xp = namespace(X)
    # Halves, whose difference cannot overflow.
    reaches = xp.sort(xp.max(xp.abs(_sample(X) / 2 - centre / 2), axis=1))
    exponent = math.frexp(float(reaches[reaches.shape[0] * 3 // 4]))[1]
    return 2.0 ** -max(-900, min(exponent, 900))


def _sample(X: Array) -> Array:
    return to_float(X[:: max(1, X.shape[0] // _SAMPLED_ROWS), :])
