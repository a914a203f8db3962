"""Queues a kernel without paying `cupyx.jit` to find its compiled form each time.

`cupyx.jit` compares argument types by printing them as C++, which for a kernel of 40 arrays takes
far longer than the launch. So only the first launch with each list of types goes through it, and
the code that it generated is kept as a `RawKernel`, which passes its arguments in the same way.
"""

import warnings
from collections.abc import Callable
from typing import Any

import cupy
from cupyx import jit

# With what `cupyx.jit` adds itself, the second compilation is a hit in CuPy's disk cache.
_HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
_OPTIONS = ("-DCUPY_JIT_MODE", "--std=c++17", "-DCUB_DISABLE_BF16_SUPPORT")

_compiled: dict[tuple[Any, ...], Any] = {}


def as_jit(function: Callable[..., Any], *, device: bool) -> Any:
    """Hand a function to `cupyx.jit`, as a kernel or as a helper on the `device`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental", FutureWarning)
        # This mode makes literals and Python arguments 64 bits wide, as they are under Numba.
        return jit.rawkernel(mode="numpy", device=device)(function)


def queue(
    kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], args: tuple[Any, ...], shared: int
) -> None:
    """Queue a kernel on the current device and stream."""
    key = (kernel, *map(_type_of, args))
    if compiled := _compiled.get(key):
        compiled(grid, block, args, shared_mem=shared)
        return
    # A copy that has seen only these types has only their code.
    first = as_jit(kernel.__wrapped__, device=False)
    first(grid, block, args, shared_mem=shared)
    source = "".join(f"#include <cupy/{header}>\n" for header in _HEADERS) + first.cached_code
    _compiled[key] = cupy.RawKernel(source, kernel.__name__, _OPTIONS)


def _type_of(value: Any) -> object:
    """Return all that the generated code depends on. Over 2 GiB, CuPy indexes with 64 bits."""
    if not hasattr(value, "ndim"):
        return type(value)
    is_contiguous, reach = value.flags.c_contiguous, value.nbytes
    if not is_contiguous:
        steps = zip(value.shape, value.strides, strict=True)
        reach = value.itemsize + sum((size - 1) * abs(stride) for size, stride in steps)
    return type(value), value.dtype, value.ndim, is_contiguous, reach > 2**31
