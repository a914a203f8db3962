"""What follows a fit gives NumPy's answer from a device table, and allocates on its device."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import gpureg
from gpureg import export
from gpureg.ops.devices import is_device_array, to_numpy
from tests.cuda import device_array
from tests.inputs.test_device_tables import houses

TREE = gpureg.DecisionTreeRegressor(max_depth=3, random_state=0, verbose=True)
FOREST = gpureg.RandomForestRegressor(
    20, max_depth=2, oob_score=True, oob_importance=True, keep_targets=True, random_state=0
)
BOOSTING = gpureg.GradientBoostingRegressor(
    n_estimators=3, max_depth=2, n_iter_no_change=2, random_state=0, verbose=True
)
KNN = gpureg.ScaledRegressor(gpureg.KNeighborsRegressorCV([1, 3], verbose=True))
SVR = gpureg.ScaledRegressor(gpureg.SVR(tol=1e-9, verbose=True), max_rows=40, random_state=0)


def reloaded(model, X, y, folder):
    model.save(folder / "model")
    return gpureg.load(folder / "model").predict(X), pickle.loads(pickle.dumps(model)).predict(X)


def exported(model, X, y, folder):
    onnx, treelite = export.to_onnx(model), export.to_treelite(model)
    shap = [tree["values"] for tree in export.to_shap(model)["trees"]]
    texts = onnx.SerializeToString(), treelite.dump_as_json(), export.export_text(model)
    return *texts, export.to_matrix(model, X), *shap


def inspected(model, X, y, folder):
    return model.apply(X), model.feature_importances_, model.trees_[0].threshold


def paths(model, X, y, folder):
    return model.decision_path(X).toarray(), model.get_depth(), model.get_n_leaves()


def spread(model, X, y, folder):
    out_of_bag = model.oob_prediction_, model.oob_score_, model.oob_importances_
    return model.predict_trees(X), model.predict_quantiles(X, [0.1, 0.9]), *out_of_bag


def staged(model, X, y, folder):
    counts = clone(model).set_params(loss="poisson").fit(X, list(range(len(y))))
    return *model.staged_predict(X), model.baseline_, counts.baseline_


def resumed(model, X, y, folder):
    model.save(folder / "model")
    model = gpureg.load(folder / "model").set_params(n_estimators=model.n_estimators + 1)
    return (model.set_params(warm_start=True).fit(X, y).predict(X),)


def compared(model, X, y, folder):
    result = gpureg.compare(X, y, [model], cv=3, verbose=True)
    return result.to_frame()["rmse"].to_numpy(), result.best_estimator_.predict(X)


USES = {
    "tree": (TREE, [reloaded, exported, inspected, paths]),
    "forest": (FOREST, [reloaded, exported, inspected, spread, resumed]),
    "boosting": (BOOSTING, [reloaded, exported, inspected, staged, resumed, compared]),
    "knn": (KNN, [reloaded, compared]),
    "svr": (SVR, [reloaded]),
}


@pytest.mark.parametrize(
    ("name", "use"), [(name, use) for name, (_, uses) in USES.items() for use in uses]
)
@pytest.mark.parametrize("backend", ["emulated", "cupy"])
def test_a_device_table_gives_what_its_frame_gives(xp, name, use, tmp_path, monkeypatch):
    model, on_host = USES[name][0], houses()
    expected = use(clone(model).fit(*on_host), *on_host, tmp_path)
    on_device = [gpureg.to_device(part, xp) for part in on_host]
    with monkeypatch.context() as patch:
        device_array.require_current_device(patch)
        found = use(clone(model).fit(*on_device), *on_device, tmp_path)
    for one, other in zip(found, expected, strict=True):
        one = to_numpy(one) if is_device_array(one) else one
        if isinstance(other, str | bytes):
            assert one == other
        else:
            np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-7)
