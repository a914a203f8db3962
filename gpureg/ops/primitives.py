"""The few steps of a rule that operators cannot spell, each for arrays and for scalars.

Rules call the array form. Numba and `cupyx.jit` put the scalar form in its place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpureg.ops.devices import is_device_array, namespace
from gpureg.typing import Array


def select(condition: Array, if_true: Array, if_false: Array) -> Array:
    """Choose between two values of one type. Both are evaluated."""
    if isinstance(condition, np.ndarray) or is_device_array(condition):
        return namespace(condition).where(condition, if_true, if_false)
    return if_true if condition else if_false


def to_float(value: Array) -> Array:
    """Convert to float64."""
    xp = namespace(value)
    return xp.astype(value, xp.float64, copy=False)


def to_int(value: Array) -> Array:
    """Convert to int64, dropping any fraction."""
    xp = namespace(value)
    return xp.astype(value, xp.int64, copy=False)


def round_to_int(value: Array) -> Array:
    """Round to the nearest int64, halves to even."""
    return to_int(namespace(value).round(value))


def _scalar_select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def _scalar_to_float(value: Any) -> Any:
    return np.float64(value)


def _scalar_to_int(value: Any) -> Any:
    return np.int64(value)


def _scalar_round_to_int(value: Any) -> Any:
    return np.int64(np.rint(value))


SCALAR_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {
    select: _scalar_select,
    to_float: _scalar_to_float,
    to_int: _scalar_to_int,
    round_to_int: _scalar_round_to_int,
}


def maximum(first: Array, second: Array) -> Array:
    """Return the larger of two values of one type. The second may be a plain number."""
    return namespace(first).maximum(first, second)


def sqrt(value: Array) -> Array:
    """Return the square root."""
    return namespace(value).sqrt(value)


def exp(value: Array) -> Array:
    """Return e to the power of `value`."""
    return namespace(value).exp(value)


def tanh(value: Array) -> Array:
    """Return the hyperbolic tangent."""
    return namespace(value).tanh(value)


def _scalar_maximum(first: Any, second: Any) -> Any:
    return max(first, second)


def _scalar_sqrt(value: Any) -> Any:
    return np.sqrt(value)


def _scalar_exp(value: Any) -> Any:
    return np.exp(value)


def _scalar_tanh(value: Any) -> Any:
    return np.tanh(value)


SCALAR_FORMS |= {maximum: _scalar_maximum, sqrt: _scalar_sqrt, exp: _scalar_exp, tanh: _scalar_tanh}
