import numpy as np
import pytest

from gpureg.ops.cuda.compiler import blocks_for, launch
from tests.cuda import toy_kernels as toys
from tests.cuda import toy_rules
from tests.cuda.activity import record
from tests.cuda.emulator import BuildError, KernelError, LaunchError, thread_order


def test_rules_agree_with_their_array_form(cuda):
    values = np.random.default_rng(0).normal(0, 50, 1000)
    rounded, hashes = cuda.empty(1000), cuda.empty(1000, dtype=cuda.int64)
    launch(toys.apply_rules, blocks_for(300, 64), 64, cuda.asarray(values), rounded, hashes)
    expected = toy_rules.steps_and_hash(values)
    np.testing.assert_array_equal(rounded.get(), expected[0])
    np.testing.assert_array_equal(hashes.get(), expected[1])


@pytest.mark.parametrize(("real", "whole"), [(np.float32, np.int32), (np.float64, np.int64)])
def test_arithmetic_is_numpys(cuda, real, whole):
    x, n = np.linspace(-3, 3, 64, dtype=real), np.arange(-32, 32, dtype=whole)
    floats, ints = cuda.empty((64, 3)), cuda.empty((64, 3), dtype=cuda.int64)
    launch(toys.arithmetic, 2, 32, cuda.asarray(x), cuda.asarray(n), floats, ints)
    expected = [
        np.exp(x) + np.sqrt(abs(x)) + np.log(abs(x)) + abs(x) ** 1.5,
        x + np.maximum(x, 0) + np.floor(x),
        np.where(x < 0, np.nan, x),
    ]
    np.testing.assert_allclose(floats.get().T, expected, atol=1e-4)
    np.testing.assert_array_equal(ints.get().T, [n // 7, n % 7, np.minimum(abs(n), 3) + n + 1])


def test_histogram_in_dynamic_shared_memory_on_a_2d_grid(cuda):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 200, (3000, 3), dtype=np.uint8)
    weights = rng.integers(-(2**50), 2**50, 3000)
    sums = cuda.zeros((3, 200), dtype=cuda.int64)
    args = cuda.asarray(codes), cuda.asarray(weights).view(np.uint64), sums.view(np.uint64)
    launch(toys.histogram, (4, 3), 96, *args, shared_bytes=200 * 8)
    expected = np.zeros((3, 200), dtype=np.int64)
    np.add.at(expected, (np.arange(3), codes), weights[:, None])
    np.testing.assert_array_equal(sums.get(), expected)


@pytest.mark.parametrize("threads", [20, 96, 1024])
def test_scan_with_shuffles_and_barriers(cuda, threads):
    values = np.random.default_rng(0).integers(-(2**40), 2**40, (3, threads))
    sums = cuda.empty(values.shape, dtype=cuda.int64)
    launch(toys.scan_rows, 3, threads, cuda.asarray(values), sums)
    np.testing.assert_array_equal(sums.get(), values.cumsum(axis=1))


def test_each_shuffle_reads_the_right_lane(cuda):
    i = np.arange(64)
    out = cuda.empty((3, 64), dtype=cuda.float32)
    launch(toys.shuffles, 1, 64, cuda.asarray(i, dtype=cuda.float32), out)
    np.testing.assert_array_equal(out.get(), [i // 8 * 8 + 3, i + 2 * (i % 32 < 30), i ^ 5])


def test_atomics(cuda):
    cells = cuda.zeros(4, dtype=cuda.int32)
    launch(toys.atomics, 2, 32, cuda.arange(-10, 54, dtype=cuda.int32), cells)
    assert cells.get().tolist() == [-10, 53, 1, 1]


def test_strided_arrays_and_scalars(cuda):
    cube = np.arange(96.0).reshape(4, 6, 4)
    moved = cuda.asarray(cube)
    launch(toys.scale_cube, (2, 1), (2, 3), moved[:, ::2], np.float32(0.5), cuda.ones(()), True)
    cube[:, ::2] = -(cube[:, ::2] * 0.5 + 1)
    np.testing.assert_array_equal(moved.get(), cube)


def test_a_removed_barrier_shows_in_one_order(emulated):
    def is_right(order, use_barrier):
        values = emulated.arange(64.0)
        with thread_order(order):
            launch(toys.take_previous, 1, 64, values, use_barrier)
        return values.get().tolist() == [0, *range(63)]

    assert is_right("forward", True)
    assert is_right("backward", True)
    assert is_right("forward", False)
    assert not is_right("backward", False)


def test_unset_shared_memory_is_poison(emulated):
    out = emulated.zeros(1, dtype=emulated.float32)
    launch(toys.read_shared, 1, 1, out, 3)
    assert np.isnan(out.get()[0])


def test_indices_are_checked(emulated):
    with pytest.raises(KernelError, match="index 4 is out of bounds for shared memory of size 4"):
        launch(toys.read_shared, 1, 1, emulated.zeros(1, dtype=emulated.float32), 4)
    for row, column in [(0, 3), (2, 0), (-1, 0)]:
        with pytest.raises(KernelError, match=r"read_cell.*out of bounds for an axis"):
            launch(toys.read_cell, 1, 1, emulated.zeros((2, 3)), row, column)


@pytest.mark.parametrize("name", ["return_before_barrier", "two_barriers", "half_warp_shuffle"])
def test_divergence_is_an_error_that_leaves_the_emulator_usable(emulated, name):
    with pytest.raises(KernelError, match="divergent"):
        launch(getattr(toys, name), 1, 64, emulated.zeros(40))
    values = emulated.arange(64.0)
    launch(toys.take_previous, 1, 64, values, True)
    assert values.get().tolist() == [0, *range(63)]


@pytest.mark.parametrize("name", ["offset_by_assignment", "offset_by_update"])
def test_a_narrowed_offset_does_not_build(emulated, name):
    with pytest.raises(BuildError, match="-Werror=conversion"):
        launch(getattr(toys, name), 1, 1, emulated.zeros(1, dtype=np.int32), emulated.zeros(1))


def test_inverting_a_bool_does_not_build(emulated):
    with pytest.raises(BuildError, match="bool-operation"):
        launch(toys.invert_flag, 1, 1, emulated.ones(1, dtype=emulated.bool))


@pytest.mark.parametrize(
    ("blocks", "threads", "shared_bytes"),
    [(1, 1025, 0), (1, (64, 32), 0), (1, 0, 0), ((1, 65536), 1, 0), (-1, 1, 0), (1, 1, 49150)],
)
def test_launch_limits(emulated, blocks, threads, shared_bytes):
    out = emulated.zeros(1, dtype=emulated.float32)
    with pytest.raises(LaunchError):
        launch(toys.read_shared, blocks, threads, out, 0, shared_bytes=shared_bytes)


@pytest.mark.parametrize("argument", [np.zeros(1), None, (1, 2), [0]])
def test_arguments_are_device_arrays_or_scalars(emulated, argument):
    with pytest.raises(TypeError, match=r"host array|Unsupported type"):
        launch(toys.read_shared, 1, 1, emulated.zeros(1), argument)


def test_launches_are_counted_and_an_empty_grid_is_none(emulated):
    with record() as activity:
        for blocks in (0, 1, (3, 0), 2):
            launch(toys.read_cell, blocks, 1, emulated.zeros((2, 3)), 0, 0)
    assert activity.launches == {"read_cell": 2}
    assert not activity.waits
