"""How Python functions become CUDA kernels, and how they are launched."""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from gpureg.ops.cuda import launcher, records
from gpureg.ops.devices import is_device_array
from gpureg.ops.primitives import SCALAR_FORMS

Extent = int | tuple[int, ...]

THREADS = 128


def kernel(function: Callable[..., Any]) -> Any:
    """Make a kernel for `launch`. It may call rules, primitives, NumPy's ufuncs and `abs`."""
    return _jit(function, device=False)


@functools.cache
def inline(function: Callable[..., Any]) -> Any:
    """Make a helper that kernels call. One that takes named tuples must precede its callers."""
    return _jit(function, device=True)


def launch(kernel: Any, blocks: Extent, threads: Extent, *args: Any, shared_bytes: int = 0) -> None:
    """Queue a kernel on its arrays' device and the current stream, unless the grid is empty.

    `shared_bytes` is the size of the memory behind `jit.shared_memory(dtype, None)`.
    """
    grid, block = _as_dimensions(blocks), _as_dimensions(threads)
    if math.prod(grid) == 0:
        return
    if kernel in records.FIELDS:
        args = tuple([read(args[i]) if read else args[i] for i, read in _readers(kernel)])
    with next(filter(is_device_array, args)).device:
        launcher.queue(kernel, grid, block, args, shared_bytes)


def launch_threads(kernel: Any, count: int, *args: Any) -> None:
    """Queue a kernel on at least `count` threads, in whole warps."""
    threads = min(THREADS, 32 * blocks_for(count, 32))
    launch(kernel, blocks_for(count, THREADS), threads, *args)


def blocks_for(items: int, per_block: int) -> int:
    """Count the blocks that cover `items`."""
    return -(-items // per_block)


@functools.cache
def _readers(kernel: Any) -> list[tuple[int, Any]]:
    """Return each flat parameter's argument and, for a field of one, what reads that."""
    fields = records.FIELDS[kernel]
    return [(i, path and operator.attrgetter(".".join(path))) for i, path in fields]


def _as_dimensions(extent: Extent) -> tuple[int, ...]:
    return tuple(map(int, extent)) if isinstance(extent, tuple) else (int(extent),)


def _jit(function: Any, *, device: bool) -> Any:
    if records.takes_records(function):
        code, fields = records.flatten(function)
    else:
        # cupyx.jit reads the source, and warns of any decorator but its own, so start at the `def`.
        lines, first_line = inspect.getsourcelines(function)
        skipped = next(n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
        code, fields = function.__code__.replace(co_firstlineno=first_line + skipped), []
    twin = FunctionType(code, _DeviceGlobals(function.__globals__), closure=function.__closure__)
    twin.__module__ = function.__module__
    compiled = launcher.as_jit(twin, device=device)
    if fields:
        records.FIELDS[compiled] = fields
    return compiled


def _device_form(value: Any) -> Any:
    """Return what `cupyx.jit` accepts in place of a value that a function names."""
    if inspect.isfunction(value):
        return inline(SCALAR_FORMS.get(value, value))
    if inspect.ismodule(value):
        return _DeviceModule(value)
    if isinstance(value, np.ufunc):
        return getattr(cupy, value.__name__)
    return value


class _DeviceGlobals(dict[str, Any]):
    """A module's globals in device form, looked up late so that the order of `def`s is free."""

    def __init__(self, host: dict[str, Any]) -> None:
        super().__init__(abs=cupy.absolute)
        self._host = host

    def __missing__(self, name: str) -> Any:
        return _device_form(self._host[name])


class _DeviceModule:
    def __init__(self, host: ModuleType) -> None:
        self._host = host

    def __getattr__(self, name: str) -> Any:
        return _device_form(getattr(self._host, name))


@inline
def grid_index() -> Any:
    """Number this thread along the grid's x. `jit.grid(1)` would wrap at 32 bits."""
    return np.int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x


@inline
def grid_stride() -> Any:
    """Count the threads along the grid's x."""
    return np.int64(jit.gridDim.x) * jit.blockDim.x
