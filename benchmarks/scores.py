"""The held-out error that goes with each loss. Lower is better."""

from typing import Any

import numpy as np
from sklearn import metrics


def held_out_error(y: np.ndarray, predicted: np.ndarray, parameters: dict[str, Any]) -> float:
    """Return the loss that the model was fitted to, or RMSE for squared and Huber loss."""
    loss = parameters.get("loss")
    powers = {"poisson": 1, "gamma": 2, "tweedie": parameters.get("tweedie_power")}
    if loss in powers:
        return float(metrics.mean_tweedie_deviance(y, predicted, power=powers[loss]))
    if "quantile" in parameters:
        return float(metrics.mean_pinball_loss(y, predicted, alpha=parameters["quantile"]))
    if loss == "absolute_error":
        return float(metrics.mean_absolute_error(y, predicted))
    return float(metrics.root_mean_squared_error(y, predicted))
