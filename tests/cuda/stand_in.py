"""The stand-in for `array_api_compat.cupy`: NumPy's results under CuPy's rules.

Importing this makes gpureg take its arrays for CuPy's, and sends their kernels to the emulator.
"""

import functools
import inspect
import math
from types import ModuleType, SimpleNamespace

import array_api_compat.cupy as real
import array_api_compat.numpy as host
import array_api_strict
import cupy
import numpy as np
from cupy._sorting.search import _where_ufunc
from cupyx.jit._interface import _JitRawKernel

from gpureg.ops import devices
from tests.cuda import emulator
from tests.cuda.activity import note_call, note_launch, note_wait
from tests.cuda.device_array import DEVICE, DeviceArray, operand, poison, unwrap, upload, wrap
from tests.cuda.loops import as_cupy_gives

# CuPy's functions beyond the standard. Read one's source for hidden waits before adding it.
EXTRAS = {"argpartition", "ascontiguousarray", "bincount", "cumsum", "flatnonzero"}
EXTRAS |= {"fmax", "fmin", "rint"}
# array-api-compat writes `clip` and `sign` with boolean masks.
WAITING = {"bincount", "clip", "flatnonzero", "isin", "nonzero", "sign"}
WAITING |= {"unique_all", "unique_counts", "unique_inverse", "unique_values"}
_NEED_NO_ARRAY = {"arange", "empty", "eye", "full", "linspace", "ones", "zeros"}
_NEED_NO_ARRAY |= {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
_NEED_TWO_ARRAYS = {"matmul", "take_along_axis", "tensordot", "vecdot"}
_TAKE_A_SEQUENCE = {"concat", "stack"}
_UFUNC_KEYWORDS = {"out", "dtype", "casting"}
_SCATTER_DTYPES = ("int32", "uint32", "uint64", "float32", "float64")
_POOL = SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)


@functools.cache
def _check_signature(function, positional, keywords):
    if isinstance(function, cupy.ufunc):
        if positional != function.nin or not _UFUNC_KEYWORDS.issuperset(keywords):
            raise TypeError(
                f"{function.name} takes {function.nin} operands, and {_UFUNC_KEYWORDS}."
            )
        return
    signature = inspect.signature(function)
    # array-api-compat hands unknown keywords to CuPy, which knows fewer than NumPy does.
    named = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    signature.replace(parameters=named).bind(*range(positional), **dict.fromkeys(keywords))


def _check_call(function, args, kwargs):
    _check_signature(function, len(args), tuple(kwargs))
    if kwargs.pop("device", None) not in (None, DEVICE):
        raise ValueError("The stand-in for CuPy has one device, and this is another.")


def _check_arrays(name, function, args):
    """Most of CuPy's functions call a method of their argument, where NumPy would convert it."""
    if isinstance(function, cupy.ufunc) or name == "where":
        for arg in args:
            operand(arg)
    if isinstance(function, cupy.ufunc) or name in _NEED_NO_ARRAY:
        return
    arrays = args[0] if name in _TAKE_A_SEQUENCE else args[: 1 + (name in _NEED_TWO_ARRAYS)]
    for array in arrays:
        if not isinstance(array, DeviceArray):
            raise TypeError(f"{name} needs a device array, got {type(array)}.")


def _on_device(name, function, on_host):
    def call(*args, **kwargs):
        _check_call(function, args, kwargs)
        _check_arrays(name, function, args)
        if name in ("arange", "linspace") and any(isinstance(arg, DeviceArray) for arg in args):
            raise TypeError(f"{name} needs host numbers. Reading one from the device is a wait.")
        note_call(name)
        if name in WAITING or (name == "repeat" and isinstance(args[1], DeviceArray)):
            note_wait(name)
        with np.errstate(all="ignore"):
            result = on_host(*unwrap(args), **{key: unwrap(kwargs[key]) for key in kwargs})
        ufunc = _where_ufunc if name == "where" else function
        if isinstance(ufunc, cupy.ufunc) and not kwargs:
            result = as_cupy_gives(ufunc, unwrap(args), result)
        if name in ("empty", "empty_like"):
            result[...] = poison(result.dtype)
        elif name == "count_nonzero":
            result = np.asarray(result)
        elif name in ("isdtype", "can_cast"):
            return bool(result)
        return args[0] if args and result is getattr(args[0], "_memory", None) else wrap(result)

    return call


def _asarray(*args, **kwargs):
    _check_call(real.asarray, args, kwargs)
    (values,) = args
    if isinstance(values, DeviceArray):
        with np.errstate(all="ignore"):
            memory = np.asarray(values._memory, **kwargs)
        return values if memory is values._memory else wrap(memory)
    if kwargs.get("copy") is False:
        raise ValueError("Unable to avoid copy while creating an array as requested")
    if isinstance(values, list | tuple) and values and isinstance(values[0], DeviceArray):
        return wrap(np.array(unwrap(values), dtype=kwargs.get("dtype")))
    memory = np.array(values, dtype=kwargs.get("dtype"))
    return upload(memory.astype(memory.dtype.newbyteorder("="), copy=False))


def _argsort(values, **options):
    """CuPy sorts a vector of floats by their bits, so a NaN with the sign bit set comes first."""
    order = host.argsort(values, **options)
    if values.ndim == 1 and values.dtype.kind == "f":
        is_first = (np.isnan(values) & np.signbit(values))[order]
        order = np.concatenate([order[is_first], order[~is_first]])
    return order


def _sort(values, *, axis=-1, **options):
    return np.take_along_axis(values, _argsort(values, axis=axis, **options), axis)


def _backwards(reduce):
    """A GPU adds floats in another order than NumPy does."""

    def reduce_backwards(values, axis=None, **options):
        return reduce(np.flip(values, axis).copy(), axis=axis, **options)

    return reduce_backwards


def _cumsum(values):
    if values.dtype.kind == "f":
        raise TypeError("CuPy's flat cumsum adds floats in an order that varies from run to run.")
    return np.cumsum(values)


def _scatter(ufunc):
    def at(target, index, values):
        if target.dtype.name not in _SCATTER_DTYPES:
            raise TypeError(f"CuPy's {ufunc.__name__}.at takes only {_SCATTER_DTYPES}.")
        note_call(f"{ufunc.__name__}.at")
        target, index, values = unwrap((target, index, values))
        ufunc.at(target, index, values)
        if ufunc is np.maximum and target.dtype == np.float64:
            # CuPy's atomicMax for doubles calls fmaxf.
            with np.errstate(over="ignore"):
                target[index] = target[index].astype(np.float32)

    return at


class _Info:
    def capabilities(self):
        return real.__array_namespace_info__().capabilities()

    def default_device(self):
        return DEVICE

    def devices(self):
        return (DEVICE,)

    def default_dtypes(self, *, device=None):
        return host.__array_namespace_info__().default_dtypes()

    def dtypes(self, *, device=None, kind=None):
        return host.__array_namespace_info__().dtypes(kind=kind)


def _namespace(name, names, real_module, host_module):
    module = ModuleType(name)
    for member in names:
        if hasattr(real_module, member):
            value = getattr(real_module, member)
            if callable(value) and not isinstance(value, type):
                value = _on_device(member, value, getattr(host_module, member))
            setattr(module, member, value)
    return module


_STANDARD = set(array_api_strict.__all__) - {"fft", "from_dlpack"}
xp = _namespace("emulated_cupy", _STANDARD | EXTRAS, real, host)
xp.linalg = _namespace("emulated_cupy.linalg", ["vector_norm"], real.linalg, host.linalg)
xp.asarray = _asarray
_UNLIKE_NUMPY = {"argsort": _argsort, "sort": _sort, "cumsum": _cumsum}
_UNLIKE_NUMPY |= {name: _backwards(getattr(host, name)) for name in ("sum", "mean", "std", "var")}
for _name, _on_host in _UNLIKE_NUMPY.items():
    setattr(xp, _name, _on_device(_name, getattr(real, _name), _on_host))
_take = xp.take
# CuPy's function only calls the method, so it serves any object that has one.
xp.take = lambda a, indices, axis=None: (
    _take(a, indices, axis=axis)
    if isinstance(a, DeviceArray | np.ndarray)
    else a.take(indices, axis, None)
)
xp.add.at, xp.maximum.at = _scatter(np.add), _scatter(np.maximum)
xp.get_default_memory_pool = lambda: _POOL
xp.__array_namespace_info__ = _Info


# `launcher` makes a copy of a kernel for each list of types. The first stands for them all.
_kernels, _signatures = {}, {}


def _launch(kernel, grid, block, args, shared_mem=0, stream=None):
    if not any(isinstance(arg, DeviceArray) for arg in args):
        return _launch_on_gpu(kernel, grid, block, args, shared_mem, stream)
    if kernel._device:
        raise TypeError(f"{kernel.__name__} is a device function, not a kernel.")
    signature = emulator.signature_of(_kernels.setdefault(kernel._func, kernel), map(operand, args))
    code = f"// Emulated kernel {len(_signatures)}"
    _signatures[code], kernel._cached_codes[code] = signature, SimpleNamespace(code=code)
    return _run(signature, grid, block, args, shared_mem)


def _raw_kernel(code, name, options):
    if signature := _signatures.get(code.rpartition("\n")[2]):
        return functools.partial(_run, signature)
    return _raw_kernel_on_gpu(code, name, options)


def _run(signature, grid, block, args, shared_mem):
    args = [operand(arg) for arg in args]
    if emulator.signature_of(signature.kernel, args) != signature:
        raise TypeError(f"{signature} would misread arguments of other types.")
    note_launch(signature, math.prod(block))
    return emulator.run(signature, grid, block, args, shared_mem)


_launch_on_gpu, _JitRawKernel.__call__ = _JitRawKernel.__call__, _launch
_raw_kernel_on_gpu, cupy.RawKernel = cupy.RawKernel, _raw_kernel
_is_cupy_array = devices.is_cupy_array
devices.is_cupy_array = lambda array: isinstance(array, DeviceArray) or _is_cupy_array(array)
