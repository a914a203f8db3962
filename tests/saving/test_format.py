"""Files of version 1 open in every release. Never rewrite those in `version_1`."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpureg
from tests.saving.examples import NAMES, answers, fitted, queries
from tests.saving.files import pack, unpack

VERSION_1 = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("name", NAMES)
def test_a_version_1_file_gives_the_answers_that_it_gave(name):
    found = answers(gpureg.load(VERSION_1 / f"{name}.gpureg"), queries(name))
    for key, expected in json.loads((VERSION_1 / f"{name}.json").read_text()).items():
        # exp, powers and vector sums round differently from one CPU to another.
        is_exact = "tree" in name or name == "random_forest"
        np.testing.assert_allclose(found[key], expected, rtol=0 if is_exact else 1e-11)


def test_missing_parameters_take_their_defaults(path):
    document = unpack(VERSION_1 / "knn.gpureg") | {"parameters": {"n_neighbors": 2}}
    loaded = gpureg.load(pack(path, document))
    assert loaded.get_params() == gpureg.KNeighborsRegressor(2).get_params()
    assert loaded.kneighbors(queries("knn"))[1].shape == (24, 2)


def test_unknown_fields_are_ignored(path):
    document = unpack(VERSION_1 / "svr.gpureg") | {"note": np.zeros(3)}
    assert gpureg.load(pack(path, document)).C == 10


def test_a_tree_written_by_hand_with_its_nodes_in_depth_first_order(path):
    left = np.array([1, 3, 9, 5, 4, 7, 6, 7, 8, 9, 10], np.int32)
    cuts = {0: 4.5, 1: 3.5, 3: 2.5, 5: 1.5, 2: 5.5}
    leaves = [7, 8, 6, 4, 9, 10]  # of x = 1 to 6
    value = np.zeros((11, 1))
    value[leaves, 0] = [10, 20, 30, 40, 50, 60]
    document = {
        "format": "gpureg",
        "format_version": 1,
        "model": "extra_trees",
        "parameters": {},
        "columns": {"count": 1},
        "targets": {"count": 1, "is_vector": True},
        "encodings": [{"kind": "number"}],
        "nodes": {
            "starts": np.array([0, 11]),
            "left_child": left,
            "column": np.zeros(11, np.int32),
            "threshold": np.array([cuts.get(node, np.inf) for node in range(11)]),
            "missing_goes_left": np.ones(11, bool),
            "value": value,
            **dict.fromkeys(["gain", "impurity", "weight"], np.ones(11)),
            "rows": np.ones(11, np.int32),
        },
        "lowest": np.array([0.0]),
        "highest": np.array([60.0]),
        "seed": 0,
        "draws": np.array([0]),
        "row_counts": [6],
        "fits": [{"targets": -value[leaves].T, "leaves": np.array([leaves], np.uint8)}],
    }
    model, X = gpureg.load(pack(path, document)), np.arange(1.0, 7)[:, None]
    assert model.predict(X).tolist() == [10, 20, 30, 40, 50, 60]
    assert model.predict_quantiles(X, 0.5).tolist() == [-10, -20, -30, -40, -50, -60]
    (tree,) = model.trees_
    assert tree.max_depth == 4
    assert (tree.paths(model.apply(X)[:, 0]).sum(axis=1).T - 1).tolist() == [[4, 4, 3, 2, 2, 2]]


def keys_of(value):
    """Yield the names of a document's fields, but not of the constructors' parameters."""
    if isinstance(value, dict):
        yield from value
        value = [item for key, item in value.items() if key != "parameters"]
    for item in value if isinstance(value, list) else ():
        yield from keys_of(item)


@pytest.mark.parametrize("name", NAMES)
def test_the_manual_defines_every_field(name, path):
    manual = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
    fitted(name).save(path)
    keys = set(keys_of(unpack(path)))
    assert [key for key in keys if f"`{key}`" not in manual] == []
