"""The single regression tree."""

from typing import Any, Self

from scipy.sparse import csr_matrix

from gpureg.estimators.base import fitting, predicting
from gpureg.estimators.mean_trees import MeanTrees
from gpureg.estimators.tree_model import check_max_bins
from gpureg.inputs import parameters
from gpureg.inputs.containers import is_dask, refuse_dask
from gpureg.ops.devices import Resident, to_numpy
from gpureg.trees.bagging import Bag, tree_values
from gpureg.trees.view import Tree
from gpureg.trees.weighting import weigh
from gpureg.typing import Array


class DecisionTreeRegressor(MeanTrees):
    """A tree that takes the split with the largest variance reduction at each node.

    Parameters
    ----------
    splitter : {"best", "random"}
        Whether a feature offers its best threshold, or one drawn uniformly.
    max_depth : int or None
        The most splits on a path.
    min_samples_split, min_samples_leaf : int or float
        The rows, or fraction of the rows, that a node needs to be split, and that a leaf needs.
    min_weight_fraction_leaf : float
        The fraction of the total weight that a leaf needs.
    max_features : int, float, "sqrt", "log2" or None
        How many features each node draws. If none of them can split, a random one that can does.
    max_leaf_nodes : int or None
        Keep the tree that growing best-first to this many leaves would give.
    min_impurity_decrease : float
        The fall in the weighted mean variance that a split needs.
    ccp_alpha : float
        The cost of a leaf in minimal cost-complexity pruning.
    monotonic_cst : sequence, dict or None
        -1, 0 or 1 for each feature, or by name: the way that predictions may move as it grows.
    max_bins : int or None
        Search large nodes between this many bins a feature. None tries every distinct value.
    categorical_features : "from_dtype", None, or indices, names or a mask
        The columns to split as sets of categories.
    random_state : int, NumPy generator or None
        Seeds the draws of features and thresholds, and the order of tied features.
    n_jobs : int or None
        CPU threads; None is every core. The model does not depend on it.
    verbose : bool
        Show a progress bar of the trees grown.

    Attributes
    ----------
    tree_ : gpureg.Tree
    feature_importances_ : (n_features,) array
    n_features_in_, feature_names_in_, n_outputs_, is_categorical_, categories_
    """

    def __init__(
        self,
        *,
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bins: int | None = None,
        categorical_features: Any = "from_dtype",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. y has shape (n_samples,) or (n_samples, n_targets)."""
        random_cuts = parameters.choice("splitter", self.splitter, ("best", "random")) == "random"
        max_bins = check_max_bins(self.max_bins)
        if random_cuts and max_bins is not None:
            raise ValueError("splitter='random' draws thresholds without bins: set max_bins=None.")
        table = self._read_table(X, y, sample_weight, reset=True).weighted()
        bag = Bag(weigh(table.weights, table.X), self._draw_seed(), None)
        tree, _ = self._grow(table, bag, range(1), max_bins, random_cuts=random_cuts)
        self._trees = Resident(tree)
        return self

    @predicting
    def predict(self, X: Any) -> Array:
        """Return the mean target of each row's leaf."""
        if is_dask(X):
            return self._by_block(X, type(self).predict, -1)
        return self._as_targets(tree_values(*self._read(X), 0, 1))

    def apply(self, X: Any) -> Array:
        """Return (n_samples,): the number of each row's leaf in `tree_`."""
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """Return a SciPy (n_samples, node_count) matrix that marks the nodes each row visits."""
        refuse_dask(X, "X")
        leaves = to_numpy(self.apply(X))
        return self.tree_.paths(leaves)

    @property
    def tree_(self) -> Tree:
        """The node arrays."""
        return self.trees_[0]

    def get_depth(self) -> int:
        """Return the number of splits on the longest path."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self.tree_.n_leaves
