"""Later launches give CuPy what `cupyx.jit` gave it. This is real CuPy, short of compiling."""

import cupy
import numpy as np
import pytest
from cupy._core import _scalar
from cupyx.jit import _cuda_typerules

from gpureg.ops.cuda import launcher
from gpureg.ops.cuda.compiler import grid_index, kernel
from tests.cuda.loops import unbacked


@kernel
def scale(values, factor):
    if grid_index() < len(values):
        values[grid_index(), 0] *= factor


@pytest.fixture
def compilations(monkeypatch):
    """What `cupyx.jit` has CuPy compile, as (source, options, kernel name)."""
    seen = []

    def compile_module(source, options, **_):
        class Module(cupy.cuda.function.Module):
            def get_function(self, name):
                seen.append((source, options, name))
                return lambda *_: None

        return Module()

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", compile_module)
    monkeypatch.setattr(cupy.cuda, "get_device_id", lambda: 0)
    monkeypatch.setattr(launcher, "_compiled", {})
    return seen


def test_the_kept_kernel_is_the_one_that_was_compiled(compilations):
    launcher.queue(scale, (1,), (32,), (unbacked(3, 2), 2.0), 0)
    (kept,) = launcher._compiled.values()
    options = cupy._core.core.assemble_cupy_compiler_options(kept.options)
    assert compilations == [(kept.code, options, kept.name)]


def test_each_list_of_types_is_compiled_once(compilations, monkeypatch):
    relaunches = []
    monkeypatch.setattr(cupy, "RawKernel", lambda *_: lambda *_, **__: relaunches.append(1))
    huge = unbacked(2**27 + 1, 2)
    arrays = [unbacked(3, 2), unbacked(3, 2, dtype=np.float32), unbacked(3, 2).T, huge, huge[::8]]
    calls = [(array, 2.0) for array in arrays] + [(arrays[0], 2), (arrays[0], np.float32(2))]
    for args in [*calls, *calls, (unbacked(2**27, 2), 0.5)]:
        launcher.queue(scale, (1,), (32,), args, 0)
    assert len(set(compilations)) == len(compilations) == len(calls)
    assert len(relaunches) == len(calls) + 1


@pytest.mark.parametrize("value", [True, -3, 0.5, np.int32(3), np.float32(0.5), np.uint64(3)])
def test_a_raw_kernel_types_scalars_as_the_generated_code_does(value):
    generated = _cuda_typerules.get_ctype_from_scalar("numpy", value)
    assert _scalar.CScalar(value).dtype == generated.dtype
