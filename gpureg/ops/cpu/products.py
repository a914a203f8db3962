"""Bounds on dot products from 16-bit integers, which a CPU multiplies twice as fast as floats.

A row x is rounded to whole multiples of its own `unit`, |x| / STEPS. Two features share an int32,
and one instruction adds the products of both to a running sum, with no rounding.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpureg.ops.cpu.compiler import inline
from gpureg.ops.cpu.lanes import _FEATURES, Lanes, _repeat, filled, lane_count, load, store
from gpureg.ops.primitives import sqrt
from gpureg.typing import Array

# No coordinate then leaves int16, and no sum of products leaves int32.
STEPS = 32_000
# This keeps a squared length above all that its terms can lose to underflow.
_LEAST_NORM = 2.0**-104
# Adding this to a float32 rounds it to an integer, and leaves that integer in the lowest bits.
_ROUNDER = 1.5 * 2.0**23

_INT, _SHORT = ir.IntType(32), ir.IntType(16)
_INTEGERS, _FLOATS = Lanes(types.int32), Lanes(types.float32)
# The first of these that the CPU has: its name, and the sums that it adds to at once.
_X86 = {"+avx512bw": ("avx512.pmaddw.d.512", 16), "+avx2": ("avx2.pmadd.wd", 8)}
_INSTRUCTION = next((each for flag, each in _X86.items() if flag in _FEATURES), None)


@inline
def allowance(features: int) -> int:
    """Return how much q·x, in the product of their units, can exceed the integers' dot product.

    A coordinate moves by at most 0.51 units, so a row by e = 0.51√d, and the product by at most
    2e × STEPS + e². The rest of the 1.1 allows for the rounding of the lengths.
    """
    return int(1.1 * math.sqrt(features) * STEPS) + features


@inline
def round_row(row: Array, norm: float, pairs: Array) -> Any:
    """Write the integers of a float32 row of squared length `norm`, and return its unit."""
    unit = np.float32(math.sqrt(norm + _LEAST_NORM) / STEPS)
    for pair in range(len(pairs)):
        second = row[2 * pair + 1] if 2 * pair + 1 < len(row) else np.float32(0)
        low, high = np.int32(np.rint(row[2 * pair] / unit)), np.int32(np.rint(second / unit))
        pairs[pair] = low & 0xFFFF | high << 16
    return unit


@inline
def round_panel(panels: Array, panel: int, pairs: Array) -> Any:
    """Write the integers of a panel's rows, and return their squared lengths and their units."""
    features, width = panels.shape[1], lane_count(panels)
    norms = zeros = filled(panels, 0)
    for feature in range(features):
        values = load(panels, (panel * features + feature) * width)
        norms = norms + values * values
    units = sqrt(norms + _LEAST_NORM) * (1 / STEPS)
    inverse = 1.0 / units
    for feature in range(0, features, 2):
        at = (panel * features + feature) * width
        second = load(panels, at + width) if feature + 1 < features else zeros
        both = _pair_up(load(panels, at) * inverse + _ROUNDER, second * inverse + _ROUNDER)
        store(pairs, feature // 2 * width, both)
    return norms, units


@inline
def four_products(pairs: Array, queries: Array, start: int) -> Any:
    """Return `start` plus a panel's integer dot products with four queries, as floats."""
    a, b, c, d = queries[0], queries[1], queries[2], queries[3]
    to_a = to_b = to_c = to_d = filled(pairs, start)
    for pair in range(len(a)):
        values = load(pairs, pair * lane_count(pairs))
        to_a = _add_products(to_a, values, a[pair])
        to_b = _add_products(to_b, values, b[pair])
        to_c = _add_products(to_c, values, c[pair])
        to_d = _add_products(to_d, values, d[pair])
    return _as_floats(to_a), _as_floats(to_b), _as_floats(to_c), _as_floats(to_d)


@intrinsic
def _pair_up(typing: Any, first: Any, second: Any) -> Any:
    """Return the lowest 16 bits of two floats in each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(_INTEGERS)
        low, high = (builder.bitcast(each, vector) for each in args)
        low = builder.and_(low, vector([0xFFFF] * vector.count))
        return builder.or_(low, builder.shl(high, vector([16] * vector.count)))

    return _INTEGERS(_FLOATS, _FLOATS), generate


@intrinsic
def _as_floats(typing: Any, integers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(_FLOATS))

    return _FLOATS(_INTEGERS), generate


@intrinsic
def _add_products(typing: Any, sums: Any, pairs: Any, pair: Any) -> Any:
    """Add to each lane of `sums` the dot product of its own pair of int16 with one other pair."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, pairs, pair = args
        count = _INSTRUCTION[1] if _INSTRUCTION else _INTEGERS.count
        other = _repeat(builder, pair, count)
        parts = [
            _multiply_pairs(builder, _pick(builder, pairs, pairs, range(at, at + count)), other)
            for at in range(0, _INTEGERS.count, count)
        ]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [_pick(builder, low, high, both) for low, high in halves]
        return builder.add(sums, parts[0])

    return _INTEGERS(_INTEGERS, _INTEGERS, types.int32), generate


def _multiply_pairs(builder: Any, first: Any, second: Any) -> Any:
    sums, shorts = first.type, ir.VectorType(_SHORT, 2 * first.type.count)
    factors = [builder.bitcast(each, shorts) for each in (first, second)]
    if _INSTRUCTION:  # Unless it is named, LLVM seldom finds it.
        signature, name = ir.FunctionType(sums, [shorts, shorts]), f"llvm.x86.{_INSTRUCTION[0]}"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(function, factors)
    products = []
    for half in (range(0, shorts.count, 2), range(1, shorts.count, 2)):
        wide = (builder.sext(_pick(builder, each, each, half), sums) for each in factors)
        products.append(builder.mul(*wide))
    return builder.add(*products)


def _pick(builder: Any, first: Any, second: Any, places: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(places))(list(places)))
