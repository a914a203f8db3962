import pytest

import gpureg


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpureg"


@pytest.fixture
def reload(path):
    """Save a model and load it."""

    def through_a_file(model):
        model.save(path)
        return gpureg.load(path)

    return through_a_file
