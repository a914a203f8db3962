"""Each picture shows the model's own figures, with users' names as plain text."""

import io
import itertools
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gpureg
from gpureg import plot
from tests.comparison.tables import numbers

matplotlib.use("agg")

X, y = numbers()
# As TeX, the first would not parse.
AWKWARD = ["$\\frac$ or $5", "_hidden", "<b>'a' & \"b\"</b>"]
FRAME = pd.DataFrame(X, columns=AWKWARD)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def render(display):
    assert display.figure_ is display.ax_.figure
    display.figure_.savefig(io.BytesIO(), format="raw")
    return display


def row_names(display):
    return [label.get_text() for label in display.ax_.get_yticklabels()]


def box_texts(display):
    return [" ".join(text.get_text().split()) for text in display.annotations_]


def test_a_tree_by_hand():
    frame = pd.DataFrame({"x": [1, 1, 1, 3, 3], "c": ["$a$", "$a$", "$\\b$", "$a$", "$\\b$"]})
    model = gpureg.DecisionTreeRegressor().fit(frame, [0, 0, 3, 20, 20])
    assert box_texts(render(plot.TreeDisplay.from_estimator(model))) == [
        "all rows 8.6 (5 rows)",
        "x <= 2 or missing 1 (3 rows)",
        "c in {'$a$'} or missing 0 (2 rows)",
        "c in {'$\\\\b$'} 3 (1 row)",
        "x > 2 20 (2 rows)",
    ]
    cut = plot.TreeDisplay.from_estimator(model, max_depth=1, feature_names=["size", "kind"])
    assert box_texts(cut)[1] == "size <= 2 or missing 1 (3 rows) ▸ more"


@pytest.mark.parametrize("size", [None, (7, 5)])
def test_a_trees_boxes_are_apart_and_inside_the_axes(size):
    model = gpureg.DecisionTreeRegressor(max_leaf_nodes=12, random_state=0).fit(FRAME, y)
    ax = size and plt.subplots(figsize=size)[1]
    display = render(plot.TreeDisplay.from_estimator(model, max_depth=None, ax=ax))
    boxes = [text.get_bbox_patch().get_window_extent() for text in display.annotations_]
    assert len(boxes) == model.tree_.node_count
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(display.ax_.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(name in "\n".join(box_texts(display)) for name in AWKWARD)
    assert ax is None or display.ax_ is ax


@pytest.mark.parametrize("kind", [gpureg.ExtraTreesRegressor, gpureg.GradientBoostingRegressor])
def test_any_tree_of_an_ensemble(kind):
    model = kind(n_estimators=3, max_depth=1, random_state=0).fit(X, np.column_stack([y, -y]))
    display = plot.TreeDisplay.from_estimator(model, 2)
    shown = [re.search(r"(\S+), (\S+) \(", text).groups() for text in box_texts(display)]
    assert_allclose(np.array(shown, float), model.trees_[2].value[:, :, 0], rtol=1e-3)
    with pytest.raises(ValueError, match="tree must be an integer from 0 to 2"):
        plot.TreeDisplay.from_estimator(model, 3)


def test_a_lone_leaf_is_drawn_and_a_huge_tree_is_refused():
    leaf = gpureg.DecisionTreeRegressor().fit(X, 0 * y)
    assert box_texts(render(plot.TreeDisplay.from_estimator(leaf))) == ["all rows 0 (60 rows)"]
    huge = gpureg.DecisionTreeRegressor().fit(*numbers(400))
    with pytest.raises(ValueError, match="Lower max_depth"):
        plot.TreeDisplay.from_estimator(huge, max_depth=None)


@pytest.mark.parametrize("kind", ["gain", "oob"])
def test_importances_are_sorted_under_their_names(kind):
    forest = gpureg.RandomForestRegressor(5, oob_importance=True, random_state=0)
    search = GridSearchCV(make_pipeline(forest), {}, cv=2).fit(FRAME, y)
    display = render(plot.ImportanceDisplay.from_estimator(search, kind=kind))
    forest = search.best_estimator_[-1]
    values = forest.feature_importances_ if kind == "gain" else forest.oob_importances_
    expected = sorted(zip(values, AWKWARD, strict=True), reverse=True)
    assert list(zip(display.bars_.datavalues, row_names(display), strict=True)) == expected


def test_names_come_from_a_pipelines_transformers_if_they_give_any():
    tree = TransformedTargetRegressor(gpureg.DecisionTreeRegressor(max_depth=1))
    choose = make_column_transformer(("passthrough", [2, 0]), verbose_feature_names_out=False)
    for step, expected in [(choose, AWKWARD[0]), (FunctionTransformer(np.array), "feature_0")]:
        pipeline = make_pipeline(step, tree).fit(FRAME, X[:, 0])
        assert row_names(plot.ImportanceDisplay.from_estimator(pipeline))[0] == expected
        assert box_texts(plot.TreeDisplay.from_estimator(pipeline))[1].startswith(expected)


def test_control_characters_leave_an_svg_well_formed():
    display, svg = plot.ImportanceDisplay([1], ["a\x01\nb"]).plot(), io.BytesIO()
    display.figure_.savefig(svg, format="svg")
    assert ElementTree.fromstring(svg.getvalue()).tag.endswith("svg")
    assert row_names(display) == ["a\\x01 b"]


def test_a_boosted_root_shows_no_rounding_error():
    model = gpureg.GradientBoostingRegressor(n_estimators=1).fit(X, y)
    assert box_texts(plot.TreeDisplay.from_estimator(model))[0] == "all rows 0 (60 rows)"


def test_many_features_are_cut_to_the_top_and_long_names_keep_both_ends():
    names = [f"the start {'of a long question ' * 9}number {j}" for j in range(300)]
    display = render(plot.ImportanceDisplay(np.arange(300), names).plot(top=4))
    assert_array_equal(display.bars_.datavalues, [299, 298, 297, 296])
    assert re.fullmatch(r"the start .{10}….{9}number 299", row_names(display)[0])
    assert "top 4 of 300" in display.ax_.get_xlabel()


def test_permutation_importances():
    result = permutation_importance(Ridge().fit(X, y), X, y, n_repeats=2, random_state=0)
    display = plot.ImportanceDisplay.from_permutation(result, FRAME.columns)
    assert_array_equal(display.bars_.datavalues, np.sort(result.importances_mean)[::-1])
    assert display.bars_.errorbar is not None


@pytest.mark.parametrize("n_sets", [0, 1, 2])
def test_the_loss_curves_and_the_early_stop(n_sets):
    model = gpureg.GradientBoostingRegressor(n_iter_no_change=3 if n_sets else None)
    model.fit(X[:40], y[:40], eval_set=[(X[:9], y[:9]), (X[40:], y[40:])][2 - n_sets :] or None)
    display = plot.LossCurveDisplay.from_estimator(model)
    curves = [line.get_ydata() for line in display.lines_]
    assert_array_equal(curves, [model.train_score_, *model.eval_scores_])
    assert display.lines_[0].get_xdata()[0] == 1
    stops = [line.get_xdata()[0] for line in display.ax_.lines[1 + n_sets :]]
    assert stops == [model.n_estimators_] * bool(n_sets)


def test_the_error_for_each_k(xp):
    model = gpureg.KNeighborsRegressorCV([1, 4, 9])
    expected = model.fit(X, y).loo_mse_
    display = plot.NeighborsCurveDisplay.from_estimator(model.fit(xp.asarray(X), xp.asarray(y)))
    assert_allclose(display.line_.get_data(), [[1, 4, 9], expected])
    assert display.ax_.lines[1].get_xdata()[0] == model.n_neighbors_


def test_the_error_of_a_scaled_knn_says_its_unit():
    model = gpureg.ScaledRegressor(gpureg.KNeighborsRegressorCV(5)).fit(X, y)
    display = plot.NeighborsCurveDisplay.from_estimator(model)
    assert_array_equal(display.line_.get_ydata(), model.estimators_[0].loo_mse_)
    assert "variance of y" in display.ax_.get_ylabel()


def test_predicted_against_actual_on_any_device(xp):
    targets = np.column_stack([-y, y])
    model = gpureg.KNeighborsRegressor().fit(X, targets)
    data = model, xp.asarray(X), xp.asarray(targets)
    display = plot.PredictionErrorDisplay.from_estimator(*data, target=1)
    assert_allclose(display.scatter_.get_offsets().T, [model.predict(X)[:, 1], y])
    with pytest.raises(ValueError, match="2 targets"):
        plot.PredictionErrorDisplay.from_estimator(*data)


@pytest.mark.parametrize("metric", ["rmse", "r2", "fit_time"])
def test_the_comparison(metric):
    models = dict(zip(AWKWARD, [Ridge(), gpureg.SVR(), Ridge(-1)], strict=True))
    result = gpureg.compare(X, y, models, cv=3, max_rows=30)
    display = render(result.plot(metric))
    names = {AWKWARD[0], "_hidden *", "Baseline (mean)", f"{AWKWARD[2]} (failed)"}
    assert set(row_names(display)) == names
    assert_allclose(display.bars_.datavalues, result.to_frame()[metric])
    assert not display.ax_.texts
    assert sum(len(line.get_xdata()) for line in display.ax_.lines) == 12 * (metric != "fit_time")


@pytest.mark.parametrize("metric", ["mae", "r2"])
def test_a_wild_model_does_not_flatten_the_comparison(metric):
    result = gpureg.compare(X, y, [Ridge(), DummyRegressor(strategy="constant", constant=1e6)])
    ax = result.plot(metric).ax_
    assert np.ptp(ax.get_xlim()) < 10
    (text,) = ax.texts
    assert float(text.get_text().split()[-1]) == pytest.approx(result.to_frame()[metric][2], 0.01)


@pytest.mark.parametrize(
    ("display", "needed"),
    [
        (plot.TreeDisplay, "tree models"),
        (plot.ImportanceDisplay, "from_shuffling"),
        (plot.LossCurveDisplay, "GradientBoostingRegressor"),
        (plot.NeighborsCurveDisplay, "KNeighborsRegressorCV"),
    ],
)
def test_the_wrong_model_is_named(display, needed):
    with pytest.raises(NotFittedError):
        display.from_estimator(gpureg.SVR())
    with pytest.raises(TypeError, match=f"needs .*{needed}.*got SVR"):
        display.from_estimator(gpureg.SVR().fit(X, y))


def test_matplotlib_is_needed_only_for_pictures():
    script = "import sys; sys.modules['matplotlib'] = None; import gpureg, gpureg.plot"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stderr.endswith('pip install "gpureg[plot]"\n')
