"""Histograms of a level's nodes.

A block takes one piece of a node, one word and a group of features. Neighbouring threads take
neighbouring features of a row, so their reads coalesce and their adds go to different cells.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops.cuda.compiler import blocks_for, grid_index, inline, kernel, launch, launch_threads
from gpureg.ops.cuda.pieces import Pieces, cut_nodes, locate
from gpureg.ops.cuda.words import feature_at, word_of
from gpureg.ops.devices import namespace
from gpureg.ops.portable.histograms import Inherited
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Nodes, Problem, Search
from gpureg.typing import Array

_THREADS = 256
_SHARED_CELLS = 4096
_GROUP_FEATURES = 16
_LOADS = 4  # codes of up to 16 bits, in one int64
# Long pieces spread the cost of clearing and flushing shared memory; short ones fill the GPU.
_PIECE_ROWS = (1024, 16384)
_PIECES_WANTED = 1024


class _Source(NamedTuple):
    codes: Array
    rows: Array
    nodes: Nodes
    search: Search
    problem: Problem
    group: int  # features that a block takes
    subtracts: bool


def build_histograms(
    codes: Array,
    rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    n_codes: int,
    inherited: Inherited | None = None,
) -> Array:
    xp, n_words, width = namespace(codes), problem.packing.n_words, search.features.shape[1]
    histograms = xp.zeros((len(search.which), n_words, width, n_codes), dtype=xp.int64)
    n_groups = blocks_for(width, min(_GROUP_FEATURES, _SHARED_CELLS // n_codes or _GROUP_FEATURES))
    group = blocks_for(width, n_groups)
    size = min(max(len(rows) // _PIECES_WANTED, _PIECE_ROWS[0]), _PIECE_ROWS[1])
    pieces = cut_nodes(nodes, search.which, len(rows), size)
    source = _Source(codes, rows, nodes, search, problem, group, inherited is not None)
    blocks = pieces.bound * n_words * n_groups
    launch(_build_histograms, blocks, _THREADS, source, pieces, histograms.view(xp.uint64))
    if inherited is not None:
        flat, before = (xp.reshape(h, (len(h), -1)) for h in (histograms, inherited.histograms))
        launch_threads(_subtract, flat.size // 2, flat, before, inherited.parents, pieces)
    return histograms


@inline
def _larger_sibling(pieces: Pieces, left: int) -> int:
    sizes = pieces.stop[left] - pieces.start[left], pieces.stop[left + 1] - pieces.start[left + 1]
    return left if sizes[0] > sizes[1] else left + 1


@inline
def _add_in_halves(low: Array, high: Array, cell: int, value: int) -> None:
    """Add 64 bits with 32-bit atomics, the only ones that shared memory has natively."""
    low_half, high_half = np.uint32(value), np.uint32(value >> 32)
    before = jit.atomic_add(low, cell, low_half)
    jit.atomic_add(high, cell, high_half + np.uint32(before + low_half < before))


@kernel
def _build_histograms(source: _Source, pieces: Pieces, histograms: Array) -> None:
    low = jit.shared_memory(np.uint32, _SHARED_CELLS)
    high = jit.shared_memory(np.uint32, _SHARED_CELLS)
    tile_words = jit.shared_memory(np.int64, _THREADS)
    tile_rows = jit.shared_memory(np.int32, _THREADS)
    n_words, width = histograms.shape[1] + 0, histograms.shape[2] + 0
    n_codes, n_groups = histograms.shape[3] + 0, (width + source.group - 1) // source.group
    # The blocks of one piece are neighbours, and so find its rows in the cache.
    block, thread = to_int(jit.blockIdx.x), to_int(jit.threadIdx.x)
    slot, begin, end = locate(pieces, block // (n_groups * n_words))
    if slot < 0 or (source.subtracts and slot == _larger_sibling(pieces, slot - (slot & 1))):
        return
    word, first = block // n_groups % n_words, block % n_groups * source.group
    group = min(source.group, width - first)
    own, first_row, rows_at_once = thread % group, thread // group, _THREADS // group
    works, feature = first_row < rows_at_once, feature_at(source.search, slot, first + own)

    # Few rows, or too many codes, go straight to global memory.
    is_shared = group * n_codes <= _SHARED_CELLS and end - begin > n_codes
    if is_shared:
        for cell in range(thread, group * n_codes, _THREADS):
            low[cell], high[cell] = np.uint32(0), np.uint32(0)
    node = source.search.which[slot]
    for tile in range(begin, end, _THREADS):
        if tile + thread < end:
            row = source.rows[tile + thread]
            tile_rows[thread] = row
            tile_words[thread] = word_of(source.problem, source.nodes, node, row, word)
        jit.syncthreads()
        size = min(_THREADS, end - tile) if works else 0
        for ahead in range(first_row, size, _LOADS * rows_at_once):
            # The loads come first, so that their delays overlap.
            codes = 0
            for load in jit.range(_LOADS, unroll=True):
                i = min(ahead + load * rows_at_once, size - 1)
                codes |= to_int(source.codes[tile_rows[i], feature]) << (16 * load)
            for load in jit.range(_LOADS, unroll=True):
                i, code = ahead + load * rows_at_once, (codes >> (16 * load)) & 0xFFFF
                if i < size and is_shared:
                    _add_in_halves(low, high, code * group + own, tile_words[i])
                elif i < size:
                    place = (slot, word, first + own, code)
                    jit.atomic_add(histograms, place, np.uint64(tile_words[i]))
        jit.syncthreads()
    if is_shared and works:
        for code in range(first_row, n_codes, rows_at_once):
            cell = code * group + own
            total = (np.uint64(high[cell]) << np.uint64(32)) | np.uint64(low[cell])
            if total != np.uint64(0):
                jit.atomic_add(histograms, (slot, word, first + own, code), total)


@kernel
def _subtract(histograms: Array, before: Array, parents: Array, pieces: Pieces) -> None:
    size = histograms.shape[1] + 0
    pair, cell = grid_index() // size, grid_index() % size
    if pair < len(parents):
        larger = _larger_sibling(pieces, 2 * pair)
        histograms[larger, cell] = before[parents[pair], cell] - histograms[larger ^ 1, cell]
