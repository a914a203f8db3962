import dask
import pytest

from tests.distributed.clusters import local_client


@pytest.fixture(scope="module")
def client():
    with local_client(3) as client:
        yield client


@pytest.fixture
def little_memory():
    """Room for a third of the test table and its codes, but not for a tree of all of it."""
    with dask.config.set({"gpureg.worker-memory": "400 kB"}):
        yield
