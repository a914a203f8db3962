"""cuDF input, on a mock of the methods that gpureg calls, written from the source of cuDF 26.10."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpureg
from gpureg.ops.devices import place_of, to_numpy
from tests.inputs.reader import Reader
from tests.inputs.test_device_tables import assert_same_reading, houses


@pytest.fixture
def cudf(emulated, monkeypatch):
    class Frame:
        def __init__(self, host):
            self._host, self.shape = host, host.shape

        def head(self, n):
            return type(self)(self._host.head(n))

        def isna(self):
            return type(self)(self._host.isna().astype("boolean"))  # As from a nullable dtype.

        def astype(self, dtype):
            return type(self)(self._host.astype(dtype))

        def to_cupy(self):
            assert not self._host.isna().any(axis=None), "cuDF needs nulls to be filled"
            assert all(isinstance(dtype, np.dtype) for dtype in pd.DataFrame(self._host).dtypes)
            return emulated.asarray(self._host.to_numpy())

    class DataFrame(Frame):
        columns = property(lambda self: self._host.columns)

        def __getitem__(self, name):
            return Series(self._host[name])

    class Series(Frame):
        _filled_dtype = None
        dtype = property(lambda self: self._host.dtype)
        null_count = property(lambda self: int(self._host.isna().sum()))

        @property
        def dt(self):
            return SimpleNamespace(tz_convert=lambda tz: Series(self._host.dt.tz_convert(tz)))

        def fillna(self, value):
            return Series(self._host.fillna(value).astype(self._filled_dtype or self.dtype))

        def astype(self, dtype, copy=None):
            if not self.null_count:
                return Series(self._host.astype(dtype))
            # In cuDF, a column of a NumPy dtype can hold nulls too.
            cast = Series(self._host.astype(dtype).convert_dtypes().mask(self._host.isna()))
            cast._filled_dtype = dtype
            return cast

        def factorize(self):
            codes, levels = self._host.factorize()
            return emulated.asarray(codes), SimpleNamespace(to_pandas=levels.copy)

    module = SimpleNamespace(DataFrame=DataFrame, Series=Series)
    monkeypatch.setitem(sys.modules, "cudf", module)
    return module


def test_every_kind_of_column_reads_as_in_pandas(cudf):
    instants = pd.to_datetime([1500, None, -7], unit="ms")
    X = pd.DataFrame(
        {
            "float": np.float32([0.5, np.nan, 2]),
            "int": pd.array([3, None, -1], "Int64"),
            "whole": [1, 2, 3],
            "bool": pd.array([True, None, False]),
            "text": ["pear", None, "apple"],
            "category": pd.Categorical([7, None, 5], [9, 7, 5]),
            "date": instants,
            "zoned": instants.tz_localize("Asia/Tokyo"),
            "arrow": instants[[0, 2, 2]]
            .tz_localize("UTC")
            .astype("timestamp[ms, tz=UTC][pyarrow]"),
            "duration": instants - instants[0],
        }
    )
    assert_same_reading(Reader().fit(cudf.DataFrame(X)), Reader().fit(X))


def test_the_rows_stay_on_the_device(cudf, emulated):
    from tests.cuda.activity import record

    X, y = houses(200)
    model = gpureg.DecisionTreeRegressor(max_depth=3, random_state=0)
    with record() as activity:
        found = model.fit(cudf.DataFrame(X), cudf.Series(y)).predict(cudf.DataFrame(X))
        again = model.predict(gpureg.to_device(cudf.DataFrame(X), emulated))
    assert max(activity.to_host) < 200
    assert place_of(found) == place_of(emulated.zeros(1))
    assert_array_equal(to_numpy(found), model.fit(X, y).predict(X))
    assert_array_equal(to_numpy(again), to_numpy(found))
