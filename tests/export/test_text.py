"""`export_text`, against rules written out by hand."""

import numpy as np
import pandas as pd
import pytest

import gpureg
from gpureg.export import export_text
from tests.export.tables import MODELS, raw_table


def fit(X, y, **settings):
    return MODELS["tree"](**settings).fit(pd.DataFrame(X), y)


def rules(X, y=(0, 0, 1, 1), **options):
    return [line[5:] for line in export_text(fit(X, y), **options).splitlines()[::2]]


def test_a_whole_tree():
    X = {
        "area": [1, 2, 1, 2, 9, np.nan, 9],
        "city": ["Oslo", "Oslo", "Lima", "Lima", *["Oslo"] * 3],
    }
    model = fit(X, [1, 1, 2.5, 2.5, 50, 50, 50])
    assert export_text(model).splitlines() == [
        "|--- area <= 5.5",
        "|   |--- city in {'Oslo'} or missing",
        "|   |   |--- value: [1] (2 rows)",
        "|   |--- city in {'Lima'}",
        "|   |   |--- value: [2.5] (2 rows)",
        "|--- area >  5.5 or missing",
        "|   |--- value: [50] (3 rows)",
    ]
    shallow = export_text(model, max_depth=1).splitlines()
    assert shallow[1] == "|   |--- value: [1.75] (4 rows, more splits below)"


def test_names_stay_text():
    X = {'a\n|--- "$b$" <': ["it's\n", "it's\n", '{x}, "y"\u2028', '{x}, "y"\u2028']}
    assert rules(X) == [
        r"""'a\n|--- "$b$" <' in {"it's\n"} or missing""",
        r"""'a\n|--- "$b$" <' in {'{x}, "y"\u2028'}""",
    ]


@pytest.mark.parametrize(
    ("column", "rule"),
    [
        (pd.date_range("2024-03-01", periods=4), "2024-03-02 12:00:00"),
        (pd.date_range("2024-03-01", periods=4, tz="Asia/Tokyo"), "2024-03-02 03:00:00 UTC"),
        (pd.to_timedelta([-4, -2, -1, 0], unit="h"), "-1:30:00"),
        (np.array([0, 1, 2, 3], "M8[s]") + np.timedelta64(10**12, "s"), "1000000000001.5 seconds"),
        (np.arange(4) + 10**9, "1000000001.5"),
        (np.arange(4) / 7e8, "2.14286e-09"),
    ],
)
def test_thresholds_are_in_the_column_s_terms(column, rule):
    assert rules({"x": column})[0] == f"x <= {rule} or missing"


def test_digits():
    assert rules({0: np.arange(4) / 7}, digits=2)[1] == "feature_0 >  0.21"
    assert float(rules({0: np.arange(4) / 7}, digits=17)[1].split()[-1]) == (1 / 7 + 2 / 7) / 2


def test_splits_that_set_missing_values_apart():
    assert rules({"x": [1, 1, None, None]}) == ["x is not missing", "x is missing"]
    assert rules({"x": ["a", "a", None, None]}) == ["x in {'a'}", "x is missing"]


def test_a_rule_lists_only_the_categories_that_reach_it():
    text = export_text(fit({"x": list("abc") * 3}, [0, 10, 11] * 3))
    assert [text.count(f"'{level}'") for level in "abc"] == [1, 2, 2]


def test_long_lists_are_cut_and_pooled_levels_are_named():
    X, y = {"x": [f"{i:03}" for i in range(600)] * 20}, ([0] * 3 + [1] * 597) * 20
    model = fit(X, y, max_depth=1)
    whole = export_text(model, max_categories=None)
    assert all(whole.count(f"'{i:03}'") == 1 for i in range(600))
    in_first_rule = whole.splitlines()[0].count("'") // 2
    assert f"x in {{'000' and {in_first_rule - 1} more}}" in export_text(model, max_categories=1)


def test_a_tree_deeper_than_python_s_recursion_limit():
    X = np.eye(1100, dtype=np.float32)
    model = MODELS["tree"](max_features=1).fit(X, np.arange(1100))
    assert export_text(model, max_depth=None).count("(1 row)") == 1100


@pytest.mark.parametrize("name", MODELS)
def test_any_tree_of_any_model(name):
    model = MODELS[name](max_depth=3).fit(*raw_table(200, n_targets=2))
    for number, tree in enumerate(model.trees_):
        text = export_text(model, number, digits=17)
        shown = [line.split("[")[1].split("]")[0] for line in text.splitlines() if "value" in line]
        values = sorted([float(each) for each in pair.split(",")] for pair in shown)
        assert values == sorted(tree.value[tree.children_left < 0, :, 0].tolist())
    with pytest.raises(ValueError, match="tree must be an integer from 0 to"):
        export_text(model, len(model.trees_))


def test_any_backend(xp):
    X, y = raw_table(150)
    model = MODELS["tree"](max_depth=3)
    expected = export_text(model.fit(X, y))
    assert export_text(model.fit(gpureg.to_device(X, xp), xp.asarray(y))) == expected
