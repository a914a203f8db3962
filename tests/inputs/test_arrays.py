import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpureg.inputs.arrays import check_features, check_targets, check_weights
from gpureg.ops.devices import to_numpy
from tests.inputs.reader import Reader

X = np.zeros((2, 1))


def test_numeric_columns_of_any_dtype(frame):
    table = frame(a=[1, 2], b=[True, False], c=[Decimal("0.5"), Decimal(2)], d=[0.1, 0.2])
    matrix = check_features(Reader(), table, reset=True)
    assert_array_equal(matrix, [[1, 1, 0.5, 0.1], [2, 0, 2, 0.2]])


@pytest.mark.parametrize(
    ("values", "transformer"),
    [
        (["x", "y"], "OneHotEncoder"),
        ([dt.date(2024, 1, 1)] * 2, "FunctionTransformer"),
        ([1, None], "SimpleImputer"),
        (pa.array([None, None], pa.string()), "SimpleImputer"),
    ],
)
def test_other_columns_name_the_transformer(frame, values, transformer):
    with pytest.raises(ValueError, match=f"'b'.*{transformer}"):
        check_features(Reader(), frame(a=[1, 2], b=values), reset=True)


def test_layouts_and_dtypes_give_a_clean_matrix():
    base = np.arange(24.0).reshape(4, 6)
    for given in (base[::2, ::-1], np.asfortranarray(base), base.astype(">f4"), base.astype("u1")):
        matrix = check_features(Reader(), given, reset=True)
        assert matrix.flags.c_contiguous
        assert matrix.dtype in (np.float32, np.float64)
        assert_array_equal(matrix, given)


def test_a_clean_array_is_not_copied():
    assert check_features(Reader(), X, reset=True) is X
    assert Reader().fit(X).matrix_ is X


def test_a_bad_value_is_found_in_a_late_row(xp):
    matrix = np.zeros((100_000, 3), np.float32)
    matrix[-1, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 99999, column 2"):
        check_features(Reader(), xp.asarray(matrix), reset=True)


def test_a_list_of_targets_goes_to_the_device_of_x(xp):
    assert_array_equal(to_numpy(check_targets([1, 2], xp.asarray(X), multi_output=False)), [1, 2])


@pytest.mark.parametrize(
    "series",
    [
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: pd.Series(v, dtype="category"),
        pl.Series,
        pa.array,
        lambda v: pa.chunked_array([v]),
        lambda v: np.array(v, object),
        list,
    ],
)
def test_targets_and_weights_from_series(series):
    assert_array_equal(check_targets(series([3, 1]), X, multi_output=False), [3.0, 1.0])
    assert_array_equal(check_weights(series([0, 2]), X), [0.0, 2.0])
    with pytest.raises(ValueError, match="y contains NaN in row 1"):
        check_targets(series([3, None]), X, multi_output=False)


def test_targets_from_a_frame(frame):
    targets = check_targets(frame(a=[1, 2], b=[0.5, 3]), X, multi_output=True)
    assert_array_equal(targets, [[1, 0.5], [2, 3]])
    with pytest.raises(ValueError, match="Column 'b' of y holds text"):
        check_targets(frame(a=[1, 2], b=["x", "y"]), X, multi_output=True)
