"""Holds NumPy's elementwise results to CuPy's own table of loops, which needs no GPU."""

import functools

import cupy
import numpy as np
from cupy._core._scalar import CScalar

# CUDA does not round these correctly, so their last bit may not be NumPy's.
_INEXACT = {cupy.exp, cupy.expm1, cupy.log, cupy.log1p, cupy.log2, cupy.power, cupy.tanh}


def unbacked(*shape, dtype=np.float64):
    """Make a CuPy array with no memory behind it."""
    memory = cupy.cuda.UnownedMemory(4096, 2**40, None, device_id=0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def as_cupy_gives(ufunc, operands, result):
    """Return NumPy's `result`, unless CuPy would refuse the operands or give another dtype."""
    types = tuple(x.dtype if isinstance(x, np.ndarray | np.generic) else type(x) for x in operands)
    loop = _loop(ufunc, types, tuple(isinstance(kind, type) for kind in types))
    if loop.out_types[0] != result.dtype:
        raise TypeError(f"{ufunc.name} of {types} gives {loop.out_types[0]}, unlike NumPy's.")
    for value, dtype in zip(operands, loop.in_types, strict=True):
        if type(value) is int:
            CScalar(value).apply_dtype(dtype)  # It overflows where NumPy's `where` would wrap.
    if ufunc in _INEXACT and result.dtype.kind == "f":
        bits = np.asarray(result).view(f"i{result.itemsize}")
        return np.asarray(bits & ~1).view(result.dtype)
    return result


@functools.cache
def _loop(ufunc, types, is_python):
    operands = [
        CScalar(kind()) if is_scalar else unbacked(1, dtype=kind)
        for kind, is_scalar in zip(types, is_python, strict=True)
    ]
    return ufunc._ops.guess_routine(ufunc.name, {}, operands, None, None)
