"""Compile kernels for real GPUs with NVRTC, which needs neither a GPU nor a driver."""

import importlib
import pkgutil
import re
from pathlib import Path
from typing import NamedTuple

import cupy
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvrtc
from cupyx.jit._compile import Generated
from cupyx.jit._interface import _JitRawKernel

from tests.cuda.transpile import transpile

ARCHITECTURES = ("sm_80", "sm_90")
# CuPy puts the first four ahead of every kernel.
_HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "float16.cuh")
_REPORT = re.compile(
    r"Function properties for _ZN\d+kernel(\d+)_.*?"
    r"(\d+) bytes spill stores, (\d+) bytes spill loads.*?Used (\d+) registers",
    re.DOTALL,
)


class CompileError(Exception):
    pass


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int

    @property
    def max_threads(self):
        """The largest block that fits 65,536 registers, which are given out in eights."""
        return min(1024, 65536 // (-(-self.registers // 8) * 8) // 128 * 128)


def compile_kernels(signatures, architecture, *, huge_arrays=False, options=()):
    """Return each signature's `Resources`. One program holds them all, as headers are slow."""
    signatures = list(signatures)
    source = "".join(f"#include <cupy/{header}>\n" for header in _HEADERS)
    for number, signature in enumerate(signatures):
        code = transpile(signature, huge_arrays=huge_arrays)
        source += f'#line 1 "{signature}"\nnamespace kernel{number}_ {{\n{code}\n}}\n'
    log = _compile(source, [f"-arch={architecture}", *options])
    found = {
        int(number): Resources(int(registers), int(stores) + int(loads))
        for number, stores, loads, registers in _REPORT.findall(log)
    }
    return {signature: found[number] for number, signature in enumerate(signatures)}


def kernels_in(package):
    """Return every `@kernel` in the modules of a package."""
    names = (
        found.name for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    )
    return {
        value
        for name in names
        for value in vars(importlib.import_module(name)).values()
        if isinstance(value, _JitRawKernel) and not value._device
    }


def _compile(source, options):
    include = Path(cupy.__file__).parent / "_core" / "include"
    cccl = (include / "cupy" / "_cccl" / name for name in ("cub", "thrust", "libcudacxx"))
    options = [
        *options,
        *Generated().options,
        *(f"-I{folder}" for folder in (include, *cccl, find_nvidia_header_directory("cudart"))),
        "-ftz=true",
        "--device-as-default-execution-space",
        "--ptxas-options=-v",
    ]
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise CompileError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)
