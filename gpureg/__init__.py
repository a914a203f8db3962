"""Six fast regressors for NumPy and CuPy arrays."""

from gpureg import export as export
from gpureg.comparison.result import Comparison
from gpureg.comparison.run import compare
from gpureg.comparison.scaled import ScaledRegressor
from gpureg.estimators.decision_tree import DecisionTreeRegressor
from gpureg.estimators.extra_trees import ExtraTreesRegressor
from gpureg.estimators.gradient_boosting import GradientBoostingRegressor
from gpureg.estimators.neighbors import KNeighborsRegressor, KNeighborsRegressorCV
from gpureg.estimators.random_forest import RandomForestRegressor
from gpureg.estimators.svr import SVR
from gpureg.inputs.device_table import DeviceTable
from gpureg.inputs.transfer import to_device
from gpureg.saving import load
from gpureg.trees.rounds import Round
from gpureg.trees.view import Tree

__all__ = [
    "SVR",
    "Comparison",
    "DecisionTreeRegressor",
    "DeviceTable",
    "ExtraTreesRegressor",
    "GradientBoostingRegressor",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "RandomForestRegressor",
    "Round",
    "ScaledRegressor",
    "Tree",
    "compare",
    "load",
    "to_device",
]
