"""Coding each block where it lives."""

import numpy as np

from gpureg.ops.portable import binning as local
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.shard import derive
from gpureg.ops.structures import Bins, Codes
from gpureg.typing import Array


def code_features(X: Spread, bins: Bins, with_columns: bool) -> Codes:
    assert X.source is not None
    meta = np.empty(X.meta.shape, np.uint8 if bins.high.shape[1] <= 256 else np.uint16)
    # The second layout only saves time, so it is left out where memory is short.
    if with_columns and 2 * X.shape[1] * meta.itemsize <= X.team.spare_row_bytes():
        return Codes(*X.team.load(derive(X.source, local.code_features, bins, True), meta, meta.T))
    (by_row,) = X.team.load(derive(X.source, _by_row, bins), meta)
    return Codes(by_row, by_row.T if with_columns else meta[:, :0])


def _by_row(X: Array, bins: Bins) -> tuple[Array]:
    return (local.code_features(X, bins, False).by_row,)
