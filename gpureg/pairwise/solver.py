"""The SVR solver: SMO on one working set after another, confirmed in float64.

solve       until the float64 residuals of all rows meet `tol`:
  descent     in float32 where that is safe, setting aside rows that have settled:
    round       choose a working set, solve it, and update the residuals by the changed rows
"""

import math
from typing import NamedTuple

from array_api_compat import device

from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.portable.scatter import put
from gpureg.ops.portable.smo import (
    Dual,
    Effort,
    intercept_limits,
    most_violating,
    solve_working_set,
)
from gpureg.ops.primitives import to_float
from gpureg.pairwise.cache import RowCache
from gpureg.pairwise.grams import OVERFLOW, Gram
from gpureg.progress import SILENT, Bar
from gpureg.typing import Array

WORKING_SET = 1024
# Even with no `max_iter`, a problem that is too ill-conditioned to solve has to end.
SPELL_STEPS, SPELL_STEPS_PER_ROW, _MOST_SPELLS = 30_000_000, 5_000, 30
# The limit on a round's steps keeps Ctrl-C prompt. A spell is charged at least the least.
_MOST_ROUND_STEPS, _LEAST_ROUND_STEPS = 100_000, 1_000
# Solving a working set further is wasted while the rows outside it still have to move.
_ROUND_FRACTION = 0.1
# A descent aims a little below `tol`, so that its own rounding seldom forces another.
_HEADROOM = 0.8
_ROUNDS_BETWEEN_SHRINKS = 8
_WORTH_SHRINKING = 0.8


class Settings(NamedTuple):
    tol: float
    max_steps: float  # may be infinite
    shrinking: bool
    cache_bytes: int


class Solution(NamedTuple):
    beta: Array
    intercept: float
    steps: int
    converged: bool


def solve(gram: Gram, dual: Dual, settings: Settings, bar: Bar = SILENT) -> Solution:
    """Minimise the dual from the feasible point `dual`, until LIBSVM's criterion meets `tol`."""
    xp, tol = namespace(dual.beta), settings.tol
    progress = _Progress(settings.max_steps, dual.beta.shape[0], bar)
    cache = RowCache(settings.cache_bytes)
    violation = _violation(dual)
    # The gains are squares of violations, which float32 has to hold.
    quick = gram
    if tol > 1e-12 and tol <= violation < 1e12:
        quick = gram.in_float32(float(xp.max(dual.bound)), tol)

    while violation >= tol and progress.steps_left() > 0:
        progress.restart_from(violation)
        beta = _Descent(quick, dual, settings, cache, progress).run()
        (moved,) = xp.nonzero(beta != dual.beta)
        if moved.shape[0]:
            change = gram.times(moved, xp.take(beta - dual.beta, moved))
            dual = dual._replace(residual=dual.residual - change, beta=beta)
        elif quick is gram:
            break
        before, violation = violation, _violation(dual)
        if violation > before / 2:
            quick = gram
    bar.advance(0, gap=max(violation, 0.0))
    converged = violation < tol and gram.rounding_error(dual.beta) < 10 * tol
    return Solution(dual.beta, _intercept(dual), progress.steps, converged)


class _Progress:
    """Counts SMO steps against the user's limit, and ends a problem that is getting nowhere.

    Steps are granted in spells. A spell earns another if it halves the lowest violation seen.
    """

    def __init__(self, max_steps: float, rows: int, bar: Bar = SILENT) -> None:
        self.steps, self._max_steps, self._bar = 0, max_steps, bar
        self._spell = max(SPELL_STEPS, SPELL_STEPS_PER_ROW * rows)
        if max_steps < math.inf:
            self._spell = max(self._spell, int(max_steps))
        self._left_in_spell, self._spells_left = self._spell, _MOST_SPELLS
        self.restart_from(math.inf)

    def restart_from(self, violation: float) -> None:
        self._lowest = self._lowest_before_spell = violation

    def steps_left(self) -> int:
        return int(min(self._max_steps - self.steps, self._left_in_spell))

    def count_round(self, steps: int, violation: float) -> None:
        self.steps += steps
        self._bar.advance(steps, gap=violation)
        self._left_in_spell -= max(steps, _LEAST_ROUND_STEPS)
        self._lowest = min(self._lowest, violation)
        earned = self._spells_left and self._lowest < self._lowest_before_spell / 2
        if self._left_in_spell <= 0 and earned:
            self._left_in_spell, self._spells_left = self._spell, self._spells_left - 1
            self.restart_from(self._lowest)


class _Descent:
    """Rounds over the active rows, with one wait for the device in each."""

    def __init__(
        self, gram: Gram, dual: Dual, settings: Settings, cache: RowCache, progress: _Progress
    ) -> None:
        self.xp = xp = namespace(dual.beta)
        self.gram, self.settings, self.cache, self.progress = gram, settings, cache, progress
        self.dual = dual._replace(beta=xp.asarray(dual.beta, copy=True))
        self.all_beta = xp.asarray(dual.beta, copy=True)
        self.active = xp.arange(dual.beta.shape[0], device=device(dual.beta))
        self.kept = self.active[:0]
        cache.serve(gram)

    def run(self) -> Array:
        """Return every row's beta, once the active rows have converged or can move no further."""
        rounds = 1
        while self.progress.steps_left() > 0:
            if not self._round(self.settings.shrinking and rounds % _ROUNDS_BETWEEN_SHRINKS == 0):
                break
            rounds += 1
        return put(self.all_beta, self.active, self.dual.beta)

    def _round(self, may_shrink: bool) -> bool:
        """Solve one working set, and tell whether another is needed."""
        xp, dual, count = self.xp, self.dual, self.active.shape[0]
        floors, ceilings = intercept_limits(dual.residual, dual)
        top, bottom = xp.max(floors), xp.min(ceilings)
        goal = self.settings.tol * _HEADROOM
        steps_allowed = min(self.progress.steps_left(), _MOST_ROUND_STEPS)
        if count <= WORKING_SET:
            rows, effort = xp.arange(count, device=device(floors)), Effort(goal, 0.0, steps_allowed)
        else:
            # Newest first, so that the rows kept longest are the first to make way.
            new = most_violating(floors, ceilings, self.kept, WORKING_SET - self.kept.shape[0])
            rows = xp.concat([new, self.kept])
            effort = Effort(goal * _HEADROOM, _ROUND_FRACTION, steps_allowed)
        before = _restrict(dual, rows)
        beta, steps = solve_working_set(self.gram.restricted(rows).whole(), before, effort)

        moved = beta != before.beta
        held = moved & self.cache.holds(rows)
        free = before.is_free(beta)
        # A row that is in no violating pair now is unlikely to move again.
        unsettled = moved
        if may_shrink:
            unsettled = (floors >= bottom) | (ceilings <= top)
            unsettled = put(unsettled, rows, xp.ones_like(moved))
        counts = [xp.count_nonzero(flags) for flags in (moved, held, free, unsettled)]
        report = to_numpy(xp.stack([to_float(value) for value in (top - bottom, steps, *counts)]))
        steps, n_moved, n_held, n_free, n_unsettled = map(int, report[1:])

        self.progress.count_round(steps, report[0])
        self.dual = dual._replace(beta=put(dual.beta, rows, beta))
        if not report[0] >= goal or n_moved == 0 or (count <= WORKING_SET and steps < effort.steps):
            return False
        order = _first(xp.astype(moved, xp.int8) + xp.astype(held, xp.int8), n_moved)
        change = self.cache.times(xp.take(rows, order), xp.take(beta - before.beta, order), n_held)
        self.dual = self.dual._replace(residual=dual.residual - change)
        # Without rows in common, working sets would undo each other's work.
        self.kept = xp.take(rows, _first(free, min(n_free, WORKING_SET // 2)))
        if may_shrink and n_unsettled < _WORTH_SHRINKING * count:
            self._shrink(_first(unsettled, n_unsettled))
        return True

    def _shrink(self, staying: Array) -> None:
        self.all_beta = put(self.all_beta, self.active, self.dual.beta)
        self.active = self.xp.take(self.active, staying)
        self.kept = self.xp.searchsorted(staying, self.kept)
        self.dual, self.gram = _restrict(self.dual, staying), self.gram.restricted(staying)
        self.cache.serve(self.gram)


def _first(ranks: Array, count: int) -> Array:
    """Return the positions of the `count` highest ranks. Unlike `nonzero`, this does not wait."""
    xp = namespace(ranks)
    return xp.argsort(-xp.astype(ranks, xp.int8), stable=True)[:count]


def _restrict(dual: Dual, rows: Array) -> Dual:
    xp = namespace(rows)
    residual, beta, bound = (xp.take(values, rows) for values in dual[:3])
    return Dual(residual, beta, bound, dual.epsilon)


def _violation(dual: Dual) -> float:
    """Return LIBSVM's criterion: how far the highest floor is above the lowest ceiling."""
    xp = namespace(dual.beta)
    if not xp.all(xp.isfinite(dual.residual)):
        raise ValueError(OVERFLOW)
    floors, ceilings = intercept_limits(dual.residual, dual)
    return float(xp.max(floors) - xp.min(ceilings))


def _intercept(dual: Dual) -> float:
    """Average what the free rows ask for or, with none, take the middle of the range allowed."""
    xp = namespace(dual.beta)
    floors, ceilings = intercept_limits(dual.residual, dual)
    free = dual.is_free(dual.beta)
    if count := int(xp.count_nonzero(free)):
        return float(xp.sum(xp.where(free, floors, 0.0))) / count
    return float(xp.max(floors) / 2 + xp.min(ceilings) / 2)
