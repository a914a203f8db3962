"""The trees' formulas and decisions, each written once.

The same function runs on arrays, under Numba and under `cupyx.jit`, and must give the same bits
on all three. A GPU fuses `a * b + c` into one rounding, so here a product is added to something
only if it is exact, as with a power of two. That is why some formulas divide instead.
"""

from gpureg.ops.primitives import round_to_int, select, to_float, to_int
from gpureg.typing import Array

INFINITY = float("inf")
LOW_32_BITS = 2**32 - 1

# A node's key seeds independent streams of draws.
CHILD_STREAM, FEATURE_STREAM, TIE_STREAM, CUT_STREAM = range(4)
ROW_STREAM, FINE_STREAM, POOL_STREAM, SHUFFLE_STREAM = range(4, 8)


def larger(a: Array, b: Array) -> Array:
    return select(a > b, a, b)


def smaller(a: Array, b: Array) -> Array:
    return select(a < b, a, b)


def clip(value: Array, low: Array, high: Array) -> Array:
    return smaller(larger(value, low), high)


# Random draws: hashes of 32 bits held in int64, whose products cannot overflow.


def mix(bits: Array) -> Array:
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & LOW_32_BITS
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & LOW_32_BITS
    return bits ^ (bits >> 15)


def draw(key: Array, stream: Array, index: Array) -> Array:
    """Return draw number `index` of one of a key's streams."""
    return mix(mix(key ^ (stream + 1)) ^ mix((index + 0x3C6EF372) & LOW_32_BITS))


def draw_point(key: Array, index: Array, bound: Array) -> Array:
    """Draw an integer from `range(bound)`, with 52 random bits."""
    bits = (draw(key, ROW_STREAM, index) << 20) | (draw(key, FINE_STREAM, index) >> 12)
    return to_int(to_float(bits) * 2.0**-52 * bound)


def keeps_row(key: Array, row: Array, fraction: Array) -> Array:
    return to_float(draw(key, ROW_STREAM, row)) < fraction * 2.0**32


def feature_ticket(key: Array, position: Array, size: Array) -> Array:
    """Draw a feature's ticket. Going through `size` features in order, a node takes each one whose
    ticket is below the number that it still wants, which makes every subset equally likely.
    """
    return (draw(key, FEATURE_STREAM, position) * (size - position)) >> 32


def random_threshold(key: Array, feature: Array, low: Array, high: Array) -> Array:
    """Draw a threshold uniformly from [low, high)."""
    parts = 2.0**32 / (to_float(draw(key, CUT_STREAM, feature)) + 0.5)
    # Halves keep the range finite.
    threshold = (low * 0.5 + (high * 0.5 - low * 0.5) / parts) * 2.0
    return select((threshold >= low) & (threshold < high), threshold, low) + 0.0


def random_level_cut(key: Array, feature: Array, levels: Array) -> Array:
    """Draw the position of the last category to go left, in order of mean target."""
    return (draw(key, CUT_STREAM, feature) * (levels - 1)) >> 32


# Fixed point.


def power_of_two_above(value: Array) -> Array:
    """Round a magnitude up to a power of two, kept where products of a few stay finite."""
    value = clip(value, 2.0**-400, 2.0**800)
    shifted = value * 2.0**53
    power = (shifted + value) - shifted
    return select(power == 0.0, value, power)


def full_scale(largest: Array, copies: Array) -> Array:
    """Return the scale at which `copies` numbers of at most `largest` fill, but fit, a word."""
    return 2.0**61 / power_of_two_above(largest * to_float(copies))


def packed_scale(scale: Array, magnitude: Array, shift: Array) -> Array:
    """Rescale numbers whose absolute values sum to `magnitude`, to fit above `shift` bits."""
    return scale * (to_float((2**61) >> shift) / power_of_two_above(to_float(magnitude)))


def fixed(value: Array, scale: Array, copies: Array) -> Array:
    """Convert to fixed point. Rounding first makes a weight of 3 the same as three rows."""
    return round_to_int(value * scale) * copies


def fixed_weight(weight: Array, scale: Array, copies: Array) -> Array:
    """Convert a weight to fixed point, where it must stay positive."""
    return round_to_int(larger(weight * scale, 1.0)) * copies


def scatter(squares: Array, total: Array, weight: Array, unit: Array) -> Array:
    """Return Σ w (t - mean)² from Σ w t², Σ w t and Σ w; `unit` aligns their scales."""
    return larger(to_float(squares) - to_float(total) * to_float(total) / (weight * unit), 0.0)


def is_faint(deviation: Array, largest: Array) -> Array:
    """Tell whether a scale set by the `largest` deviation would leave this one few bits."""
    return (deviation > 0.0) & (deviation < largest * 2.0**-20)


def noise_level(spread: Array, weight: Array, tally: Array, newton: Array) -> Array:
    """Return the gain that chance gives one degree of freedom, from a node's sum of squares."""
    return spread / select(newton, weight, larger(to_float(tally) - 1.0, 1.0))


# Leaves and gains. `mass` is H + λ, and `pull` is -G after the L1 penalty.


def shrink(total: Array, reg_alpha: Array) -> Array:
    return total - clip(total, -reg_alpha, reg_alpha)


def leaf_value(centre: Array, pull: Array, mass: Array, floor: Array, ceiling: Array) -> Array:
    return clip(centre + pull / mass, floor, ceiling)


def quantile_ranks(total: Array, quantile: Array) -> tuple[Array, Array]:
    """Return the weighted ranks, from 1, of the lowest and highest values that are a quantile."""
    point = to_float(total) * quantile
    whole = to_int(point)
    lower = select(to_float(whole) < point, whole + 1, whole)
    return clip(lower, 1, total), smaller(whole + 1, total)


def side_score(pull: Array, mass: Array) -> Array:
    return pull * pull / mass


def clipping_cost(pull: Array, mass: Array, floor: Array, ceiling: Array) -> Array:
    """Return the score that a side loses when its value is held between two bounds."""
    excess = pull / mass - clip(pull / mass, floor, ceiling)
    return excess * excess / (1.0 / mass)


def keeps_direction(left_value: Array, right_value: Array, monotone: Array) -> Array:
    return (right_value - left_value) * monotone >= 0.0


def side_is_allowed(tally: Array, weight: Array, min_tally: Array, min_weight: Array) -> Array:
    return (tally >= min_tally) & (weight >= min_weight)


def gain(score: Array, unsplit_score: Array, scale: Array, weight_scale: Array) -> Array:
    """Return a split's gain in the targets' units; what rounding could explain counts as 0."""
    rise = score - unsplit_score
    is_real = rise > larger(unsplit_score, -unsplit_score) * 2.0**-48
    return select(is_real, rise / scale * (weight_scale / scale), 0.0)


def chance_gain(noise: Array, levels: Array, tally: Array, rows_per_pooled_level: Array) -> Array:
    """Return how much more than a threshold a set of categories gains on pure noise.

    Each category beyond two is a degree of freedom. So is each one that was pooled with others by
    its mean target, in proportion to the node's share of the rows.
    """
    freedom = larger(to_float(levels) - 2.0, 0.0) + to_float(tally) / rows_per_pooled_level
    return freedom / (1.0 / clip(noise, 2.0**-400, 2.0**400))


def is_chance(merit: Array, unsplit_score: Array) -> Array:
    """Tell whether a set of categories gains less than chance would."""
    return merit < unsplit_score - larger(unsplit_score, -unsplit_score) * 2.0**-40


def tie_order(key: Array, feature: Array) -> Array:
    """Order features at random, since the lowest index would bias the importances."""
    return draw(key, TIE_STREAM, feature)


def beats(key: Array, merit: Array, feature: Array, best_merit: Array, best: Array) -> Array:
    """Tell whether a feature's split replaces that of feature `best`, which may be -1."""
    wins_tie = (merit == best_merit) & (tie_order(key, feature) < tie_order(key, best))
    return (best < 0) | (merit > best_merit) | wins_tie


def midpoint(below: Array, above: Array) -> Array:
    """Return a threshold that separates two neighbouring values."""
    middle = below * 0.5 + above * 0.5
    return select((middle >= below) & (middle < above), middle, below) + 0.0


def missing_goes_left(
    has_missing: Array, sent_left: Array, left_weight: Array, right_weight: Array
) -> Array:
    """Keep the side learned for missing values or, if there were none, take the heavier one."""
    return select(has_missing, sent_left, left_weight >= right_weight)


def child_bound(bound: Array, left_value: Array, right_value: Array, is_cut: Array) -> Array:
    """Move a bound to between the children, on the side where a constraint cuts it."""
    return select(is_cut, left_value * 0.5 + right_value * 0.5, bound)


# Which way a row goes.


def goes_left(value: Array, threshold: Array, is_missing: Array, missing_left: Array) -> Array:
    return select(is_missing, missing_left, value <= threshold)


def level_of(value: Array, is_missing: Array) -> Array:
    """Return a category's code, or the one that every set keeps for missing values."""
    return to_int(select(is_missing, 255.0, value))


def has_level(byte: Array, level: Array) -> Array:
    """Test a level against byte `level >> 3` of a set."""
    return (to_int(byte) >> (level & 7)) & 1 == 1
