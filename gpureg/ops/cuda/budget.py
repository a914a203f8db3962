"""Sizes that keep a GPU busy, within the memory that it has free."""

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import Budget
from gpureg.typing import Array

# A full tree has two nodes a row, and each is held level by level, stacked, sorted and flat.
_BYTES_PER_BATCH_ROW = 1024
_BYTES_PER_ENTRY = 512


def free_bytes(like: Array) -> int:
    """Return how much CuPy's pool could still hand out on the device of `like`."""
    with like.device:
        pool = namespace(like).get_default_memory_pool()
        free, limit = like.device.mem_info[0] + pool.free_bytes(), pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free


def budget(like: Array) -> Budget:
    free = max(free_bytes(like), 2**20)
    return Budget(
        batch_rows=min(2**26, free // _BYTES_PER_BATCH_ROW),
        min_batches=1,
        histogram_bytes=min(2**32, free // 16),
        entries=min(2**27, free // _BYTES_PER_ENTRY),
    )


def avoids_waits(like: Array) -> bool:
    return True
