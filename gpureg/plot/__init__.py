"""Pictures of fitted models, in the style of scikit-learn's displays.

Each display has `plot(ax=None)`, which draws and sets `ax_` and `figure_`, and a `from_...`
constructor that draws at once.
"""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError('gpureg.plot needs matplotlib: pip install "gpureg[plot]"')

from gpureg.plot.comparison import ComparisonDisplay
from gpureg.plot.curves import LossCurveDisplay, NeighborsCurveDisplay
from gpureg.plot.dependence import PartialDependenceDisplay
from gpureg.plot.importances import ImportanceDisplay
from gpureg.plot.predictions import PredictionErrorDisplay
from gpureg.plot.tree import TreeDisplay

__all__ = [
    "ComparisonDisplay",
    "ImportanceDisplay",
    "LossCurveDisplay",
    "NeighborsCurveDisplay",
    "PartialDependenceDisplay",
    "PredictionErrorDisplay",
    "TreeDisplay",
]
