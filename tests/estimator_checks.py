"""What every estimator's run of scikit-learn's checks shares."""

import pytest

from tests.conftest import why_unavailable

BY_DESIGN = {
    "check_array_api_same_namespace": "predict runs wherever its X is, by design",
    "check_array_api_mixed_inputs": "mixing devices in one call is an error, by design",
}


def run_check(estimator, check):
    # scikit-learn takes an importable CuPy for a GPU. Its versions name the argument differently.
    if "'cupy'" in repr(check.keywords) and (reason := why_unavailable("cupy")):
        pytest.skip(reason)
    check(estimator)
