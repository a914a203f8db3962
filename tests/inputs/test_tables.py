import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy import nan
from numpy.testing import assert_array_equal

from gpureg.ops.devices import place_of, to_numpy
from tests.inputs.reader import Reader

KINDS = {
    "int": ([3, None, -1], [3, nan, -1]),
    "float": ([0.1, None, nan], [0.1, nan, nan]),
    "bool": ([True, None, False], [1, nan, 0]),
    "decimal": ([Decimal("1.25"), None, Decimal("-2.5")], [1.25, nan, -2.5]),
    "text": (["pear", None, "apple"], [1, nan, 0]),
    "category": (pa.array(["z", None, "é"]).dictionary_encode(), [0, nan, 1]),
    "date": ([dt.date(1970, 1, 2), None, dt.date(1969, 12, 31)], [86400, nan, -86400]),
    "datetime": ([dt.datetime(1970, 1, 1, 0, 1, 0, 500000), None, None], [60.5, nan, nan]),
    "zoned": (pa.array([1, None, 2], pa.timestamp("s", "Asia/Tokyo")), [1, nan, 2]),
    "duration": ([dt.timedelta(minutes=1), None, dt.timedelta(seconds=-0.5)], [60, nan, -0.5]),
    "time": ([dt.time(1, 0, 1), None, dt.time(0, 0, 0, 250000)], [3601, nan, 0.25]),
    "null": ([None] * 3, [nan] * 3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_column_reads_the_same_in_every_library(frame, kind):
    values, expected = KINDS[kind]
    reader = Reader().fit(frame(a=values, b=[1, 2, 3]))
    assert_array_equal(reader.matrix_, np.c_[expected, [1, 2, 3]])
    assert reader.matrix_.flags.c_contiguous
    assert reader.feature_names_in_.tolist() == ["a", "b"]
    assert reader.is_categorical_.tolist() == [kind in ("text", "category"), False]
    assert_array_equal(reader.read(pa.table({"a": values, "b": [1, 2, 3]})), reader.matrix_)
    for dtype in (pa.null(), pa.float64(), pa.string(), pa.int8(), pa.timestamp("us")):
        assert_array_equal(reader.read(frame(a=pa.array([None], dtype), b=[7.0])), [[nan, 7]])


def test_categories_are_matched_by_value(frame):
    own_coding = pd.Categorical(["b", "c", "a"], categories=["c", "unused", "b", "a"])
    reader = Reader().fit(pd.DataFrame({"x": own_coding}))
    assert reader.categories_[0].tolist() == ["a", "b", "c"]
    texts = ["unused", "c", None, "a", "zz"]
    chunks = pa.chunked_array([pa.array(p).dictionary_encode() for p in (texts[:2], texts[2:])])
    for values in (texts, chunks):
        assert_array_equal(reader.read(frame(x=values))[:, 0], [nan, 2, nan, 0, nan])


@pytest.mark.parametrize("seed", range(3))
def test_many_levels_agree_with_a_dictionary(frame, seed):
    texts = np.random.default_rng(seed).integers(0, 3000, 6000).astype(str).tolist()
    coded = pa.array(texts).dictionary_encode()
    reader = Reader().fit(frame(x=coded[:3000]))
    position = {text: code for code, text in enumerate(sorted(set(texts[:3000])))}
    assert_array_equal(reader.read(frame(x=coded))[:, 0], [position.get(t, nan) for t in texts])


def test_integer_categories_may_arrive_as_other_numbers(frame):
    reader = Reader().fit(pd.DataFrame({"x": pd.Categorical([30, 10, 20])}))
    for values in ([20, 40, None], [20.0, 20.5, nan], pa.array([20, 5, None]).dictionary_encode()):
        assert_array_equal(reader.read(frame(x=values))[:, 0], [1, nan, nan])


def test_pandas_own_dtypes():
    table = pd.DataFrame(
        {
            "int": pd.array([1, None], "Int16"),
            "bool": pd.array([None, True], "boolean"),
            "float": pd.array([0.5, None], "Float32"),
            "string": pd.array([None, "a"], "string[python]"),
            "cut": pd.cut([1, 9], [0, 5, 10]),
            "period": pd.PeriodIndex(["1970-02", None], freq="M"),
            "sparse": pd.arrays.SparseArray([0, 4]),
            "objects": np.array([pd.NA, np.float32(2)], object),
        }
    )
    expected = [[1, nan, 0.5, nan, 0, 31 * 86400, 0, nan], [nan, 1, nan, 0, 1, nan, 4, 2]]
    assert_array_equal(Reader().fit(table).matrix_, expected)


def test_an_instant_is_one_number_in_any_unit_and_zone(frame):
    ticks = np.random.default_rng(0).integers(-(10**12), 2 * 10**12, 50)
    instants = pa.array(ticks, pa.timestamp("ms", "UTC"))
    reader = Reader().fit(pa.table({"t": instants}))
    np.testing.assert_allclose(reader.matrix_[:, 0], ticks / 1000, rtol=1e-15)
    for unit, zone in [("us", "America/New_York"), ("ns", "Asia/Tokyo")]:
        moved = instants.cast(pa.timestamp(unit, zone))
        assert_array_equal(reader.read(frame(t=moved)), reader.matrix_)


@pytest.mark.parametrize(
    ("fitted", "later"),
    [("text", "int"), ("int", "text"), ("date", "int"), ("zoned", "date"), ("time", "duration")],
)
def test_a_changed_kind_is_refused(frame, fitted, later):
    reader = Reader().fit(frame(a=KINDS[fitted][0]))
    with pytest.raises(ValueError, match=r"Column 'a' of X holds .* but held .* in fit"):
        reader.read(frame(a=KINDS[later][0]))


@pytest.mark.parametrize("choice", [[1], np.array([1]), [False, True]])
def test_array_categories_stay_on_their_device(xp, choice):
    X = np.array([[0.5, 7], [1.5, -2], [nan, nan], [2.5, 7]])
    given = xp.asarray(X.copy())
    reader = Reader(choice).fit(given)
    assert place_of(reader.matrix_) == place_of(given)
    assert_array_equal(to_numpy(reader.matrix_), [[0.5, 1], [1.5, 0], [nan, nan], [2.5, 1]])
    assert_array_equal(to_numpy(given), X)
    assert reader.categories_[0] is None
    assert reader.categories_[1].tolist() == [-2, 7]
    later = reader.read(xp.asarray(np.array([[1, 7], [2, 8]])))
    assert_array_equal(to_numpy(later), [[1, 1], [2, nan]])


@pytest.mark.parametrize("choice", ["auto", 0, [2], [-1], ["c"], [True], [0.5], None, ["b"]])
def test_bad_categorical_features(choice):
    with pytest.raises(ValueError, match="categorical_features"):
        Reader(choice).fit(pl.DataFrame({"a": ["x"], "b": [1]}))


def test_lists_of_mixed_rows():
    reader = Reader().fit([[1.5, "b", None], [None, "a", True]])
    assert_array_equal(reader.matrix_, [[1.5, 1, nan], [nan, 0, 1]])
    assert_array_equal(reader.read([[2, "b", False]]), [[2, 1, 0]])


def test_float32_only_where_exact():
    narrow = {"a": np.float32([0.1]), "b": np.int16([3]), "c": ["x"], "d": [True]}
    assert Reader().fit(pd.DataFrame(narrow)).matrix_.dtype == np.float32
    wide = Reader().fit(pd.DataFrame(narrow | {"e": np.int32([20240301])})).matrix_
    assert wide[0].tolist() == [float(np.float32(0.1)), 3, 0, 1, 20240301]


def test_huge_integers_never_merge():
    huge = [2**60 + 1, 2**60, None]
    for table in (pl.DataFrame({"id": huge}), pd.DataFrame({"id": pd.array(huge, "Int64")})):
        with pytest.raises(ValueError, match=r"'id'.*2\*\*53"):
            Reader().fit(table)
        assert_array_equal(Reader(["id"]).fit(table).matrix_[:, 0], [1, 0, nan])
    with pytest.raises(ValueError, match=r"Column 0.*2\*\*53"):
        Reader().fit(np.array([huge[:2]]).T)
    assert Reader().fit(np.array([[2**60], [2**61]])).matrix_[1, 0] == 2.0**61


@pytest.mark.parametrize("choice", [None, ["b"]])
def test_infinity_is_refused_by_name(frame, choice):
    with pytest.raises(ValueError, match="infinity in row 1, column 'b'"):
        Reader(choice).fit(frame(a=[1, 2], b=[nan, -np.inf]))


def test_changed_names_are_reported(frame):
    reader = Reader().fit(frame(a=[1], b=[2]))
    with pytest.raises(ValueError, match=r"same order(.|\n)*Column 0 is 'b', but was 'a'"):
        reader.read(frame(b=[1], a=[2]))
    with pytest.raises(ValueError, match="unseen at fit time:\n- c\n"):
        reader.read(frame(a=[1], c=[2]))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        reader.read(np.ones((1, 2)))
    assert not hasattr(reader.fit(np.ones((1, 2))), "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        reader.read(frame(a=[1], b=[2]))


@pytest.mark.parametrize("names", [[0, 1], [2020, "a"], [("a", 1), ("a", 2)]])
def test_names_that_are_not_strings_keep_their_order_too(names):
    table = pd.DataFrame([[1, 2.5]], columns=names)
    reader = Reader().fit(table)
    assert_array_equal(reader.read(table.to_numpy()), [[1, 2.5]])
    with pytest.raises(ValueError, match="Column 0 is"):
        reader.read(table[names[::-1]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), r"more than one column named \['a'\]"),
        (pa.table([[1], [2]], names=["a", "a"]), "'a'"),
        (pd.DataFrame({"a": [1.5, "?"]}), "'a' of X holds values of type float, str"),
        (pl.DataFrame({"a": [[1]]}), "'a' of X has the nested dtype"),
        (pl.LazyFrame({"a": [1]}), "Collect"),
        (pl.DataFrame({"a": ["x"]}).clear(), "0 sample"),
        (pa.table({"a": ["x"]}).slice(0, 0), "0 sample"),
        (pd.Series([1, 2]), "must be 2D"),
        (np.array([[1.5, "a"]]), "cannot be told from text"),
        (np.array([[1j]]), "Complex data"),
        (scipy.sparse.csr_array(np.eye(2)), "sparse.*toarray"),
    ],
)
def test_unusable_input_is_refused_with_the_cause(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Reader().fit(X)


def test_a_column_that_was_empty_in_fit_may_hold_anything_later(frame):
    reader = Reader().fit(frame(a=pa.array([None, None], pa.float64()), b=[1.0, 2.0]))
    assert_array_equal(reader.read(frame(a=["x"], b=[3.0])), [[nan, 3]])


def test_dtypes_of_polars_and_arrow_alone():
    enum = pl.Series(["b", None, "a"], dtype=pl.Enum(["z", "b", "a"]))
    table = pl.DataFrame({"enum": enum, "wide": pl.Series([1, 2, None], dtype=pl.Int128)})
    reader = Reader().fit(table)
    assert_array_equal(reader.matrix_, [[1, 1], [nan, 2], [0, nan]])
    for text in (pa.string_view(), pa.large_string()):
        batch = pa.record_batch({"enum": pa.array(["b"], text), "wide": np.float16([2])})
        assert_array_equal(reader.read(batch), [[1, 2]])
    assert_array_equal(reader.read(table.cast({"wide": pl.Int8}).to_arrow()), reader.matrix_)
