"""What the four tree estimators share: their input, their limits and their fitted trees."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.utils import Tags, check_random_state

from gpureg.estimators.base import Regressor, distributed, predicting
from gpureg.inputs import parameters
from gpureg.inputs.containers import is_dask
from gpureg.inputs.rows import Table, read_table
from gpureg.inputs.tables import check_table
from gpureg.ops import rules
from gpureg.ops.devices import Resident, contiguous, current_device, namespace
from gpureg.ops.portable.walk import find_leaves
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Limits, Trees
from gpureg.trees.features import Schema
from gpureg.trees.grower import Growth
from gpureg.trees.importances import gain_shares
from gpureg.trees.levels import count_trees
from gpureg.trees.pooling import Pool, apply_pools
from gpureg.trees.view import Tree
from gpureg.typing import Array

# Gains hold squares of these, in float64.
_LARGEST = 1e100
# Dividing noise by categories can take all of their between-group squares, as with a 0/1 target.
CATEGORY_PENALTY = 1.0


class TreeModel(Regressor):
    """The base of the tree estimators."""

    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    max_features: float | str | None
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    monotonic_cst: Any
    categorical_features: Any
    random_state: Any

    _trees: Resident[Trees]
    _pools: Resident[tuple[Pool, ...]]
    _trees_are_equals = True

    @predicting
    def apply(self, X: Any) -> Array:
        """Return (n_samples, n_trees): the number of each row's leaf in each tree."""
        if is_dask(X):
            n_trees = count_trees(self._trees.arrays)
            return distributed().by_block(self, TreeModel.apply, X, (-1, n_trees), dtype=np.int64)
        X, trees = self._read(X)
        return to_int(find_leaves(X, trees, 0, count_trees(trees)).T)

    @property
    def feature_importances_(self) -> Array:
        """(n_features,): each feature's share of the gain of all splits."""
        self._require_fitted()
        trees = self._trees.arrays
        with current_device(trees.gain):
            return gain_shares(trees, self.n_features_in_, per_tree=self._trees_are_equals)

    @property
    def trees_(self) -> list[Tree]:
        """The node arrays of every tree."""
        self._require_fitted()
        trees, pools = self._trees.arrays, self._pools.arrays
        numbers = range(count_trees(trees))
        return self._trees.derive(
            "views", None, lambda: [Tree(trees, i, self.categories_, pools) for i in numbers]
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        return tags

    def _read(self, X: Any) -> tuple[Array, Trees]:
        """Return X as the trees split it, and the trees beside it."""
        X = check_table(self, X, reset=False)
        return apply_pools(X, self._pools.beside(X)), self._trees.beside(X)

    def _read_table(
        self, X: Any, y: Any, sample_weight: Any, offset: Any = None, *, reset: bool
    ) -> Table:
        """Check the rows. `offset` has an entry for each, or is None."""
        read = distributed().spread_table if is_dask(X) else read_table
        table, y_is_flat = read(self, X, y, sample_weight, offset, reset=reset)
        xp, (X, targets, weights, _) = namespace(table.X), table
        if X.shape[0] >= 2**31:
            raise ValueError(f"X has {X.shape[0]} rows, and a tree takes fewer than 2**31.")
        if reset:
            self.n_outputs_, self._y_is_flat = targets.shape[0], y_is_flat
            self._categorical_choice = np.array(self.categorical_features, object).tolist()
        elif np.array(self.categorical_features, object).tolist() != self._categorical_choice:
            raise ValueError("warm_start cannot change categorical_features.")
        elif targets.shape[0] != self.n_outputs_:
            raise ValueError(
                f"y has {targets.shape[0]} targets, but the model has {self.n_outputs_}."
            )
        used = targets if weights is None else xp.where(weights > 0, targets, 0.0)
        largest = max(float(xp.max(used)), -float(xp.min(used)))
        if largest > _LARGEST:
            raise ValueError(f"y has values beyond ±{_LARGEST:g}. Rescale it.")
        if 0 < largest < 1 / _LARGEST:
            raise ValueError(f"y has no value beyond ±{1 / _LARGEST:g}. Rescale it.")
        if weights is not None and not 1 / _LARGEST <= float(xp.max(weights)) <= _LARGEST:
            raise ValueError(
                f"The largest sample_weight is {float(xp.max(weights)):g}. Rescale them."
            )
        return table

    def _as_targets(self, values: Array) -> Array:
        """Move the leading axis of targets to the end, or drop it if there is one target."""
        xp = namespace(values)
        if self.n_outputs_ == 1:
            return values[0, ...]
        return contiguous(xp.moveaxis(values, 0, -1))

    def _by_block(self, X: Any, method: Any, *shape: int, **per_row: Any) -> Any:
        """Call a method lazily. Its result has this shape, with -1 for rows, then any targets."""
        shape += (self.n_outputs_,) * (self.n_outputs_ > 1)
        return distributed().by_block(self, method, X, shape, **per_row)

    def _trees_to_keep(self, warm_start: Any, n_trees: int) -> int:
        if not (parameters.flag("warm_start", warm_start) and self.__sklearn_is_fitted__()):
            return 0
        grown = count_trees(self._trees.arrays)
        if n_trees < grown:
            raise ValueError(
                f"n_estimators={n_trees} is below the {grown} trees that warm_start keeps."
            )
        if n_trees == grown:
            message = "warm_start adds no tree unless n_estimators is raised."
            warnings.warn(message, stacklevel=4)
        return grown

    def _draw_seed(self) -> int:
        if parameters.is_integer(self.random_state):
            return rules.mix(parameters.integer("random_state", self.random_state, 0, 2**32 - 1))
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**32))
        if self.random_state is not None and not isinstance(
            self.random_state, np.random.RandomState
        ):
            raise ValueError(
                "random_state must be None, an integer or a NumPy random generator, got "
                f"{self.random_state!r}."
            )
        return int(check_random_state(self.random_state).randint(2**32, dtype=np.int64))

    def _schema(self) -> Schema:
        levels = [0 if known is None else len(known) for known in self.categories_]
        monotone = self._monotone()
        for j in np.flatnonzero(self.is_categorical_).tolist():
            if monotone[j]:
                name = getattr(self, "feature_names_in_", range(len(levels)))[j]
                raise ValueError(
                    f"monotonic_cst constrains {name!r}, whose categories have no order."
                )
        return Schema(levels, monotone)

    def _monotone(self) -> list[int]:
        signs, size = self.monotonic_cst, self.n_features_in_
        if signs is None:
            return [0] * size
        if hasattr(signs, "keys"):  # A dict, or a pandas Series, whose order may not be X's.
            signs = dict(signs)
            names = list(getattr(self, "feature_names_in_", range(size)))
            if unknown := [name for name in signs if name not in names]:
                raise ValueError(f"monotonic_cst names {unknown}, which are not columns of X.")
            signs = [signs.get(name, 0) for name in names]
        if np.shape(signs) != (size,) or any(sign not in (-1, 0, 1) for sign in signs):
            raise ValueError(
                f"monotonic_cst must hold -1, 0 or 1 for each of {size} features, got {signs!r}."
            )
        return [int(sign) for sign in signs]

    def _limits(self, n_rows: int, schema: Schema) -> Limits:
        return Limits(
            min_tally=_row_count("min_samples_leaf", self.min_samples_leaf, 1, n_rows),
            category_penalty=CATEGORY_PENALTY,
            constrained=any(schema.monotone),
            has_categories=any(schema.levels),
        )

    def _growth(self, n_rows: int, total_weight: float, n_features: int, limits: Limits) -> Growth:
        """Read the shared parameters, for trees that may split `n_features` of the features."""
        min_split = _row_count("min_samples_split", self.min_samples_split, 2, n_rows)
        decrease = parameters.real("min_impurity_decrease", self.min_impurity_decrease, 0)
        return Growth(
            max_depth=optional_integer("max_depth", self.max_depth, 1),
            min_rows_to_split=max(min_split, 2 * limits.min_tally),
            max_leaves=optional_integer("max_leaf_nodes", self.max_leaf_nodes, 2),
            min_gain=decrease * total_weight * self.n_outputs_,
            leaf_cost=0.0,
            n_drawn=self._features_per_node(n_features),
        )

    def _features_per_node(self, n_features: int) -> int:
        value = self.max_features
        if value is None:
            return n_features
        if isinstance(value, str):
            is_root = parameters.choice("max_features", value, ("sqrt", "log2")) == "sqrt"
            return max(1, int(math.sqrt(n_features) if is_root else math.log2(n_features)))
        if parameters.is_integer(value):
            return min(parameters.integer("max_features", value, 1), n_features)
        share = parameters.real("max_features, unless an integer,", value, 0, 1, "(]")
        return max(1, int(share * n_features))


def optional_integer(name: str, value: Any, low: int, high: float = math.inf) -> int | None:
    """Require None or an integer from `low` to `high`."""
    return None if value is None else parameters.integer(name, value, low, high)


def check_max_bins(value: Any) -> int | None:
    """Require a number of bins whose codes, and that of missing values, fit two bytes."""
    return optional_integer("max_bins", value, 2, 2**16 - 1)


def _row_count(name: str, value: Any, low: int, n_rows: int) -> int:
    """Read a number of rows, or a fraction of them."""
    if parameters.is_integer(value):
        return min(parameters.integer(name, value, low), 2**31)
    # A leaf of all the rows allows no split, so 1.0 is a slip for 1.
    ends = "()" if low == 1 else "(]"
    fraction = parameters.real(f"{name}, unless an integer,", value, 0, 1, ends)
    return max(low, math.ceil(fraction * n_rows))
