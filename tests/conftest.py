"""The backends that tests run on, and `--backend`, which picks one."""

import functools
import os
import shutil
import signal
from importlib.util import find_spec
from types import ModuleType

# SciPy reads this on import, and scikit-learn's array API checks skip without it.
os.environ["SCIPY_ARRAY_API"] = "1"

import array_api_strict
import numpy as np
import pytest

BACKENDS = ("numpy", "strict", "emulated", "cupy")
CUDA_RUNS = {"emulated-forward": "emulated", "emulated-backward": "emulated", "cupy": "cupy"}


def pytest_addoption(parser):
    parser.addoption("--backend", choices=BACKENDS, help="leave out the other backends' tests")


def pytest_configure(config):
    # A run in the background starts with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    chosen = config.getoption("backend")
    if chosen and (reason := why_unavailable(chosen)):
        raise pytest.UsageError(f"--backend={chosen} cannot run: {reason}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # One worker builds the CUDA kernels while another compiles the CPU's.
    for item in items:
        if backend_of_test(item) == "emulated" or item.path.parent.name == "cuda":
            item.add_marker(pytest.mark.xdist_group("cuda"))
    chosen = config.getoption("backend")
    others = [item for item in items if chosen and backend_of_test(item) not in (None, chosen)]
    if others:
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


def backend_of_test(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if "emulated" in getattr(item, "fixturenames", ()):
        return "emulated"
    return params.get("backend") or CUDA_RUNS.get(params.get("cuda"))


@functools.cache
def why_unavailable(backend):
    if backend in ("emulated", "cupy") and not find_spec("cupy"):
        return "CuPy is not installed"
    if backend == "emulated" and not shutil.which("g++"):
        return "the emulator needs g++"
    if backend == "cupy":
        import cupy

        return None if cupy.is_available() else "CuPy finds no GPU"
    return None


@functools.cache
def strict_namespace():
    """Make arrays on a second device, so that code which forgets `device=` fails."""
    module = ModuleType(array_api_strict.__name__)
    vars(module).update(vars(array_api_strict))
    device = array_api_strict.Device("device1")
    for name in ("arange", "asarray", "empty", "eye", "full", "linspace", "ones", "zeros"):
        setattr(module, name, functools.partial(getattr(module, name), device=device))
    return module


def use_backend(backend, order="mixed"):
    if reason := why_unavailable(backend):
        pytest.skip(reason)
    if backend == "emulated":
        from tests.cuda import emulator, stand_in

        with emulator.thread_order(order):
            yield stand_in.xp
    elif backend == "cupy":
        import array_api_compat.cupy

        yield array_api_compat.cupy
    else:
        yield np if backend == "numpy" else strict_namespace()


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The name of the backend behind `xp`."""
    return request.param


@pytest.fixture
def xp(backend):
    """Each backend's array namespace."""
    yield from use_backend(backend)


@pytest.fixture(params=CUDA_RUNS)
def cuda(request):
    """The namespaces that run CUDA kernels: the stand-in, in both thread orders, and CuPy."""
    yield from use_backend(CUDA_RUNS[request.param], request.param.partition("-")[2])


@pytest.fixture
def emulated():
    """The stand-in for CuPy alone, for tests of launches, waits and copies."""
    yield from use_backend("emulated")
