"""The scikit-learn estimators: parameters, input checks, and one call to an algorithm."""
