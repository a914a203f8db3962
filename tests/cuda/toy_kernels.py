"""Small kernels, sound and faulty, that test the checks themselves."""

import numpy as np
from cupyx import jit

from gpureg.ops.cuda.compiler import grid_index, grid_stride, inline, kernel
from tests.cuda import toy_rules

rules = toy_rules
THREADS = 64
ALL_LANES = 0xFFFFFFFF


@kernel
def apply_rules(values, rounded, hashes):
    for i in range(grid_index(), len(values), grid_stride()):
        rounded[i], hashes[i] = rules.steps_and_hash(values[i])


@kernel
def arithmetic(x, n, floats, ints):
    i = grid_index()
    floats[i, 0] = np.exp(x[i]) + np.sqrt(abs(x[i])) + np.log(abs(x[i])) + abs(x[i]) ** 1.5
    floats[i, 1] = min(x[i], np.inf) + max(x[i], 0.0) + np.floor(x[i])
    floats[i, 2] = np.nan if np.isnan(x[i]) or not np.isfinite(x[i]) or x[i] < 0 else x[i]
    ints[i, 0] = n[i] // 7
    ints[i, 1] = n[i] % 7
    ints[i, 2] = min(abs(n[i]), ints.shape[1] + 0) + max(n[i], n[0]) + ints.shape[1] // 2


@kernel
def histogram(codes, weights, sums):
    bins = sums.shape[1]
    local = jit.shared_memory(np.uint64, None)
    for code in range(jit.threadIdx.x, bins, jit.blockDim.x):
        local[code] = np.uint64(0)
    jit.syncthreads()
    for row in range(grid_index(), len(codes), grid_stride()):
        jit.atomic_add(local, codes[row, jit.blockIdx.y], weights[row])
    jit.syncthreads()
    for code in range(jit.threadIdx.x, bins, jit.blockDim.x):
        jit.atomic_add(sums, (jit.blockIdx.y, code), local[code])


@inline
def warp_scan(value):
    for step in jit.range(5, unroll=True):
        below = jit.shfl_up_sync(ALL_LANES, value, np.uint32(1 << step))
        if jit.laneid() >= 1 << step:
            value += below
    return value


@inline
def block_scan(value, totals):
    value = warp_scan(value)
    warp = jit.threadIdx.x // 32
    if jit.laneid() == 31:
        totals[warp] = value
    jit.syncthreads()
    for earlier in range(warp):
        value += totals[earlier]
    return value


@kernel
def scan_rows(values, sums):
    totals = jit.shared_memory(np.int64, 32)
    row = values[jit.blockIdx.x]
    sums[jit.blockIdx.x, jit.threadIdx.x] = block_scan(row[jit.threadIdx.x], totals)


@kernel
def shuffles(values, out):
    i = grid_index()
    out[0, i] = jit.shfl_sync(ALL_LANES, values[i], 3, width=8)
    out[1, i] = jit.shfl_down_sync(ALL_LANES, values[i], np.uint32(2))
    jit.syncwarp()
    out[2, i] = jit.shfl_xor_sync(ALL_LANES, values[i], 5)


@kernel
def atomics(values, cells):
    value = values[grid_index()]
    jit.atomic_min(cells, 0, value)
    jit.atomic_max(cells, 1, value)
    if jit.atomic_cas(cells, 2, 0, 1) == 0:
        jit.atomic_add(cells, 3, 1)


@kernel
def scale_cube(cube, factor, shift, negate):
    i, j = jit.grid(2)
    for k in range(cube.shape[2]):
        value = cube[i, j, k] * factor + shift[()]
        cube[i, j][k] = -value if negate else value


@kernel
def take_previous(values, use_barrier):
    local = jit.shared_memory(np.float64, THREADS)
    i = np.int64(jit.threadIdx.x)
    local[i] = values[i]
    if use_barrier:
        jit.syncthreads()
    values[i] = local[max(i - 1, 0)]


@kernel
def read_shared(out, index):
    local = jit.shared_memory(np.float32, 4)
    out[0] = local[index]


@kernel
def read_cell(matrix, row, column):
    matrix[0, 0] = matrix[row, column]


@kernel
def return_before_barrier(values):
    if grid_index() >= len(values):
        return
    jit.syncthreads()


@kernel
def two_barriers(values):
    if jit.threadIdx.x < 32:
        jit.syncthreads()
    else:
        jit.syncthreads()


@kernel
def half_warp_shuffle(values):
    if jit.threadIdx.x < 16:
        values[0] = jit.shfl_sync(ALL_LANES, values[0], 0)
    jit.syncthreads()


@kernel
def offset_by_assignment(starts, values):
    offset = starts[0]
    offset = offset * len(values)
    values[offset] = 0


@kernel
def offset_by_update(starts, values):
    offset = starts[0]
    offset += len(values)
    values[offset] = 0


@kernel
def invert_flag(flags):
    flags[0] = ~flags[0]
