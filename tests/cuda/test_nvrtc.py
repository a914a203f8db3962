import numpy as np
import pytest
from cupyx import jit

import tests.cuda
from gpureg.ops.cuda.compiler import kernel, launch
from tests.cuda import nvrtc
from tests.cuda import toy_kernels as toys
from tests.cuda.activity import record
from tests.cuda.transpile import ArrayType, Signature


@kernel
def hold_many_values(x):
    total = 0.0
    for i in jit.range(48, unroll=True):
        total += x[i] * x[i + 48]
    for i in jit.range(96, unroll=True):
        x[i] *= total


@kernel
def name_a_keyword(x):
    switch = x[0]
    x[1] = switch


@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
def test_recorded_launches_compile_without_spills(emulated, architecture):
    def ints(*shape, dtype=np.int64):
        return emulated.zeros(shape, dtype=dtype)

    with record() as activity:
        launch(toys.apply_rules, 1, 1, emulated.ones(1), emulated.ones(1), ints(1))
        launch(toys.scan_rows, 1, 1024, ints(1, 1024), ints(1, 1024))
        for real, whole in [(np.float32, np.int32), (np.float64, np.int64)]:
            x, n = emulated.ones(1, dtype=real), ints(1, dtype=whole)
            launch(toys.arithmetic, 1, 1, x, n, emulated.ones((1, 3)), ints(1, 3))
        args = ints(1, 1, dtype=np.uint8), ints(1, dtype=np.uint64), ints(1, 1, dtype=np.uint64)
        launch(toys.histogram, 1, 1, *args, shared_bytes=8)
    compiled = nvrtc.compile_kernels(activity.signatures, architecture)
    assert len(compiled) == 5
    for signature, threads in activity.signatures.items():
        assert compiled[signature].spilled_bytes == 0
        assert compiled[signature].max_threads >= threads


def test_spills_are_reported():
    signature = Signature(hold_many_values, (ArrayType(np.float64),))
    compiled = nvrtc.compile_kernels([signature], "sm_90", options=["--maxrregcount=24"])
    assert compiled[signature].registers <= 24
    assert compiled[signature].spilled_bytes > 0


def test_an_error_names_its_kernel():
    with pytest.raises(nvrtc.CompileError, match=r"name_a_keyword\(float64\[1d\]\)"):
        nvrtc.compile_kernels([Signature(name_a_keyword, (ArrayType(np.float64),))], "sm_90")


def test_kernels_are_found_and_helpers_are_not():
    found = nvrtc.kernels_in(tests.cuda)
    assert {toys.histogram, toys.scan_rows} <= found
    assert toys.warp_scan not in found
