"""Checks of estimator parameters. Each returns the value as a plain Python object."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def is_integer(value: object) -> bool:
    """Tell whether `value` is a Python or NumPy integer, and not a bool."""
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Require an integer from `low` to `high`, both included."""
    if not (is_integer(value) and low <= value <= high):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {bounds}, got {value!r}.")
    return int(value)


def real(name: str, value: Any, low: float, high: float = math.inf, ends: str = "[)") -> float:
    """Require a number between `low` and `high`; `ends` says which of the two are allowed."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below):
        interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        raise ValueError(f"{name} must be a number in {interval}, got {value!r}.")
    return number


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Require one of some strings."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def job_count(value: Any) -> int | None:
    """Require a valid `n_jobs`."""
    if value is not None and not (is_integer(value) and value != 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {value!r}.")
    return None if value is None else int(value)
