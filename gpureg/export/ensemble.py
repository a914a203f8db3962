"""A fitted tree model as every format reads it: NumPy nodes, a base and a link."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpureg.estimators.gradient_boosting import GradientBoostingRegressor
from gpureg.estimators.tree_model import TreeModel
from gpureg.ops.structures import MAX_LEVELS
from gpureg.trees.levels import count_trees
from gpureg.typing import Array


class Nodes(NamedTuple):
    """One tree, whose root is node 0. Some arrays are views of the model's own."""

    left: Array  # (N,) int32, or -1 for a leaf; the right child is the next node
    feature: Array  # (N,) int32: some column even for a leaf
    threshold: Array  # (N,) float64
    missing_left: Array  # (N,) bool
    by_set: Array  # (N,) bool: whether the node splits on categories
    # (by_set.sum(), codes) bool: the codes that do not go with missing values. A format that
    # tests for these treats any number that is no code as missing too.
    listed: Array
    value: Array  # (N, K) float64
    weight: Array  # (N,) float64
    count: Array  # (N,) int32

    @property
    def right(self) -> Array:
        return self.left + (self.left >= 0)


class Ensemble:
    """A model that predicts `base + Σ trees / divisor`, or with `log_link` the exponential."""

    def __init__(self, model: Any, caller: str) -> None:
        require_trees(model, caller)
        self._trees = model._trees.beside(np.empty(0))
        self.n_trees, self.n_targets = count_trees(self._trees), model.n_outputs_
        self.n_codes = np.array(
            [0 if codes is None else int(codes.max(initial=-1)) + 1 for codes in level_codes(model)]
        )
        self.base, self.divisor = np.zeros(self.n_targets), self.n_trees
        self.log_link = self.has_offset = False
        if isinstance(model, GradientBoostingRegressor):
            constant, unit = model._origin.beside(self.base)
            self.base = constant[:, 0] + (0.0 if unit is None else np.log(unit[:, 0]))
            self.divisor, self.log_link, self.has_offset = 1, unit is not None, model._has_offset

    def __iter__(self) -> Iterator[Nodes]:
        trees, codes = self._trees, np.arange(max(self.n_codes.max(), 1))
        for span in map(slice, trees.offsets[:-1], trees.offsets[1:]):
            left, missing_left = trees.left[span], trees.missing_left[span]
            is_leaf = left == np.arange(len(left), dtype=np.int32)
            left = (left + 1) * ~is_leaf - 1
            feature, sets = trees.feature[span], trees.level_set[span]
            by_set, listed = np.zeros_like(is_leaf), np.empty((0, len(codes)), bool)
            if len(sets):
                by_set, missing_left = sets >= 0, missing_left.copy()
                bits = trees.left_levels[sets[by_set]]
                missing_left[by_set] = sides = bits[:, MAX_LEVELS // 8] >> MAX_LEVELS % 8 == 1
                goes_left = np.unpackbits(bits, axis=1, count=len(codes), bitorder="little")
                listed = goes_left != sides[:, None]
                listed &= codes < self.n_codes[feature[by_set], None]
            yield Nodes(
                *(left, feature, trees.threshold[span], missing_left, by_set, listed),
                *(trees.value[span], trees.weight[span], trees.count[span]),
            )


def require_trees(model: Any, caller: str) -> None:
    """Refuse anything but a fitted tree model."""
    if not isinstance(model, TreeModel):
        raise TypeError(
            f"{caller} takes gpureg's DecisionTreeRegressor, RandomForestRegressor, "
            f"ExtraTreesRegressor or GradientBoostingRegressor, got {type(model).__name__} from "
            f"{type(model).__module__.partition('.')[0]}. If it wraps one of them, pass that: a "
            "search's best_estimator_, or a pipeline's last step."
        )
    check_is_fitted(model)


def level_codes(model: TreeModel) -> list[Array | None]:
    """Return the code of each entry of `categories_`, and -1 for one that counts as missing."""
    codes = [None if levels is None else np.arange(len(levels)) for levels in model.categories_]
    for pool in model._pools.beside(np.empty(0)):
        codes[pool.feature] = np.nan_to_num(pool.codes[:-1], nan=-1).astype(np.intp)
    return codes


def check_dtype(dtype: Any) -> Any:
    """Require float64 or float32, by any of their names."""
    if np.dtype(dtype) not in (np.float64, np.float32):
        raise ValueError(f"dtype must be float64 or float32, got {np.dtype(dtype)}.")
    return np.dtype(dtype)
