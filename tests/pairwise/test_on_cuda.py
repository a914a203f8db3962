"""KNN and SVR on the CUDA path: the answers of NumPy, from few launches, waits and copies."""

import numpy as np
import pytest

from gpureg import SVR, KNeighborsRegressor
from gpureg.ops import pairwise_rules
from gpureg.ops.devices import to_numpy
from gpureg.pairwise import solver
from tests.pairwise.reference import regression
from tests.pairwise.workloads import N_ROWS, PAIRWISE_WORKLOADS

pytest.importorskip("cupy")

from gpureg.ops.cuda import tiles
from gpureg.ops.cuda.compiler import grid_index, kernel, launch
from tests.cuda import device_array
from tests.cuda.activity import record

rules = pairwise_rules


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


@pytest.mark.parametrize("name", PAIRWISE_WORKLOADS)
def test_fits_agree_with_numpy(cuda, name):
    workload = PAIRWISE_WORKLOADS[name]
    for found, expected in zip(workload(cuda), workload(np), strict=True):
        np.testing.assert_allclose(to_numpy(found), expected, 1e-14, 5e-3 if "SVR" in name else 0)


@pytest.mark.parametrize("name", PAIRWISE_WORKLOADS)
def test_no_rows_cross_to_the_host(emulated, name):
    with record() as activity:
        PAIRWISE_WORKLOADS[name](emulated)
    assert max(activity.to_host) < 2 * N_ROWS  # In bytes: half a float32 column.


@pytest.mark.parametrize("features", [2, 300], ids=["recomputed", "cached"])
def test_an_svr_round_waits_once(emulated, monkeypatch, features):
    run, descents = solver._Descent.run, []

    def descend(self):
        with record() as activity:
            beta = run(self)
        descents.append(activity)
        return beta

    monkeypatch.setattr(solver, "WORKING_SET", 8)
    monkeypatch.setattr(solver._Descent, "run", descend)
    SVR(C=0.3).fit(*map(emulated.asarray, regression(60, features)))
    assert descents[0].launches["_solve"] > 8
    for activity in descents:
        assert activity.waits.total() == activity.launches["_solve"]


@pytest.mark.parametrize(
    ("features", "p", "name"), [(3, 2, "walk_boxes"), (12, 1, "scan_rows"), (12, 2, "fold_bounds")]
)
def test_a_search_is_one_launch_with_no_sort(emulated, features, p, name):
    waits = []
    for rows in (40, 1500):
        X, y = map(emulated.asarray, regression(rows, features))
        model = KNeighborsRegressor(p=p).fit(X, y)
        with record() as activity:
            model.kneighbors(X[: rows // 40])
        assert activity.launches == {name: 1}
        assert not {"sort", "argsort", "argpartition"} & set(activity.calls)
        waits.append(activity.waits.total())
    assert waits[0] == waits[1]


def test_tf32_products_do_not_shortlist(emulated, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    X, y = map(emulated.asarray, regression(40, 12))
    with record() as activity:
        KNeighborsRegressor().fit(X, y).predict(X[:2])
    assert activity.launches == {"scan_rows": 1}


def test_tiles_fit_the_free_memory(emulated, monkeypatch):
    like = emulated.zeros(1, dtype=emulated.float32)
    monkeypatch.setattr(device_array.Device, "mem_info", (2**20, 2**31))
    assert 2**16 <= 4 * tiles.product_cells(like) < 2**20
    assert 2**16 <= tiles.BYTES_PER_CELL * tiles.tile_cells(like) < 2**20
