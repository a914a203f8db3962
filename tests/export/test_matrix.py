"""The matrix that exports take, and the models that every export refuses."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.tree
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import gpureg
from gpureg import export
from tests.export.tables import MODELS, new_rows, raw_table


def test_the_description_is_enough_to_build_the_matrix():
    model, X = MODELS["tree"](max_depth=2).fit(*raw_table()), new_rows()
    columns, built = export.describe_columns(model), []
    assert [column["holds"] for column in columns] == ["numbers", "text", "text", "text", "dates"]
    assert len(set(columns[3]["codes"])) <= 255 < len(columns[3]["categories"])
    for column in columns:
        values = X[column["name"]]
        if "codes" in column:
            values = values.map(dict(zip(column["categories"], column["codes"], strict=True)))
        elif column["holds"] == "dates":
            values = (values - pd.Timestamp(0)).dt.total_seconds()
        built.append(values.to_numpy(float))
    for table in (X, pl.from_pandas(X)):
        assert_array_equal(export.to_matrix(model, table), np.column_stack(built), strict=True)


def test_the_matrix_is_checked_like_x_and_is_a_copy():
    X = np.arange(8.0).reshape(4, 2)
    model = MODELS["tree"]().fit(X, X[:, 0])
    assert not np.shares_memory(export.to_matrix(model, X), X)
    with pytest.raises(ValueError, match="expecting 2 features"):
        export.to_matrix(model, X[:, :1])


@pytest.mark.parametrize("name", export.__all__)
def test_only_fitted_tree_models_are_taken(name):
    X, y = np.arange(6.0)[:, None], np.arange(6.0)
    function = getattr(export, name)
    function = partial(function, X=X) if name in ("explain", "to_matrix") else function
    for model in (gpureg.KNeighborsRegressor(), gpureg.SVR(), sklearn.tree.DecisionTreeRegressor()):
        with pytest.raises(TypeError, match=f"{name} takes gpureg's .* got {type(model).__name__}"):
            function(model.fit(X, y))
    for make in MODELS.values():
        with pytest.raises(NotFittedError):
            function(make())


@pytest.mark.parametrize("function", [export.to_onnx, export.to_shap])
def test_other_dtypes_are_refused(function):
    with pytest.raises(ValueError, match="float64 or float32, got float16"):
        function(MODELS["tree"]().fit([[0], [1]], [0, 1]), dtype="float16")


@pytest.mark.parametrize("function", [export.to_onnx, export.to_shap, export.to_treelite])
def test_categories_that_would_pass_for_codes_are_refused(function):
    def fitted(levels):
        return MODELS["tree"]().fit(pd.DataFrame({"zip": pd.Categorical(levels)}), [0, 6, 1])

    for levels in ([1, 2, 3], ["0150", "0151", "5003"]):
        with pytest.raises(ValueError, match=rf"\['zip'\] .* {function.__name__}\(model, coded="):
            function(fitted(levels))
        function(fitted(levels), coded=True)
    for levels in ([0, 1, 2], [False, True, True], ["1", "2", "3+"]):
        function(fitted(levels))


def test_importing_loads_no_format_s_library():
    script = (
        "import sys, gpureg; gpureg.export.to_shap; "
        "print(*{'onnx', 'shap', 'treelite'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
