import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

CONVERTERS = {
    "pandas": lambda table: table.to_pandas(),
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-object": lambda table: pd.DataFrame(table.to_pydict(), dtype=object),
    "polars": pl.from_arrow,
    "arrow": lambda table: table,
}


@pytest.fixture(params=CONVERTERS)
def frame(request):
    """Build a dataframe from named columns, in each library."""
    return lambda **columns: CONVERTERS[request.param](pa.table(columns))
