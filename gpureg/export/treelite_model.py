"""Export to Treelite.

Its builder takes one call a node, so this writes its documented v4 serialization format instead.
"""

import math
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.export.ensemble import Ensemble, Nodes
from gpureg.export.matrix import columns_as_json, require_coded
from gpureg.inputs import parameters
from gpureg.typing import Array

# Values of the format's enums.
_FLOAT64, _REGRESSOR, _AT_MOST = 3, 1, 3
_ALL_TARGETS = -1


def to_treelite(model: Any, *, offset: float | None = None, coded: bool = False) -> Any:
    """Return a tree model as a float64 `treelite.Model`, which takes `to_matrix(model, X)`.

    Treelite has no input for an offset, so a boosted model that was fitted with one is refused
    unless `offset` gives one number for every row.

    A model whose categories are numbers, other than their own codes, is refused unless `coded` is
    True, which says that the rows will come from `to_matrix`.
    """
    ensemble = Ensemble(model, "to_treelite")
    require_coded(model, "to_treelite", coded)
    if offset is not None:
        if not ensemble.has_offset:
            raise ValueError("offset is for a boosted model that was fitted with one.")
        ensemble.base += parameters.real("offset", offset, -math.inf, ends="()")
    elif ensemble.has_offset:
        raise ValueError(
            "The model was fitted with an offset, and Treelite has no input for one. Use to_onnx, "
            "or pass offset=0 and add each row's offset to Treelite's pred_margin=True output."
        )
    import treelite

    # Treelite reads a file as it goes, but would hold several whole copies of a byte string.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        with path.open("wb") as file:
            file.writelines(_header(ensemble, columns_as_json(model)))
            for nodes in ensemble:
                file.writelines(_tree(nodes))
        return treelite.Model.deserialize(path)


def _header(ensemble: Ensemble, attributes: str) -> Iterator[Any]:
    n_trees, n_targets = ensemble.n_trees, ensemble.n_targets
    yield struct.pack("<3i2BQ", 4, 0, 0, _FLOAT64, _FLOAT64, n_trees)
    yield struct.pack("<iB?i", len(ensemble.n_codes), _REGRESSOR, ensemble.divisor > 1, n_targets)
    # Classes a target, the shape of a leaf, and each tree's target and class.
    yield from _arrays("<i4", [1] * n_targets, [n_targets, 1])
    yield from _arrays("<i4", [_ALL_TARGETS if n_targets > 1 else 0] * n_trees, [0] * n_trees)
    yield from _arrays("u1", bytearray(b"exponential" if ensemble.log_link else b"identity"))
    yield struct.pack("<2f", 1, 1)  # Parameters of other links.
    yield from _arrays("<f8", ensemble.base)
    yield from _arrays("u1", bytearray(attributes.encode()))
    yield struct.pack("<i", 0)  # No optional fields.


def _tree(nodes: Nodes) -> Iterator[Any]:
    size, n_targets = nodes.value.shape
    is_split, has_vectors = nodes.left >= 0, n_targets > 1
    yield struct.pack("<i?", size, len(nodes.listed) > 0)
    # 0 is a leaf, 1 a test of a number and 2 a test of a category.
    yield from _arrays("i1", is_split.view(np.int8) + nodes.by_set)
    yield from _arrays("<i4", nodes.left, nodes.right, (nodes.feature + 1) * is_split - 1)
    yield from _arrays("?", nodes.missing_left)
    yield from _arrays("<f8", nodes.value[:, 0], nodes.threshold)
    yield from _arrays("i1", (is_split & ~nodes.by_set) * np.int8(_AT_MOST))
    yield from _arrays("?", nodes.by_set & nodes.missing_left)  # The listed codes go right.
    vectors = nodes.value[~is_split] if has_vectors else nodes.value[:0]
    yield from _segments("<f8", vectors.reshape(-1), ~is_split, n_targets)
    yield from _segments("<u4", nodes.listed.nonzero()[1], nodes.by_set, nodes.listed.sum(axis=1))
    for dtype, statistic in (("<u8", nodes.count), ("<f8", nodes.weight), ("<f8", [])):
        # Rows, weights and no gains, each followed by which nodes have it.
        yield from _arrays(dtype, statistic)
        yield from _arrays("?", np.ones(len(statistic), bool))
    yield struct.pack("<2i", 0, 0)  # No optional fields.


def _segments(dtype: str, content: Array, owners: Array, sizes: Any) -> Iterator[Any]:
    """Write the lists of the nodes that own one, then where each node's list begins and ends."""
    edges = np.zeros(len(owners) + 1, np.uint64)
    if len(content):
        edges[1:][owners] = sizes
        np.cumsum(edges, out=edges)
    yield from _arrays(dtype, content)
    yield from _arrays("<u8", edges[:-1], edges[1:])


def _arrays(dtype: str, *arrays: Any) -> Iterator[Any]:
    for array in arrays:
        yield struct.pack("<Q", len(array))
        yield np.ascontiguousarray(array, dtype)
