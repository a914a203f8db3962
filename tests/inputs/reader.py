from sklearn.base import BaseEstimator

from gpureg.inputs.tables import check_table


class Reader(BaseEstimator):
    """The least that an estimator needs for the input checks."""

    def __init__(self, categorical_features="from_dtype"):
        self.categorical_features = categorical_features

    def fit(self, X):
        self.matrix_ = check_table(self, X, reset=True)
        return self

    def read(self, X):
        return check_table(self, X, reset=False)
