"""The public names, what importing loads, and the layers."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gpureg

ROOT = Path(gpureg.__file__).parent
# The parts that each part may import, besides itself, `typing` and `progress`.
BELOW = {
    "comparison": {"estimators", "inputs", "metrics", "ops", "plot"},
    "saving": {"comparison", "estimators", "trees", "pairwise", "ops"},
    # The one import that points up: the `save` method makes it when it is called.
    "estimators": {"inputs", "metrics", "trees", "pairwise", "ops", "distributed", "saving"},
    "distributed": {"inputs", "metrics", "trees", "pairwise", "ops"},
    "export": {"estimators", "inputs", "trees", "ops"},
    "inputs": {"ops"},
    "metrics": {"ops"},
    "trees": {"ops"},
    "pairwise": {"ops"},
    "ops": set(),
}


def imports(part):
    """Yield (file, dotted name) for everything that a part of the package imports."""
    for path in [*ROOT.glob(f"{part}/**/*.py"), *ROOT.glob(f"{part}.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.name, prefix + alias.name) for alias in node.names)


def test_the_public_names():
    models = ["DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting", "KNeighbors"]
    others = {"KNeighborsRegressorCV", "SVR", "Round", "Tree", "DeviceTable", "to_device"}
    others |= {"load"}
    others |= {"compare", "Comparison", "ScaledRegressor"}
    assert set(gpureg.__all__) == {f"{name}Regressor" for name in models} | others
    assert all(callable(getattr(gpureg, name)) for name in gpureg.__all__)


def test_importing_loads_no_cupy_dask_or_numba():
    script = "import sys, gpureg; print(*{'cupy', 'cupyx', 'dask', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize("part", BELOW)
def test_imports_point_down_the_layers(part):
    found = list(imports(part))
    assert found
    for file, name in found:
        top, *rest = name.split(".")
        if top == "gpureg":
            assert rest[0] in BELOW[part] | {part, "typing", "progress"}, file
        if part != "ops":
            assert top not in ("numba", "cupy", "cupyx"), file
            assert not name.startswith(("gpureg.ops.cpu", "gpureg.ops.cuda")), file
        if top == "sklearn" and name != "sklearn.utils._safe_indexing":  # It is in `__all__`.
            assert not any(piece.startswith("_") for piece in rest), file
