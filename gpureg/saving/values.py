"""Parameters and column names as strict JSON. What JSON lacks is an object with one key."""

import datetime as dt
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpureg.ops.devices import is_device_array, to_numpy

# A few bytes of JSON must not stand for a list that fills the memory.
_LONGEST_RANGE = 10**6
_BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}


class UnsupportedError(ValueError):
    """A value that the format has no form for. The message is the name of its type."""


def encode(value: Any) -> Any:
    """Return `value` as JSON. NumPy's scalars become Python's, and its arrays lists."""
    if value is None:
        return None
    if isinstance(value, str):
        return str.__str__(value)  # Of a string enum, the text and not the name.
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, Real) and not isinstance(value, np.timedelta64):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return _encode_time(value)
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode_state(value.get_state(legacy=False))}
    if isinstance(value, np.random.Generator):
        return {"generator": _encode_state(value.bit_generator.state)}
    if isinstance(value, range) and not value[_LONGEST_RANGE:]:
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, tuple):
        return {"tuple": list(map(encode, value))}
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray) or is_device_array(value):
        return encode(to_numpy(value).tolist())
    if isinstance(value, Collection) and not isinstance(value, range):
        return list(map(encode, value))
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return encode(np.asarray(value))
    raise UnsupportedError(type(value).__name__)


def decode(value: Any) -> Any:
    """Undo `encode`. Malformed JSON raises ValueError, TypeError, LookupError or OverflowError."""
    if isinstance(value, list):
        return list(map(decode, value))
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or next(iter(value)) not in _DECODERS:
        raise ValueError(f"an object must have one of the keys {', '.join(_DECODERS)}")
    ((tag, content),) = value.items()
    return _DECODERS[tag](content)


def _encode_time(value: dt.date | dt.time | dt.timedelta) -> Any:
    # pandas' subclasses can hold nanoseconds, or be NaT, whose count of them is NaN.
    nanoseconds = getattr(value, "nanosecond", 0) + getattr(value, "nanoseconds", 0)
    if nanoseconds != 0:
        raise UnsupportedError(f"{type(value).__name__} with nanoseconds, or NaT")
    if isinstance(value, dt.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, dt.datetime):
        return {"datetime": value.isoformat()}
    return {"date" if isinstance(value, dt.date) else "time": value.isoformat()}


def _encode_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return NumPy's own dictionary of a generator's state, with lists for its arrays."""
    if "bit_generator" in state and state["bit_generator"] not in _BIT_GENERATORS:
        raise UnsupportedError(state["bit_generator"])
    return {
        key: _encode_state(item) if isinstance(item, dict) else encode(item)
        for key, item in state.items()
    }


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    generator: Any = _BIT_GENERATORS[state["bit_generator"]](0)
    generator.state = state
    # NumPy takes any position, and would then read outside the generator's buffer.
    taken = generator.state
    if not (0 <= taken["state"].get("pos", 0) <= 624 and 0 <= taken.get("buffer_pos", 0) <= 4):
        raise ValueError("the generator's position is outside its buffer")
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    random = np.random.RandomState(_bit_generator(state))
    random.set_state(state)  # This adds the normal draw that it keeps in reserve.
    return random


def _range(bounds: list[int]) -> range:
    numbers = range(*bounds)
    if numbers[_LONGEST_RANGE:]:
        raise ValueError(f"a range may hold at most {_LONGEST_RANGE} numbers")
    return numbers


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "bytes": bytes.fromhex,
    "tuple": lambda items: tuple(map(decode, items)),
    "dict": lambda pairs: {decode(key): decode(item) for key, item in pairs},
    "range": _range,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: dt.timedelta(*parts),
    "random_state": _random_state,
    "generator": lambda state: np.random.Generator(_bit_generator(state)),
}
