"""Where an array lives, and how it gets somewhere else."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, is_cupy_array

from gpureg.typing import Array, Namespace

T = TypeVar("T")
Derived = TypeVar("Derived")
Backend = Literal["cpu", "cuda", "spread", "portable"]


def backend_of(array: Array) -> Backend:
    """Name the package under `gpureg.ops` whose code suits `array`."""
    if isinstance(array, np.ndarray):
        return "cpu"
    if is_spread(array):
        return "spread"
    return "cuda" if is_cupy_array(array) else "portable"


def is_spread(value: object) -> bool:
    """Tell whether `value` stands for rows that are spread over workers."""
    return hasattr(type(value), "is_spread")


def namespace(array: Array) -> Namespace:
    """Return the array API namespace of `array`."""
    # NumPy 2 conforms by itself, and small fits would feel the cost of wrappers.
    return np if isinstance(array, (np.ndarray, np.generic)) else array_namespace(array)


def is_device_array(value: object) -> bool:
    """Tell whether `value` is an array of some namespace other than NumPy's."""
    return not isinstance(value, (np.ndarray, np.generic)) and is_array_api_obj(value)


def place_of(value: object) -> str:
    """Describe where `value` lives. Two arrays can meet in one call only if this is equal."""
    # What meets spread rows is on the host, and is sent to the workers with each step.
    if not is_device_array(value) or is_spread(value):
        return "the host (NumPy)"
    return f"{type(value).__module__.partition('.')[0]} device {device(value)}"


def to_numpy(array: Array) -> Array:
    """Return `array` as a NumPy array, copying it from its device if need be."""
    backend = backend_of(array)
    if backend == "cpu":
        return array
    return array.get() if backend == "cuda" else np.from_dlpack(array, device="cpu")


def to_place_of(array: Array, like: Array) -> Array:
    """Return `array` on the device of `like`, and in its namespace."""
    if place_of(array) == place_of(like):
        return array
    return namespace(like).asarray(to_numpy(array), device=device(like))


def current_device(like: object) -> AbstractContextManager[object]:
    """Make the device of a CuPy array current: CuPy allocates there, whatever `device=` says."""
    is_cuda = is_device_array(like) and backend_of(like) == "cuda"
    return device(like) if is_cuda else nullcontext()


def contiguous(array: Array) -> Array:
    """Return `array` in row-major order, which fused kernels rely on."""
    if backend_of(array) in ("portable", "spread") or array.flags.c_contiguous:
        return array
    return array.copy(order="C")


def read_only(array: Array) -> Array:
    """Return a view that cannot be written to. Numba compiles anew for each kind of array."""
    if not isinstance(array, np.ndarray):
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def map_arrays(function: Callable[[Array], Array], value: Any) -> Any:
    """Apply `function` to an array, or to every array in nested tuples, named or not."""
    if isinstance(value, np.ndarray) or is_device_array(value):
        return function(value)
    if isinstance(value, tuple):
        items = [map_arrays(function, item) for item in value]
        return getattr(type(value), "_make", tuple)(items)
    return value


class Resident(Generic[T]):
    """A fitted model's arrays, copied once to each device that asks for them.

    It pickles as NumPy arrays, so the pickle opens where the device's library is absent.
    """

    def __init__(self, arrays: T) -> None:
        self.arrays = arrays
        self._derived: dict[tuple[str, str], Any] = {}

    def beside(self, like: Array) -> T:
        """Return the arrays on the device of `like`."""
        return self.derive(
            "copy", like, lambda: map_arrays(lambda array: to_place_of(array, like), self.arrays)
        )

    def derive(self, name: str, like: object, build: Callable[[], Derived]) -> Derived:
        """Return something that follows from the arrays, built once a device and never pickled."""
        key = name, place_of(like)
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (map_arrays(to_numpy, self.arrays),)
