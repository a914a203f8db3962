"""The placing of work on a Dask cluster. The estimators call this when X is a Dask collection."""

from gpureg.distributed.cluster import session
from gpureg.distributed.forests import fits_one_worker, grow_by_levels, grow_by_trees
from gpureg.distributed.gathering import fit_on_one_worker, on_one_worker
from gpureg.distributed.neighbors import SpreadSearch
from gpureg.distributed.predicting import by_block, pair_by_block, score
from gpureg.distributed.tables import spread_table

__all__ = [
    "SpreadSearch",
    "by_block",
    "fit_on_one_worker",
    "fits_one_worker",
    "grow_by_levels",
    "grow_by_trees",
    "on_one_worker",
    "pair_by_block",
    "score",
    "session",
    "spread_table",
]
