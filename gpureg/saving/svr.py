"""SVR. The kernel is saved as it was fitted, whatever `set_params` has done since."""

import math
from typing import Any

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.portable.gram import Kernel
from gpureg.pairwise.expansions import FormulaExpansion, Frame, LinearExpansion
from gpureg.saving.fields import Document, Field

_KERNELS = {"rbf": rules.RBF, "poly": rules.POLYNOMIAL, "sigmoid": rules.SIGMOID}
_KERNEL_NAMES = {kind: name for name, kind in _KERNELS.items()}
# A kernel multiplies this many times, and cannot be interrupted.
_LARGEST_DEGREE = 10_000


def write_svr(model: Any) -> Document:
    expansion = model._expansion
    function: Document
    if isinstance(expansion, LinearExpansion):
        function = {"kernel": "linear" if hasattr(model, "coef_") else "weights"}
        function["weights"] = expansion._w.arrays
    elif isinstance(expansion, FormulaExpansion):
        function = _write_formula(expansion)
    else:
        raise ValueError(
            "kernel was a callable in fit, and the file holds no code. Use "
            "joblib.dump(model, path), which makes a pickle."
        )
    return {
        "function": function,
        "gamma": getattr(model, "gamma_", None),
        "intercept": float(model._intercept),
        "support": model.support_,
        "support_vectors": model.support_vectors_,
        "coefficients": model.dual_coef_[0, :],
        "training_rows": model.shape_fit_[0],
        "steps": int(model.n_iter_),
        "converged": not model.fit_status_,
    }


def read_svr(model: Any, document: Field) -> None:
    n_rows, n_features = document["training_rows"].integer(1), model.n_features_in_
    support = document["support"].integers("int64", 0, n_rows - 1, None)
    beta = document["coefficients"].finite(len(support))
    vectors = document["support_vectors"].finite(None, n_features, dtypes="float32 float64")
    function = document["function"]
    name = function["kernel"].choice([*_KERNELS, "linear", "weights"])
    if name in _KERNELS or not document["gamma"].is_null:
        model.gamma_ = document["gamma"].number(0)
    if name in _KERNELS:
        document["support_vectors"].require(0 < len(vectors) == len(beta), "must match support")
        frame, kernel = _read_formula(function, name, model.gamma_, n_features)
        with np.errstate(over="ignore", invalid="ignore"):  # `predict` reports any overflow.
            model._expansion = FormulaExpansion(frame.apply(vectors), beta, frame, kernel)
    else:
        document["support_vectors"].require(len(vectors) in (0, len(beta)), "must match support")
        weights = function["weights"].finite(n_features)
        model._expansion = LinearExpansion(weights)
        if name == "linear":
            model.coef_ = weights[None, :]

    model._intercept = document["intercept"].number()
    model.intercept_ = np.array([model._intercept])
    model.support_, model.support_vectors_, model.dual_coef_ = support, vectors, beta[None, :]
    model.n_support_ = np.array([len(support)], np.int64)
    model.n_iter_ = document["steps"].integer(0)
    model.fit_status_ = int(not document["converged"].flag())
    model.shape_fit_ = (n_rows, n_features)


def _write_formula(expansion: FormulaExpansion) -> Document:
    kernel, frame = expansion._kernel, expansion._terms._source.arrays[-1]
    is_polynomial = kernel.kind == rules.POLYNOMIAL
    if is_polynomial and kernel.degree > _LARGEST_DEGREE:
        raise ValueError(f"The file holds a degree of at most {_LARGEST_DEGREE}.")
    return {
        "kernel": _KERNEL_NAMES[kernel.kind],
        "coef0": kernel.coef0,
        "degree": kernel.degree if is_polynomial else None,
        "centre": frame.centre,
        "far_from_centre": kernel.cancels,
    }


def _read_formula(
    function: Field, name: str, gamma: float, n_features: int
) -> tuple[Frame, Kernel]:
    centre = function["centre"].finite(n_features) if name == "rbf" else None
    degree = function["degree"].integer(0, _LARGEST_DEGREE) if name == "poly" else 1
    coef0, cancels = function["coef0"].number(), function["far_from_centre"].flag()
    return Frame(centre, math.sqrt(gamma)), Kernel(_KERNELS[name], 1.0, coef0, degree, cancels)
