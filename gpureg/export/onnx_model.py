"""Export to ONNX, as the TreeEnsemble operator: unlike its forerunner, it answers in float64."""

from typing import Any

import numpy as np

from gpureg.export.ensemble import Ensemble, Nodes, check_dtype
from gpureg.export.matrix import columns_as_json, require_coded
from gpureg.typing import Array

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_BRANCH_LEQ, _BRANCH_MEMBER = np.uint8(0), np.uint8(6)
_LARGEST_FILE = 2**31 - 1  # Protobuf's limit.


def to_onnx(model: Any, *, dtype: Any = np.float64, coded: bool = False) -> Any:
    """Return a tree model as an `onnx.ModelProto`.

    Its input "X" is `to_matrix(model, X)`, as `dtype`: float64 or float32. Its output "prediction"
    is float64, in the shape that `predict` gives. A boosted model that was fitted with an offset
    has a second input, "offset", of `dtype` and the output's shape.

    A model whose categories are numbers, other than their own codes, is refused unless `coded` is
    True, which says that the rows will come from `to_matrix`.
    """
    ensemble, dtype = Ensemble(model, "to_onnx"), check_dtype(dtype)
    require_coded(model, "to_onnx", coded)
    tables = _tables(ensemble)
    weights, n_targets = tables.pop("leaf_weights"), ensemble.n_targets
    columns = columns_as_json(model)
    size = n_targets * _most_bytes(tables) + weights.nbytes + len(columns)
    if size > _LARGEST_FILE:
        raise ValueError(
            f"The model would take about {size / 2**30:.1f} GiB as ONNX, whose files hold under 2 "
            "GiB. Use to_treelite, or fit fewer or smaller trees."
        )
    from onnx import TensorProto, helper, numpy_helper

    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    proto = helper.make_model_gen_version(
        helper.make_graph([], type(model).__name__, [], []),
        opset_imports=opsets,
        producer_name="gpureg",
    )
    helper.set_model_props(proto, {"gpureg": columns})
    graph, element = proto.graph, helper.np_dtype_to_tensor_dtype(dtype)
    shape = ["rows"] if n_targets == 1 else ["rows", n_targets]

    def apply(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(graph.node)}"
        graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(name: str, values: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def read(name: str, shape: list[Any]) -> str:
        graph.input.append(helper.make_tensor_value_info(name, element, shape))
        # Widening is exact, where narrowing the thresholds and leaves would not be.
        return name if dtype == np.float64 else apply("Cast", name, to=TensorProto.DOUBLE)

    X, sums = read("X", ["rows", len(ensemble.n_codes)]), []
    # A leaf holds one number, so each target takes a copy of the trees.
    for target in range(n_targets):
        sums.append(apply("TreeEnsemble", X, domain="ai.onnx.ml", n_targets=1))
        _set_attributes(graph.node[-1], tables | {"leaf_weights": weights[:, target]})
    if n_targets == 1:
        raw = apply("Squeeze", *sums, constant("axis", np.ones(1, np.int64)))
    else:
        raw = apply("Concat", *sums, axis=1)
    if ensemble.divisor > 1:
        raw = apply("Div", raw, constant("n_trees", float(ensemble.divisor)))
    if ensemble.base.any():
        raw = apply("Add", raw, constant("baseline", ensemble.base))
    if ensemble.has_offset:
        raw = apply("Add", raw, read("offset", shape))
    if ensemble.log_link:
        apply("Exp", raw)
    graph.node[-1].output[0] = "prediction"
    graph.output.append(helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, shape))
    return proto


def _tables(ensemble: Ensemble) -> dict[str, Array]:
    """Return the operator's attributes, which number the splits and the leaves apart."""
    trees, n_splits, n_leaves = [], 0, 0
    for nodes in ensemble:
        trees.append(_tree_tables(nodes, n_splits, n_leaves))
        n_splits += len(trees[-1]["nodes_modes"])
        n_leaves += len(trees[-1]["leaf_weights"])
    return {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}


def _tree_tables(nodes: Nodes, first_split: int, first_leaf: int) -> dict[str, Array]:
    is_leaf = nodes.left < 0
    splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    number = np.empty(len(is_leaf), np.int32)
    number[splits] = np.arange(first_split, first_split + len(splits))
    number[leaves] = np.arange(first_leaf, first_leaf + len(leaves))
    if len(splits):
        by_set, missing_left = nodes.by_set[splits], nodes.missing_left[splits]
        left, listed_go_right = nodes.left[splits], by_set & missing_left
        if_true, if_false = left + listed_go_right, left + ~listed_go_right
    else:
        # A lone leaf is written as a split whose branches are both that leaf.
        splits = if_true = if_false = leaves
        by_set = missing_left = np.zeros(1, bool)
    # A NaN ends each node's codes.
    width = nodes.listed.shape[1]
    members = np.column_stack([nodes.listed, np.ones(len(nodes.listed), bool)]).nonzero()[1]
    return {
        "tree_roots": np.array([first_split]),
        "nodes_modes": np.where(by_set, _BRANCH_MEMBER, _BRANCH_LEQ),
        "nodes_featureids": nodes.feature[splits],
        "nodes_splits": np.where(by_set, 0.0, nodes.threshold[splits]),
        "nodes_missing_value_tracks_true": missing_left & ~by_set,
        "nodes_truenodeids": number[if_true],
        "nodes_trueleafs": is_leaf[if_true],
        "nodes_falsenodeids": number[if_false],
        "nodes_falseleafs": is_leaf[if_false],
        "membership_values": np.where(members == width, np.nan, members),
        "leaf_targetids": np.zeros(len(leaves), bool),
        "leaf_weights": nodes.value[leaves],
    }


def _is_tensor(values: Array) -> bool:
    return values.dtype in (np.float64, np.uint8)


def _most_bytes(tables: dict[str, Array]) -> int:
    """Bound the tables' size in a file, where an integer is a tag and then 7 bits a byte."""
    size = 2**12  # Names, and the rest of the graph.
    for values in tables.values():
        if _is_tensor(values):
            size += values.nbytes
        else:
            size += len(values) * (2 + int(values.max()).bit_length() // 7)
    return size


def _set_attributes(node: Any, tables: dict[str, Array]) -> None:
    """Fill a node in place: onnx's helpers would check the type of each integer, and copy all."""
    from onnx import AttributeProto, numpy_helper

    for name, values in tables.items():
        if not _is_tensor(values):
            integers = values.astype(np.int32, copy=False).tolist()
            node.attribute.add(name=name, type=AttributeProto.INTS).ints.extend(integers)
        elif len(values):
            node.attribute.add(
                name=name, type=AttributeProto.TENSOR, t=numpy_helper.from_array(values)
            )
