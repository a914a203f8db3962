"""One round of gradient boosting."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpureg.ops import rules
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.portable.leaves import Groups, add_to_rows
from gpureg.ops.portable.nodes import measure
from gpureg.ops.portable.rows import all_rows, some_rows
from gpureg.ops.portable.sampling import draw_features
from gpureg.ops.portable.scatter import arange, interleave, put
from gpureg.ops.portable.walk import add_trees
from gpureg.ops.structures import Features, Level, Limits, Problem, Trees
from gpureg.trees.grower import Growth, grow
from gpureg.trees.history import Track
from gpureg.trees.levels import flatten, stack
from gpureg.trees.weighting import pose, top_nodes, tree_keys
from gpureg.typing import Array

MAX_LOG_STEP = 2.0
"""With a log link, Newton's step on a rare large target would overshoot by orders of magnitude."""


@dataclass(frozen=True)
class Booster:
    features: Features
    limits: Limits
    growth: Growth
    learning_rate: float
    subsample: float
    pool_size: int  # features that a tree draws
    seed: int

    def add_tree(self, number: int, train: Track) -> Trees:
        """Grow tree `number` on the loss's derivatives, and add it to `train.raw`."""
        X, loss, (_, y, _, weighting) = self.features.X, train.loss, train.sample
        xp, key = namespace(X), tree_keys(self.seed, number, number + 1, X)
        descent, hessian = loss.derivatives(y, train.raw, weighting)
        shared = hessian
        if hessian is not None and hessian.shape[0] > 1:
            shared = (sum(hessian[k, :] for k in range(y.shape[0])) / y.shape[0])[None, :]
        problem = self._pose(descent, shared, train)

        rows, pool = all_rows(X, X.shape[0]), arange(X.shape[1], X, xp.int32)
        if self.subsample < 1:
            drawn = some_rows(X, key, self.subsample)
            rows = drawn if drawn.shape[0] else rows
        if self.pool_size < X.shape[1]:
            pool = draw_features(rules.draw(key, rules.POOL_STREAM, 0), pool, self.pool_size)[0, :]
        edges = arange(2, X) * rows.shape[0]
        root = top_nodes(edges[:1], edges[1:], key, y.shape[0])
        levels, rows = grow(self.features, problem, self.growth, pool, rows, root)

        nodes = stack(levels)
        leaves = xp.nonzero(~nodes.is_split)[0]
        groups = Groups(rows, xp.take(nodes.start, leaves), xp.take(nodes.stop, leaves))
        value = nodes.value
        if loss.resets_leaves:
            best = loss.leaf_values(y - train.raw, weighting, groups)
            value = self._from_leaves(levels, put(value, leaves, best))
        elif hessian is not None and shared is not hessian:
            best = self._newton_steps(descent, hessian, train, groups)
            value = self._from_leaves(levels, put(value, leaves, best))
        value = value * self.learning_rate
        if loss.log_link:
            value = rules.clip(value, -MAX_LOG_STEP, MAX_LOG_STEP)

        tree = flatten(nodes._replace(value=value), 1, self.features.traits.categorical)
        if rows.shape[0] == X.shape[0]:
            train.raw = add_to_rows(train.raw, groups, xp.take(value, leaves, axis=0))
        else:
            train.raw = add_trees(X, tree, 0, 1, train.raw)
        return tree

    def _pose(self, descent: Array, hessian: Array | None, train: Track) -> Problem:
        weighting = train.sample.weighting
        weights = weighting.fractional if hessian is None else hessian[0, :]
        if weighting.fractional.shape[0]:
            descent = descent * weighting.fractional
            weights = weights if hessian is None else weights * weighting.fractional
        counts = (weights, weighting.copies, weighting.tally)
        return pose(descent, *counts, self.limits, self.features.traits, newton=True)

    def _newton_steps(self, descent: Array, hessian: Array, train: Track, groups: Groups) -> Array:
        """Give each target its own step, where the tree grew on the mean of their h."""
        steps = []
        for k in range(descent.shape[0]):
            problem = self._pose(descent[k : k + 1, :], hessian[k : k + 1, :], train)
            leaves = top_nodes(groups.start, groups.stop, groups.start, 1)
            steps.append(measure(groups.rows, leaves, problem)[0].value)
        return namespace(descent).concat(steps, axis=1)

    def _from_leaves(self, levels: Sequence[Level], value: Array) -> Array:
        """Make each inner node the mean of its children, then restore any monotonic order."""
        xp, end = namespace(value), value.shape[0]
        values: list[Array] = []
        weight = levels[-1].weight[:0, None]
        for level in reversed(levels):
            own = value[end - level.tree.shape[0] : end, :]
            if values:
                sums = values[-1] * weight
                means = (sums[::2, :] + sums[1::2, :]) / (weight[::2, :] + weight[1::2, :])
                own = put(own, xp.nonzero(level.is_split)[0], means)
            values.append(own)
            weight, end = level.weight[:, None], end - own.shape[0]
        values.reverse()

        floor, ceiling = xp.full_like(values[0], -xp.inf), xp.full_like(values[0], xp.inf)
        for depth, level in enumerate(levels[:-1] if self.limits.constrained else []):
            parents = xp.nonzero(level.is_split)[0]
            slope = xp.take(self.features.traits.monotone, xp.take(level.feature, parents))[:, None]
            floor, ceiling = xp.take(floor, parents, axis=0), xp.take(ceiling, parents, axis=0)
            pair = [rules.clip(values[depth + 1][side::2, :], floor, ceiling) for side in (0, 1)]
            floor, ceiling = (
                interleave(*(rules.child_bound(bound, pair[0], pair[1], cut) for cut in cuts))
                for bound, cuts in (
                    (floor, (slope < 0, slope > 0)),
                    (ceiling, (slope > 0, slope < 0)),
                )
            )
            values[depth + 1] = rules.clip(values[depth + 1], floor, ceiling)
        return contiguous(xp.concat(values))
