import pickle

import array_api_compat
import array_api_strict
import numpy as np
import pytest

from gpureg.ops.devices import backend_of, contiguous, namespace, to_numpy, to_place_of
from tests.cuda.activity import record


def test_arrays_go_to_each_backend_and_back(xp, backend):
    values = np.arange(6.0).reshape(2, 3)
    array = xp.asarray(values)
    assert backend_of(array) == {"numpy": "cpu", "strict": "portable"}.get(backend, "cuda")
    total = contiguous(array.T) + to_place_of(values.T, array) + xp.ones(2)
    np.testing.assert_array_equal(to_numpy(total), 2 * values.T + 1)


def test_it_is_an_array_api_namespace(emulated):
    array = emulated.zeros(2)
    assert array_api_compat.is_array_api_obj(array)
    assert namespace(array) is emulated
    assert emulated.ones(1, device=array_api_compat.device(array)).device is array.device
    missing = {name for name in array_api_strict.__all__ if not hasattr(emulated, name)}
    own = {name for name in missing if "strict" in name.lower()} | {"Device", "__version__"}
    assert missing - own == {"fft", "from_dlpack"}


def test_a_single_number_stays_on_the_device(emulated):
    x = emulated.arange(4.0)
    with record() as activity:
        results = emulated.sum(x), x[1], emulated.count_nonzero(x), np.float64(2) * x[3] / 0
    assert not activity.waits
    assert [float(result.get()) for result in results] == [6, 1, 3, np.inf]


def test_an_element_is_a_view_and_an_upload_is_a_copy(emulated):
    values = np.zeros(2)
    x = emulated.asarray(values)
    first = x[0]
    x += 1
    assert float(first) == 1
    assert values[0] == 0
    assert emulated.asarray(x) is x
    assert emulated.astype(x, x.dtype, copy=False) is x


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: x + np.ones(3),
        lambda xp, x: np.ones(3) + x,
        lambda xp, x: x * [1, 2, 3],
        lambda xp, x: np.asarray(x),
        lambda xp, x: np.exp(x),
        lambda xp, x: x[np.arange(2)],
        lambda xp, x: x[: xp.asarray(1)],
        lambda xp, x: x.__setitem__(..., np.ones(3)),
        lambda xp, x: range(xp.asarray(1)),
        lambda xp, x: xp.concat([x, np.ones(1)]),
        lambda xp, x: xp.sum([1.0, 2.0]),
        lambda xp, x: xp.where(True, x, x),
        lambda xp, x: xp.max(x, initial=0),
        lambda xp, x: xp.add(x, x, where=x > 0),
        lambda xp, x: xp.take(x, xp.asarray([0]), mode="clip"),
        lambda xp, x: xp.cumsum(x),
    ],
)
def test_misuse_is_refused(emulated, misuse):
    with pytest.raises(TypeError):
        misuse(emulated, emulated.ones(3))


def test_what_cupy_would_wrap_around_is_an_error(emulated):
    with pytest.raises(IndexError):
        emulated.take(emulated.ones(3), emulated.asarray([3]))


def test_a_number_must_fit_the_loop_that_cupy_picks(emulated):
    codes = emulated.zeros(2, dtype=emulated.uint8)
    with pytest.raises(OverflowError):
        emulated.where(codes > 0, codes, -1)


def test_floats_are_no_more_exact_than_cupys(emulated):
    values = np.array([1.0, 2.0**-53, 2.0**-53])
    assert float(emulated.sum(emulated.asarray(values))) > values.sum()
    values = np.arange(20.0)
    assert (
        0 < np.abs(emulated.exp(emulated.asarray(values)).get() / np.exp(values) - 1).max() < 1e-15
    )
    maxima = emulated.zeros(1)
    emulated.maximum.at(maxima, emulated.asarray([0]), emulated.asarray([0.1]))
    assert maxima.get()[0] == np.float64(np.float32(0.1))


def test_undefined_values_are_poison(emulated):
    assert np.isnan(emulated.empty(3).get()).all()
    assert (emulated.empty(3, dtype=emulated.int32).get() > 10**9).all()
    x = emulated.zeros(3)
    x[emulated.asarray([0, 0, 1, 1])] = emulated.asarray([1.0, 2.0, 3.0, 3.0])
    np.testing.assert_array_equal(x.get(), [np.nan, 3, 0])


@pytest.mark.parametrize(
    "wait",
    [
        lambda xp, x: bool(x[0]),
        lambda xp, x: int(x[0]),
        lambda xp, x: x.get(),
        lambda xp, x: x[x > 1],
        lambda xp, x: xp.nonzero(x),
        lambda xp, x: xp.unique_counts(x).counts,
        lambda xp, x: xp.repeat(x, x),
        lambda xp, x: xp.clip(x, 0, 1),
        lambda xp, x: pickle.dumps(x),
    ],
)
def test_waits_are_counted(emulated, wait):
    with record() as activity:
        wait(emulated, emulated.arange(3))
    assert activity.waits.total() == 1


def test_copies_are_measured(emulated):
    with record() as activity:
        x = emulated.asarray(np.ones(10, dtype=np.float32))
        float(emulated.sum(emulated.repeat(x, 2)))
        x[:5].get()
    assert activity.to_device == [40]
    assert activity.to_host == [4, 20]
    assert activity.waits == {"float": 1, "get": 1}
