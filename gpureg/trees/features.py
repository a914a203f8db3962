"""The training rows, in the forms that the grower searches."""

from typing import NamedTuple

from array_api_compat import device

from gpureg.ops.devices import namespace, read_only
from gpureg.ops.portable.binning import code_features
from gpureg.ops.structures import Features, Traits
from gpureg.trees.binning import find_bins
from gpureg.trees.pooling import Pool
from gpureg.trees.weighting import Weighting
from gpureg.typing import Array


class Schema(NamedTuple):
    """What the user's table and parameters say of each feature."""

    levels: list[int]  # categories; 0 for a numeric feature
    monotone: list[int]


def prepare_features(
    X: Array,
    weighting: Weighting,
    schema: Schema,
    pools: tuple[Pool, ...],
    max_bins: int | None,
    *,
    bins_only: bool,
) -> Features:
    """Describe a pooled X, and bin it unless `max_bins` is None."""
    xp, where, X = namespace(X), device(X), read_only(X)
    categorical = [size > 0 for size in schema.levels]
    rows_per_level = [float("inf")] * X.shape[1]
    for pool in pools:
        if pool.merged:
            rows_per_level[pool.feature] = weighting.tally / pool.merged
    traits = Traits(
        xp.asarray(schema.monotone, dtype=xp.int8, device=where),
        xp.asarray(categorical, dtype=xp.bool, device=where),
        xp.asarray(rows_per_level, dtype=xp.float64, device=where),
    )
    if max_bins is None:
        return Features(X, traits, None, None)
    bins = find_bins(X, weighting, max_bins, categorical)
    return Features(X, traits, bins, code_features(X, bins, bins_only))
