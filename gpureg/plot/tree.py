"""One tree, drawn from left to right so that long rules and many leaves have room."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection

from gpureg.estimators.tree_model import optional_integer
from gpureg.export.text import _Branch, _Wording
from gpureg.inputs import parameters
from gpureg.plot.display import AS_TEXT, Display, column_names, final_model, shorten
from gpureg.typing import Array

_MOST_ENDS, _MOST_DEPTH = 256, 24
_RULE_WIDTH, _LEVELS_SHOWN, _TARGETS_SHOWN = 32, 4, 3
# In points.
_FONT, _PADDING, _COLUMN_GAP, _ROW_GAP = 9.0, 3.0, 26.0, 6.0


class Box(NamedTuple):
    """A node that is drawn."""

    node: int
    depth: int
    parent: int  # its place among the boxes, or -1
    text: str
    value: float  # of the first target, for the colour


class TreeDisplay(Display):
    """A box for each node: the rule that leads to it, its value and its rows.

    Blue boxes predict less than the root, and red ones more. `annotations_` holds the boxes.
    """

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.boxes = boxes

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        tree: int = 0,
        *,
        max_depth: int | None = 3,
        feature_names: Sequence[Any] | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the first `max_depth` splits of `trees_[tree]`, of any tree model."""
        model = final_model(estimator, "trees_", "one of gpureg's tree models")
        view = model.trees_[parameters.integer("tree", tree, 0, len(model.trees_) - 1)]
        wording = _ShortWording(model, column_names(estimator, feature_names))
        return cls(_boxes(view, wording, optional_integer("max_depth", max_depth, 0))).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on a figure of the size that the tree needs, or shrink the text to fit `ax`."""
        is_own, ax = ax is None, self._axes(ax)
        ax.set_axis_off()
        self.annotations_ = [
            ax.text(0, 0, box.text, size=_FONT, va="center", in_layout=False, **AS_TEXT)
            for box in self.boxes
        ]
        per_pixel = 72 / self.figure_.dpi
        sizes = np.array([text.get_window_extent().size for text in self.annotations_]) * per_pixel
        # Hinted text does not scale quite in proportion, to a smaller font or another resolution.
        left, middle, size = _lay_out(self.boxes, sizes * 1.08 + 2 * _PADDING)
        scale = 1.0
        if is_own:
            self.figure_.set_layout_engine("none")
            self.figure_.set_size_inches(size / 72)
            ax.set_position([0, 0, 1, 1])
        else:
            scale = min(1.0, *(ax.get_window_extent().size * per_pixel / size))
        ax.set(xlim=(0, size[0]), ylim=(size[1], 0))

        frame = {"boxstyle": f"round,pad={_PADDING / _FONT}", "edgecolor": "grey", "lw": scale / 2}
        for text, x, y, colour in zip(
            self.annotations_, left, middle, _colours(self.boxes), strict=True
        ):
            text.set(position=(x + _PADDING, y), size=_FONT * scale, color="black")
            text.set_bbox(frame | {"facecolor": colour})
        edges = []
        for child, box in enumerate(self.boxes[1:], 1):
            bend, start = left[child] - _COLUMN_GAP / 2, left[box.parent] + _PADDING
            top, end = middle[box.parent], middle[child]
            edges.append([(start, top), (bend, top), (bend, end), (left[child] + _PADDING, end)])
        ax.add_collection(LineCollection(edges, colors="grey", linewidths=scale), autolim=False)
        return self


class _ShortWording(_Wording):
    """The rules of `export_text`, with names that fit a box."""

    def __init__(self, model: Any, names: list[Any]) -> None:
        super().__init__(model, _LEVELS_SHOWN, digits=6)
        self._names = names

    def name(self, feature: int) -> str:
        return shorten(self._names[feature])

    def levels(self, levels: Array, kind: str) -> str:
        if kind == "text":
            levels = np.array([shorten(level) for level in levels], object)
        return super().levels(levels, kind)


def _boxes(tree: Any, wording: _Wording, max_depth: int | None) -> list[Box]:
    """List the nodes to draw, each before its children, from the top of the picture down."""
    boxes: list[Box] = []
    pending = [(_Branch(0, 0, "all rows", {}), -1)]
    while pending:
        branch, parent = pending.pop()
        if len(boxes) >= 2 * _MOST_ENDS or branch.depth > _MOST_DEPTH:
            raise ValueError(
                f"A picture holds {_MOST_ENDS} leaves and {_MOST_DEPTH} levels. Lower max_depth, "
                "or read the whole tree with gpureg.export.export_text."
            )
        values, rows = _values(tree, branch.node), tree.n_node_samples[branch.node]
        shown = ", ".join(map(_number, values[:_TARGETS_SHOWN]))
        shown += ", …" * (values.size > _TARGETS_SHOWN)
        summary = f"{shown}  ({rows:,} row{'s' * int(rows != 1)})"
        if tree.children_left[branch.node] >= 0:
            if branch.depth == max_depth:
                summary += "  ▸ more"
            else:
                pending += [(child, len(boxes)) for child in wording.children(tree, branch)][::-1]
        rule = " ".join(branch.rule.split()).replace(" or missing", " or\N{NO-BREAK SPACE}missing")
        lines = textwrap.wrap(rule, _RULE_WIDTH, break_long_words=False, break_on_hyphens=False)
        text = "\n".join([*lines, summary])
        boxes.append(Box(branch.node, branch.depth, parent, text, float(values[0])))
    return boxes


def _values(tree: Any, node: int) -> Array:
    """Return a node's values, with 0 where its children cancel but for rounding, as in boosting."""
    values, child = tree.value[node, :, 0], tree.children_left[node]
    if child < 0:
        return values
    return np.where(np.abs(values) < 1e-12 * np.abs(tree.value[child, :, 0]), 0.0, values)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:z.4g}"


def _lay_out(boxes: Sequence[Box], sizes: Array) -> tuple[Array, Array, Array]:
    """Return each box's left edge and middle height, and the size of the picture."""
    depths = np.array([box.depth for box in boxes])
    widths = np.zeros(depths.max() + 1)
    np.maximum.at(widths, depths, sizes[:, 0])
    columns = _ROW_GAP + np.cumulative_sum(widths + _COLUMN_GAP, include_initial=True)

    children: list[list[int]] = [[] for _ in boxes]
    for child, box in enumerate(boxes[1:], 1):
        children[box.parent].append(child)
    # Each subtree has a band of its own, so that no two boxes can overlap.
    bands, tops = sizes[:, 1] + _ROW_GAP, np.full(len(boxes), _ROW_GAP / 2)
    for place in reversed(range(len(boxes))):
        bands[place] = max(bands[place], bands[children[place]].sum())
    for place, below in enumerate(children):
        spare = bands[place] - bands[below].sum()
        tops[below] = tops[place] + spare / 2 + np.cumsum(bands[below]) - bands[below]
    size = np.array([columns[-1] - _COLUMN_GAP + _ROW_GAP, bands[0] + _ROW_GAP])
    return columns[depths], tops + bands / 2, size


def _colours(boxes: Sequence[Box]) -> Array:
    changes = np.array([box.value - boxes[0].value for box in boxes])
    # Only the pale middle of the map, on which black text is easy to read.
    return colormaps["RdBu_r"](0.5 + 0.25 * changes / (np.abs(changes).max() or 1.0))
