from gpureg.estimators.neighbors import KNeighborsRegressor, KNeighborsRegressorCV
from gpureg.estimators.svr import SVR

__all__ = ["SVR", "KNeighborsRegressor", "KNeighborsRegressorCV"]
