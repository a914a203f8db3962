"""Run the C++ that `cupyx.jit` generates on the host, with a GPU's types and limits."""

import contextlib
import ctypes
import functools
import hashlib
import math
import os
import platform
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from cupyx.jit import _builtin_funcs, _compile, _cuda_types

from tests.cuda.transpile import ArrayType, Signature, transpile

POISON = 0x7FFAA5A57FFAA5A5  # NaN as float32 or float64, and huge as an integer.
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_SHARED_BYTES = 48 * 1024

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[1] / ".emulator_cache"
_FLAGS = (
    *("-std=gnu++17", "-shared", "-fPIC", "-O1", "-fwrapv", "-fno-strict-aliasing"),
    # Fuse multiply-adds, as a GPU does.
    *("-march=native", "-ffp-contract=fast", "-fexpensive-optimizations"),
    # The fortified longjmp refuses to change stacks.
    "-U_FORTIFY_SOURCE",
    *("-Werror=conversion", "-Werror=bool-operation", "-Werror=return-type"),
)


class BuildError(Exception):
    """The host compiler refused a kernel."""


class LaunchError(Exception):
    """CUDA would refuse this launch."""


class KernelError(Exception):
    """A kernel did something whose result on a GPU is undefined."""


class _Program(NamedTuple):
    thread_body: Any
    static_bytes: int
    waits: bool


_order = "mixed"
_launches = 0


@contextlib.contextmanager
def thread_order(order):
    """Run threads and blocks "forward", "backward", or "mixed": each way by turns."""
    global _order, _launches
    assert order in ("forward", "backward", "mixed")
    before, _order, _launches = _order, order, 0
    try:
        yield
    finally:
        _order = before


def signature_of(kernel, args):
    """Type NumPy arrays and scalars as CuPy would type their twins."""
    types = (
        ArrayType(arg.dtype, arg.ndim, arg.flags.c_contiguous)
        if isinstance(arg, np.ndarray)
        else np.dtype(type(arg))
        for arg in args
    )
    return Signature(kernel, tuple(types))


def run(signature, grid, block, args, shared_bytes):
    """Run a kernel in place on NumPy arrays."""
    global _launches
    grid, block = _checked("grid", grid, MAX_GRID), _checked("block", block, MAX_BLOCK)
    if math.prod(block) > MAX_THREADS:
        raise LaunchError(f"A block of {block} has over {MAX_THREADS} threads.")
    program = _program(signature)
    if program.static_bytes + shared_bytes > MAX_SHARED_BYTES:
        raise LaunchError(f"{program.static_bytes + shared_bytes} shared bytes are over 48 KiB.")
    mixed = _order == "mixed"
    backward = _launches % 2 if mixed else _order == "backward"
    _launches += 1
    words = [*grid, *block, program.static_bytes, shared_bytes]
    words += [program.waits, backward, mixed, POISON]
    for arg, kind in zip(args, signature.arguments, strict=True):
        if isinstance(kind, ArrayType):
            words += [arg.ctypes.data, *arg.shape, *arg.strides]
        else:
            words.append(int.from_bytes(kind.type(arg).tobytes(), "little", signed=True))
    error = _scheduler()(program.thread_body, struct.pack(f"{len(words)}q", *words))
    if error:
        raise KernelError(f"{signature}: {error.decode()}")


def _checked(name, extents, limits):
    extents = (*extents, 1, 1)[:3]
    if not all(0 < extent <= limit for extent, limit in zip(extents, limits, strict=True)):
        raise LaunchError(f"A {name} of {extents} is outside 1 to {limits}.")
    return extents


@functools.cache
def _program(signature):
    code, static_bytes = _host_source(signature)
    loads, at = [], 0
    for kind, ctype in zip(signature.arguments, signature.ctypes(), strict=True):
        if isinstance(kind, ArrayType):
            loads.append(f"{{(char*)w[{at}], w + {at + 1}, w + {at + 1 + kind.ndim}}}")
            at += 2 * kind.ndim
        else:
            loads.append(f"bits_as<{ctype}>(w[{at}])")
        at += 1
    call = f"{signature.kernel.__name__}({', '.join(loads)})"
    source = f'#include "device.h"\n{code}\nextern "C" void body(const Word* w) {{ {call}; }}\n'
    _scheduler()
    waits = re.search("__syncthreads|__syncwarp|__shfl", code) is not None
    return _Program(ctypes.PyDLL(_build(source)).body, static_bytes, waits)


def _host_source(signature):
    """Transpile with checked shared memory, and count its static bytes."""
    static_bytes = 0
    emit_assignment = _compile._emit_assign_stmt
    lane_id = "#define LaneId lane"

    def declare_shared(memory, name, _):
        nonlocal static_bytes
        if memory._size is None:
            return f"auto {name} = dynamic_shared<{memory.child_type}>()"
        at = static_bytes
        static_bytes += -(-memory._size * memory.child_type.dtype.itemsize // 8) * 8
        return f"auto {name} = static_shared<{memory.child_type}>({at}, {memory._size})"

    def assign(target, value, env):
        # cupyx.jit narrows with a cast, which would hide it from -Wconversion.
        lines = emit_assignment(target, value, env)
        variable = target.code.isidentifier() and isinstance(target.ctype, _cuda_types.Scalar)
        if variable and target.ctype.dtype.itemsize < value.ctype.dtype.itemsize:
            return [f"{target.code} = {value.code};"]
        return lines

    with (
        mock.patch.object(_cuda_types.SharedMem, "declvar", declare_shared),
        mock.patch.object(_cuda_types.Ptr, "__str__", lambda ptr: f"Shared<{ptr.child_type}>"),
        mock.patch.object(_compile, "_emit_assign_stmt", assign),
        mock.patch.object(_builtin_funcs.LaneID, "_get_preamble", return_value=lane_id),
    ):
        return transpile(signature), static_bytes


@functools.cache
def _scheduler():
    # PyDLL keeps the GIL, which guards the scheduler's globals.
    library = ctypes.PyDLL(_build((_HERE / "scheduler.cpp").read_text()), ctypes.RTLD_GLOBAL)
    library.run_grid.restype = ctypes.c_char_p
    return library.run_grid


def _build(source):
    headers = [path.read_text() for path in sorted(_HERE.glob("*.h"))]
    # -march=native ties a library to the machine that built it.
    key = repr((source, headers, _FLAGS, platform.node()))
    library = _CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        _CACHE.mkdir(exist_ok=True)
        # Another process sees the whole file or none of it.
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            built = Path(folder) / "built.so"
            command = ["g++", *_FLAGS, f"-I{_HERE}", "-xc++", "-", "-o", built]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                lines = (f"{n:4} {line}" for n, line in enumerate(source.splitlines(), 1))
                raise BuildError(result.stderr + "\n".join(lines))
            os.replace(built, library)
    return str(library)
