"""The rules give the same values in a CUDA kernel, and the solver seldom waits for the device."""

import numpy as np
import pytest

from gpureg import SVR
from gpureg.ops import pairwise_rules
from gpureg.ops.devices import to_numpy
from gpureg.ops.portable import smo
from gpureg.pairwise import solver
from tests.pairwise.reference import regression

pytest.importorskip("cupy")

from gpureg.ops.cuda.compiler import device_rules, grid_index, kernel, launch
from tests.cuda.activity import record

rules = device_rules(pairwise_rules)


@kernel
def apply_rules(values, out, p, kind):
    i = grid_index()
    a, b, c = values[i, 0], values[i, 1], values[i, 2]
    out[i, 0] = rules.distance_from_total(rules.add_gap(c, abs(a), p), p)
    out[i, 1] = rules.needs_rescaling(abs(a), 2.0)
    out[i, 2] = rules.is_nearer(a, i, b, i + 1)
    out[i, 3] = rules.kernel_value(c, kind, 0.5, 0.25, 3)
    out[i, 4] = rules.intercept_ceiling(a, b, c, 0.1)
    out[i, 5] = rules.pair_gain(a, rules.pair_curvature(c, c, b))
    out[i, 6] = rules.risen(b, c, rules.step_length(abs(a), c, rules.room_to_rise(b, c), c))


def apply_rules_to_arrays(a, b, c, p, kind):
    r = pairwise_rules
    return [
        r.distance_from_total(r.add_gap(c, abs(a), p), p),
        r.needs_rescaling(abs(a), 2.0),
        r.is_nearer(a, 0, b, 1),
        r.kernel_value(c, kind, 0.5, 0.25, 3),
        r.intercept_ceiling(a, b, c, 0.1),
        r.pair_gain(a, r.pair_curvature(c, c, b)),
        r.risen(b, c, r.step_length(abs(a), c, r.room_to_rise(b, c), c)),
    ]


def test_rules_run_in_a_kernel(cuda):
    values = np.random.default_rng(0).integers([-6, -2, 2], [7, 3, 4], (64, 3)) / 2
    for kind, p in enumerate([1.0, 2.0, 3.0, np.inf]):
        out = cuda.zeros((64, 7))
        launch(apply_rules, 1, 64, cuda.asarray(values), out, p, kind)
        np.testing.assert_allclose(to_numpy(out).T, apply_rules_to_arrays(*values.T, p, kind))


def test_a_round_waits_once_outside_its_working_set(emulated, monkeypatch):
    waits_inside = []

    def solve_working_set(*args):
        with record() as inside:
            result = smo.solve_working_set(*args)
        waits_inside.append(inside.waits.total())
        return result

    run, waits = solver._Descent.run, []

    def descend(self):
        with record() as activity:
            beta = run(self)
        waits.append(activity.waits.total())
        return beta

    monkeypatch.setattr(solver, "WORKING_SET", 8)
    monkeypatch.setattr(solver, "solve_working_set", solve_working_set)
    monkeypatch.setattr(solver._Descent, "run", descend)
    SVR(C=0.3).fit(*map(emulated.asarray, regression(60, 2)))
    assert len(waits_inside) > 8
    assert sum(waits) - sum(waits_inside) == len(waits_inside)
