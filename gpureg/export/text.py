"""One tree as indented rules."""

import datetime as dt
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpureg.estimators.tree_model import optional_integer
from gpureg.export.ensemble import require_trees
from gpureg.export.matrix import describe_columns
from gpureg.inputs import parameters
from gpureg.trees.levels import count_trees
from gpureg.trees.view import Tree
from gpureg.typing import Array

_EPOCH = dt.datetime(1970, 1, 1)


class _Branch(NamedTuple):
    node: int
    depth: int
    rule: str
    categories: dict[int, Array]  # by feature: those that the splits above let through


def export_text(
    model: Any,
    tree: int = 0,
    *,
    max_depth: int | None = 10,
    max_categories: int | None = 10,
    digits: int = 6,
) -> str:
    """Return the rules of one tree of any tree model, a branch to a line.

    Parameters
    ----------
    tree : int
        The tree's position in `model.trees_`.
    max_depth, max_categories : int or None
        The most splits to show on a path, and categories in a rule. None shows all.
    digits : int
        The significant digits of numbers, which keep at least one decimal. 17 is exact.
    """
    require_trees(model, "export_text")
    trees = model._trees.arrays
    number = parameters.integer("tree", tree, 0, count_trees(trees) - 1)
    max_depth = optional_integer("max_depth", max_depth, 0)
    view = Tree(trees, number, model.categories_, model._pools.arrays)
    wording = _Wording(
        model,
        optional_integer("max_categories", max_categories, 1),
        parameters.integer("digits", digits, 1, 17),
    )
    lines, pending = [], [_Branch(0, 0, "", {})]
    while pending:
        branch = pending.pop()
        node, is_split = branch.node, view.children_left[branch.node] >= 0
        if branch.depth:
            lines.append("|   " * (branch.depth - 1) + f"|--- {branch.rule}")
        if is_split and branch.depth != max_depth:
            pending += reversed(list(wording.children(view, branch)))
            continue
        values = ", ".join(map(wording.number, view.value[node, :, 0]))
        rows = view.n_node_samples[node]
        notes = f"{rows} row{'s' * int(rows != 1)}{', more splits below' * int(is_split)}"
        lines.append("|   " * branch.depth + f"|--- value: [{values}] ({notes})")
    return "\n".join(lines) + "\n"


class _Wording:
    """Writes rules in the terms of the user's table."""

    def __init__(self, model: Any, max_categories: int | None, digits: int) -> None:
        self.columns, self.categories = describe_columns(model), model.categories_
        self.max_categories, self.digits = max_categories, digits

    def children(self, tree: Tree, parent: _Branch) -> Iterator[_Branch]:
        node, feature = parent.node, int(tree.feature[parent.node])
        name, kind = self.name(feature), self.columns[feature]["holds"]
        children = tree.children_left[node], tree.children_right[node]
        for is_left, child in zip((True, False), children, strict=True):
            categories, takes_missing = parent.categories, tree.missing_go_to_left[node] == is_left
            rule = f"{name} is missing"
            if tree.is_categorical[node]:
                levels = categories.get(feature, self.categories[feature])
                left = set(tree.left_categories(node).tolist())
                levels = levels[[(level in left) == is_left for level in levels.tolist()]]
                categories = categories | {feature: levels}
                if len(levels):
                    rule = f"{name} in {{{self.levels(levels, kind)}}}" + _or_missing(takes_missing)
            elif tree.threshold[node] < np.inf:
                limit = self.value(float(tree.threshold[node]), kind)
                rule = f"{name} {'<=' if is_left else '> '} {limit}" + _or_missing(takes_missing)
            elif is_left:
                rule = f"{name} is not missing"
            yield _Branch(int(child), parent.depth + 1, rule, categories)

    def name(self, feature: int) -> str:
        name = self.columns[feature]["name"]
        if isinstance(name, int):
            return f"feature_{name}"
        # Quoted and escaped, no name can pass for a rule or break the line.
        return name if name.isidentifier() and name.isprintable() else repr(name)

    def levels(self, levels: Array, kind: str) -> str:
        shown = levels[: self.max_categories].tolist()
        words = [repr(x) if kind in ("text", "numbers") else self.value(x, kind) for x in shown]
        hidden = len(levels) - len(shown)
        return ", ".join(words) + (f" and {hidden} more" if hidden else "")

    def value(self, value: float, kind: str) -> str:
        try:
            if kind.startswith("dates"):
                return f"{_EPOCH + dt.timedelta(seconds=value)}{' UTC' * (kind != 'dates')}"
            if kind in ("durations", "times of day"):
                return f"{'-' * (value < 0)}{dt.timedelta(seconds=abs(value))}"
        except OverflowError:  # Beyond Python's calendar.
            return f"{value!r} seconds"
        return self.number(value)

    def number(self, value: float) -> str:
        # A threshold between two large whole numbers must still tell them apart.
        is_large = abs(value) >= 10 ** (self.digits - 1)
        rounded = round(float(value), 1) if is_large else float(f"{value:.{self.digits}g}")
        return repr(rounded).removesuffix(".0")


def _or_missing(takes_missing: bool) -> str:
    return " or missing" if takes_missing else ""
