"""Histograms of a level's nodes."""

import numpy as np

from gpureg.ops.cpu.compiler import inline, kernel, subroutine
from gpureg.ops.cpu.intrinsics import add_pair, advance, pointer, prefetch
from gpureg.ops.cpu.pieces import piece
from gpureg.ops.cpu.team import in_parts, own_part, part_count, run_parts, run_shared, scratch_for
from gpureg.ops.cpu.words import AHEAD, SampleSpace, Source, load_words, sample_space
from gpureg.ops.portable.histograms import Inherited
from gpureg.ops.structures import Nodes, Problem, Search
from gpureg.typing import Array

# A chunk's codes stay in L2 while each block of features, whose histograms fit L1, passes over it.
_CHUNK_ROWS = 4096
_BLOCK = 16
_BYTE_CODES = 256
_FAR_AHEAD = 80  # rows: enough to cover a read from main memory
# From here, two words a row are worth summing side by side and parting afterwards.
_PAIRED_ROWS = 512

SumSpace = tuple[Array, Array]  # a chunk's words, and histograms of two words a cell
# The stride of the codes, the rows, pointers to their first and second words, and how many to add.
_Source = tuple[int, Array, Array, Array, int]
# Pointers to a row's next code and to that feature's cells, its two words, and how many to add.
_Place = tuple[Array, Array, int, int, int]


def build_histograms(
    codes: Array,
    rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    n_codes: int,
    inherited: Inherited | None = None,
) -> Array:
    size, n_words, width = len(search.which), problem.packing.n_words, search.features.shape[1]
    histograms = np.empty((size, n_words, width, n_codes), np.int64)
    slots = np.empty(size if inherited is None else size // 2, np.int64)
    total = _choose(nodes.start, nodes.stop, search.which, slots)
    parts = part_count((total + len(slots) * n_codes // 4) * n_words * width // 3)
    # A part that starts within a node sums its piece apart.
    pieces = np.empty((parts, n_words, width, n_codes), np.int64)
    joins = np.empty(parts, np.int64)
    spaces = (
        scratch_for(parts, sum_space, n_words, width, n_codes),
        scratch_for(parts, sample_space, len(problem.targets), _CHUNK_ROWS),
    )
    outputs = (histograms, pieces, joins)
    run_parts(_build, parts, codes, rows, nodes, search, problem, slots, total, spaces, outputs)
    for part in range(1, parts):
        if joins[part] >= 0:
            histograms[joins[part]] += pieces[part]
    if inherited is not None:
        run_shared(_subtract, histograms.size // 8, histograms, slots, *inherited)
    return histograms


def sum_space(n_words: int, width: int, n_codes: int) -> SumSpace:
    words = np.empty((n_words, _CHUNK_ROWS), np.int64)
    return words, np.empty((width, 2 * n_codes * (n_words > 1)), np.int64)


@kernel
def _choose(start: Array, stop: Array, which: Array, slots: Array) -> int:
    """List the histograms to build from rows: all, or the smaller of each pair. Count the rows."""
    total = 0
    for i in range(len(slots)):
        slot = i
        if len(slots) < len(which):
            slot = 2 * i + (stop[2 * i + 1] - start[2 * i + 1] < stop[2 * i] - start[2 * i])
        slots[i] = slot
        total += stop[which[slot]] - start[which[slot]]
    return total


@in_parts
def _build(
    codes: Array,
    all_rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    slots: Array,
    total: int,
    scratch: tuple[SumSpace, SampleSpace],
    outputs: tuple[Array, Array, Array],
    part: int,
    parts: int,
) -> None:
    (histograms, pieces, joins), (summing, sample) = outputs, own_part(scratch, part)
    before, joins[part], spaces = 0, -1, (summing, (sample, np.bool_(False)))
    for slot in slots:
        node = search.which[slot]
        start, size = nodes.start[node], nodes.stop[node] - nodes.start[node]
        begin, end = piece(before, size, total, part, parts)
        before += size
        if begin == end:
            continue
        histogram = histograms[slot]
        if begin > 0:
            histogram, joins[part] = pieces[part], slot
        rows = all_rows[start + begin : start + end]
        subject = (node, search.features[slot % len(search.features)])
        sum_rows(codes, rows, subject, nodes, problem, spaces, histogram)


@subroutine
def sum_rows(
    codes: Array,
    all_rows: Array,
    subject: tuple[int, Array],
    nodes: Nodes,
    problem: Problem,
    spaces: tuple[SumSpace, Source],
    histogram: Array,
) -> None:
    """Fill a (C, features, codes) histogram with some rows of `subject`: a node and features."""
    (node, features), ((words, pairs), source) = subject, spaces
    in_pairs = len(words) > 1 and len(all_rows) >= _PAIRED_ROWS
    _clear(pointer(histogram), histogram.size)
    _clear(pointer(pairs), pairs.size * in_pairs)
    for first in range(0, len(all_rows), _CHUNK_ROWS):
        rows = all_rows[first : first + _CHUNK_ROWS]
        load_words(rows, first, source, nodes, node, problem, words)
        if in_pairs:
            _add_rows(codes, rows, words, features, pairs, 2)
        for word in range(2 * in_pairs, len(words)):
            _add_rows(codes, rows, words[word:], features, histogram[word], 1)
    for word in range(2 * in_pairs):
        cells, summed = pointer(histogram[word]), advance(pointer(pairs), word)
        for cell in range(histogram[word].size):
            cells[cell] = summed[2 * cell]


@inline
def _clear(cells: Array, size: int) -> None:
    for cell in range(size):
        cells[cell] = 0


@inline
def _add_rows(
    codes: Array, rows: Array, words: Array, features: Array, histogram: Array, span: int
) -> None:
    """Add the first `span` words of each row, 1 or 2, to cells that hold as many."""
    data, n_codes = pointer(codes), histogram.shape[1] // span
    source, done = (codes.shape[1], rows, pointer(words), pointer(words[span - 1]), span), 0
    while done < len(features):
        cells, width = pointer(histogram[done]), min(_BLOCK // span, len(features) - done)
        first = np.int64(features[done])
        adjacent = n_codes == _BYTE_CODES and features[done + width - 1] - first == width - 1
        # A constant width folds the tests in the loop away.
        if adjacent and width == _BLOCK // span:
            _add_adjacent(advance(data, first), source, cells, _BLOCK // span)
        elif adjacent:
            _add_adjacent(advance(data, first), source, cells, width)
        elif width >= 4:
            width = 4
            _add_scattered(data, source, cells, n_codes, features[done:], 4)
        elif width >= 2:
            width = 2
            _add_scattered(data, source, cells, n_codes, features[done:], 2)
        else:
            _add_scattered(data, source, cells, n_codes, features[done:], 1)
        done += width


@inline
def _add(cells: Array, cell: int, first: int, second: int, span: int) -> None:
    if span == 1:
        cells[cell] += first
    else:
        add_pair(advance(cells, 2 * cell), first, second)


@inline
def _add_adjacent(data: Array, source: _Source, cells: Array, width: int) -> None:
    stride, rows, firsts, seconds, span = source
    for i in range(len(rows)):
        prefetch(data, rows[min(i + _FAR_AHEAD, len(rows) - 1)] * stride)
        row, first, second = advance(data, rows[i] * stride), firsts[i], seconds[i]
        # Runs of constant length unroll, with every offset in the instruction.
        place = (row, cells, first, second, span)
        place = _add_run(place, width, 16)
        place = _add_run(place, width, 8)
        place = _add_run(place, width, 4)
        place = _add_run(place, width, 2)
        _add_run(place, width, 1)


@inline
def _add_run(place: _Place, width: int, length: int) -> _Place:
    """Add a row's words to its next `length` features, if that bit of `width` is set."""
    row, cells, first, second, span = place
    if not width & length:
        return place
    for j in range(length):
        _add(cells, j * _BYTE_CODES + row[j], first, second, span)
    return advance(row, length), advance(cells, length * _BYTE_CODES * span), first, second, span


@inline
def _add_scattered(
    data: Array, source: _Source, cells: Array, n_codes: int, features: Array, width: int
) -> None:
    stride, rows, firsts, seconds, span = source
    a, b = features[0], features[min(1, width - 1)]
    c, d = features[min(2, width - 1)], features[width - 1]
    for i in range(len(rows)):
        prefetch(data, rows[min(i + AHEAD, len(rows) - 1)] * stride + a)
        row, first, second = advance(data, rows[i] * stride), firsts[i], seconds[i]
        _add(cells, row[a], first, second, span)
        if width > 1:
            _add(cells, n_codes + row[b], first, second, span)
        if width > 2:
            _add(cells, 2 * n_codes + row[c], first, second, span)
            _add(cells, 3 * n_codes + row[d], first, second, span)


@in_parts
def _subtract(
    histograms: Array, built: Array, last_level: Array, parents: Array, part: int, parts: int
) -> None:
    for pair in range(len(built) * part // parts, len(built) * (part + 1) // parts):
        subtract(last_level[parents[pair]], histograms[built[pair]], histograms[built[pair] ^ 1])


@inline
def subtract(parent: Array, child: Array, sibling: Array) -> None:
    """Write the histogram of a child's sibling."""
    whole, part, rest = pointer(parent), pointer(child), pointer(sibling)
    for cell in range(parent.size):
        rest[cell] = whole[cell] - part[cell]
