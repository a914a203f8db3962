"""Pairing the partitions of X with those of y, and refusing bad ones."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

from gpureg import GradientBoostingRegressor, ScaledRegressor, compare
from tests.distributed.clusters import N_ROWS, assert_same_trees, cut, rows

pytestmark = pytest.mark.usefixtures("client")

X, Y = rows()
FRAME = pd.DataFrame(X, columns=list("abcde")).assign(y=Y)


def fit(*args, **kwargs):
    model = GradientBoostingRegressor(n_estimators=1, max_depth=3, max_bins=15, random_state=0)
    return model.fit(*args, **kwargs)


@pytest.mark.parametrize("y", [cut(Y, (0, 5, 5, 2000, N_ROWS)), cut(FRAME["y"], (0, N_ROWS)), Y])
def test_other_partitions_of_y_are_aligned(y):
    assert_same_trees(fit(da.from_array(X, (999, 2)), y), fit(X, Y))


def test_unknown_sizes_and_files_of_different_lengths(tmp_path):
    (tmp_path / "X").mkdir()
    (tmp_path / "y").mkdir()
    for name, columns, step in (("X", list("abcde"), 1000), ("y", ["y"], 700)):
        for first in range(0, N_ROWS, step):
            part = FRAME[columns].iloc[first : first + step]
            part.to_parquet(tmp_path / name / f"{first:04}.parquet", index=False)
    lazy, y = dd.read_parquet(tmp_path / "X"), dd.read_parquet(tmp_path / "y")["y"]
    with pytest.raises(ValueError, match=r"If the positions are right, pass y\.values"):
        fit(lazy, y)
    assert_same_trees(fit(lazy, y.values), fit(X, Y))
    assert_same_trees(fit(lazy.to_dask_array(), y), fit(X, Y))


def test_x_and_y_of_one_shuffled_frame_stay_together():
    frame = dd.from_pandas(FRAME.assign(key=np.arange(N_ROWS) % 7), 4)
    frame = frame.shuffle("key", ignore_index=True)
    # Without draws of rows, the order of the rows does not matter.
    assert_same_trees(fit(frame[list("abcde")], frame["y"]), fit(X, Y))


def test_rows_in_another_order_are_refused():
    y = cut(FRAME["y"].sort_values())
    with pytest.raises(ValueError, match="X and y have different index labels"):
        fit(cut(FRAME[["a", "b"]]), y)


def test_y_in_memory_is_held_to_the_labels_of_x():
    shuffled = FRAME.rename(index=str).sample(frac=1, random_state=0)
    lazy, y = shuffled[list("abcde")], shuffled["y"]
    assert_same_trees(fit(dd.from_pandas(lazy, 3, sort=False), y), fit(X, Y))
    with pytest.raises(ValueError, match="X and y have different index labels"):
        fit(dd.from_pandas(lazy, 3), y)  # This sorts X by its index.


def test_x_and_y_that_were_shuffled_apart_are_refused():
    frame = dd.from_pandas(FRAME.assign(key=np.arange(N_ROWS) % 7), 4)
    lazy, y = (frame.shuffle("key", npartitions=n).reset_index(drop=True) for n in (2, 3))
    with pytest.raises(ValueError, match="X and y have different index labels"):
        fit(lazy[["a", "b"]], y["y"])


def test_arrays_of_separate_merges_are_refused(tmp_path):
    dd.from_pandas(FRAME.assign(key=np.arange(N_ROWS) % 7), 4).to_parquet(tmp_path)
    keys = dd.from_pandas(pd.DataFrame({"key": np.arange(7)}), 3)
    merged = dd.read_parquet(tmp_path).merge(keys, on="key", broadcast=False)
    with pytest.raises(ValueError, match="their own run of a merge or a shuffle"):
        fit(merged[list("abcde")].to_dask_array(), merged["y"].to_dask_array())
    merged = merged.persist()
    assert_same_trees(fit(merged[list("abcde")].values, merged["y"].values), fit(X, Y))


def test_partitions_that_change_between_passes_are_refused():
    rolled = cut(X).map_blocks(lambda b: np.random.default_rng().permutation(b), meta=X[:0])
    with (
        dask.config.set({"gpureg.worker-memory": "70 kB"}),
        pytest.raises(ValueError, match="other rows, or another order"),
    ):
        fit(rolled, Y)


def test_blocks_of_different_dtypes_are_widened():
    wide = X.astype(float)
    wide[1000:] += 1e-10
    parts = map(dask.delayed, (X[:1000], wide[1000:]))
    blocks = [da.from_delayed(part, (np.nan, 5), float) for part in parts]
    assert_same_trees(fit(da.concatenate(blocks), Y), fit(wide, Y))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((cut(X), cut(Y)[:-1]), "X has 3000 rows, but y has 2999"),
        ((cut(X), cut(Y), np.ones(4)), "X has 3000 rows, but sample_weight has 4"),
        ((cut(X), np.where(np.arange(N_ROWS) == 702, np.nan, Y)), "partition 5: y .* NaN in row 1"),
        ((cut(X), da.ma.masked_equal(cut(Y, (0, 5, N_ROWS)), Y[3])), "y .* NaN in row 2"),
        ((cut(X), Y, np.zeros(N_ROWS)), "Every sample_weight is zero"),
        ((cut(X), None), "requires y to be passed"),
        ((cut(X)[:0], Y[:0]), "X has 0 sample"),
        ((cut(Y), Y), "X must be 2D"),
        ((cut(X), Y * 1e200), "y has values beyond"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(ValueError, match=message):
        fit(*given)


def test_a_spread_eval_set_needs_spread_rows():
    with pytest.raises(ValueError, match="In eval_set: It is a Dask collection, but X is not"):
        fit(X, Y, eval_set=(cut(X), cut(Y)))


def test_one_lazy_number_is_no_weight():
    with pytest.raises(TypeError, match="sample_weight must be a Dask array, dataframe or series"):
        fit(cut(X), Y, cut(Y).max())


@pytest.mark.parametrize("data", [X, FRAME[["a", "b"]]], ids=["array", "dataframe"])
def test_scaling_and_comparing_need_rows_in_memory(data):
    model = ScaledRegressor(DummyRegressor())
    for call in (lambda: model.fit(cut(data), Y), lambda: model.fit(data, Y).predict(cut(data))):
        with pytest.raises(TypeError, match=r"X is a Dask collection.* pass X\.compute\(\)"):
            call()
    with pytest.raises(TypeError, match=r"compare works in memory\. Pass a sample"):
        compare(cut(data), cut(Y))
    for call in (model.fit, compare):
        with pytest.raises(TypeError, match=r"y is a Dask collection.* pass y\.compute\(\)"):
            call(data, cut(Y))
