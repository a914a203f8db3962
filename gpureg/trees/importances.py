"""Each feature's share of the fall in squared error."""

from gpureg.ops.devices import namespace
from gpureg.ops.portable.scatter import add_at, arange
from gpureg.ops.primitives import round_to_int, to_float, to_int
from gpureg.ops.structures import Trees
from gpureg.trees.levels import count_trees
from gpureg.trees.weighting import scale_to
from gpureg.typing import Array


def gain_shares(trees: Trees, n_features: int, *, per_tree: bool) -> Array:
    """Return shares that sum to 1, or zeros. With `per_tree`, every tree has the same say."""
    xp, n_trees, n_nodes = namespace(trees.gain), count_trees(trees), trees.gain.shape[0]
    tree = xp.searchsorted(trees.offsets[1:], arange(n_nodes, trees.gain), side="right")
    gain = round_to_int(trees.gain * scale_to(61, float(xp.max(trees.gain)) * n_nodes))
    sums = add_at(tree * n_features + to_int(trees.feature), gain, n_trees * n_features)
    sums = to_float(xp.reshape(sums, (n_trees, n_features)))
    return _shares(xp.sum(_shares(sums) if per_tree else sums, axis=0))


def _shares(values: Array) -> Array:
    xp = namespace(values)
    total = xp.sum(values, axis=-1, keepdims=True)
    return values / xp.where(total > 0, total, 1.0)
