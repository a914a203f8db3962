"""The C++ that `cupyx.jit` makes of a kernel, obtained without a GPU."""

from typing import Any, NamedTuple
from unittest import mock

import cupy
import numpy as np
from cupyx.jit import _compile, _cuda_types


class ArrayType(NamedTuple):
    dtype: Any
    ndim: int = 1
    c_contiguous: bool = True


class Signature(NamedTuple):
    """A kernel, and for each argument an `ArrayType` or a scalar's dtype."""

    kernel: Any
    arguments: tuple

    def ctypes(self, *, huge_arrays=False):
        return [
            _cuda_types.CArray(*argument, index_32_bits=not huge_arrays)
            if isinstance(argument, ArrayType)
            else _cuda_types.Scalar(argument)
            for argument in self.arguments
        ]

    def __str__(self):
        names = (
            f"{np.dtype(argument.dtype)}[{argument.ndim}d]"
            if isinstance(argument, ArrayType)
            else str(np.dtype(argument))
            for argument in self.arguments
        )
        return f"{self.kernel.__name__}({', '.join(names)})"


def transpile(signature, *, huge_arrays=False):
    """Return the kernel's source. CuPy indexes arrays over 2 GiB, the huge ones, with 64 bits."""
    kernel = signature.kernel
    ctypes = signature.ctypes(huge_arrays=huge_arrays)
    # Shuffles ask the driver for these two.
    with mock.patch.multiple(cupy._core, _get_warpsize=lambda: 32, _full_mask=lambda: 0xFFFFFFFF):
        result = _compile.transpile(
            kernel._func, ["__global__"], kernel._mode, ctypes, _cuda_types.void
        )
    return result.code.replace('#include "cupy/float16.cuh"\n', "")
