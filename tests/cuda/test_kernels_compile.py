"""Every kernel of the package compiles for real GPUs, and fits their registers."""

import pytest

import gpureg.ops.cuda
from tests.cuda import nvrtc
from tests.cuda.activity import record
from tests.cuda.workloads import WORKLOADS

_launched = {}


@pytest.fixture
def signatures(emulated):
    """Each signature that the workloads launch, with its largest block."""
    if not _launched:
        with record() as activity:
            for workload in WORKLOADS.values():
                workload(emulated)
        _launched.update(activity.signatures)
    return _launched


def test_the_workloads_reach_every_kernel(signatures):
    reached = {signature.kernel.__wrapped__ for signature in signatures}
    kernels = nvrtc.kernels_in(gpureg.ops.cuda)
    assert not [kernel.__name__ for kernel in kernels if kernel.__wrapped__ not in reached]


@pytest.mark.parametrize(
    ("architecture", "huge_arrays"), [("sm_80", False), ("sm_90", False), ("sm_90", True)]
)
def test_kernels_compile_without_spills(signatures, architecture, huge_arrays):
    compiled = nvrtc.compile_kernels(signatures, architecture, huge_arrays=huge_arrays)
    faults = {
        str(signature): resources
        for signature, resources in compiled.items()
        if resources.spilled_bytes or resources.max_threads < signatures[signature]
    }
    assert not faults
