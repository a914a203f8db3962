"""How much the driver takes on at once."""

from gpureg.ops.portable.budget import Budget
from gpureg.ops.spread.arrays import Spread


def budget(like: Spread) -> Budget:
    # The driver receives this many bytes of histograms from each shard.
    return Budget(batch_rows=1, min_batches=1, histogram_bytes=2**25, entries=2**20)
