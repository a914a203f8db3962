"""Support vector regression."""

import math
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from array_api_compat import device
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from gpureg.estimators.base import Regressor, distributed, fitting, predicting
from gpureg.inputs import parameters
from gpureg.inputs.arrays import check_features, check_targets, check_weights
from gpureg.inputs.containers import is_dask
from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import namespace
from gpureg.ops.portable.gram import Kernel
from gpureg.ops.portable.smo import Dual
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.ops.primitives import to_float
from gpureg.pairwise.expansions import (
    CallableExpansion,
    Expansion,
    FormulaExpansion,
    Frame,
    LinearExpansion,
)
from gpureg.pairwise.grams import (
    OVERFLOW,
    CallableGram,
    FormulaGram,
    Gram,
    KernelFunction,
    LinearGram,
    PrecomputedGram,
)
from gpureg.pairwise.linear_start import linear_start
from gpureg.pairwise.solver import Settings, solve
from gpureg.progress import SILENT, Bar, bar_of
from gpureg.typing import Array

_KINDS = {
    "linear": rules.LINEAR,
    "rbf": rules.RBF,
    "poly": rules.POLYNOMIAL,
    "sigmoid": rules.SIGMOID,
}
_DEFAULT_CACHE_MIB = 1024


class SVR(Regressor):
    """Epsilon-insensitive support vector regression.

    Minimises ½‖w‖² + C Σ max(0, |y_i - f(x_i)| - ε) through its dual, and stops on LIBSVM's
    criterion, confirmed in float64. Scale the features and the target first.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        With "precomputed", X holds kernel values against the training rows. A callable maps
        float64 arrays of m and n rows to their (m, n) kernel matrix, and is called on tiles.
    degree : int, default=3
        The degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        γ of the RBF, polynomial and sigmoid kernels. "scale" is 1 / (n_features × X.var()), over
        the rows of positive weight, and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest violation of the optimality conditions that is accepted, in the unit of y.
    C : float, default=1.0
        The price of errors. A larger C fits the training rows more closely.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    shrinking : bool, default=True
        Set aside rows that have settled, and check them again at the end.
    cache_size : float, default=None
        The most memory for cached kernel rows, in MiB. None allows what the problem needs, up to
        1024.
    verbose : bool, default=False
        Show the solver's steps and its gap, which must fall below `tol`, and a progress bar of
        the queries in `predict`.
    max_iter : int, default=-1
        The most solver steps. With -1, only a problem too ill-conditioned to solve is cut short.
    n_jobs : int, default=None
        CPU threads. None means every core.

    Attributes
    ----------
    support_ : array of shape (n_SV,)
        The row numbers of the support vectors in the X given to `fit`.
    support_vectors_ : array of shape (n_SV, n_features)
        Those rows. Empty for a precomputed kernel.
    dual_coef_ : array of shape (1, n_SV)
        Their coefficients β.
    intercept_ : array of shape (1,)
    coef_ : array of shape (1, n_features)
        w, for the linear kernel only.
    gamma_ : float
        The γ used, for the kernels that have one.
    n_support_ : array of shape (1,)
    n_iter_ : int
        The solver steps taken.
    fit_status_ : int
        0 if the solver converged, else 1.
    shape_fit_ : tuple of int
    n_features_in_ : int
    feature_names_in_ : array of str, if X had column names

    Examples
    --------
    >>> model = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.coef_, model.intercept_
    (array([[1.5]]), array([0.5]))
    """

    def __init__(
        self,
        *,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the dual. A row's weight multiplies its C, and a row of weight 0 is left out."""
        settings = self._settings()
        C = parameters.real("C", self.C, 0, ends="()")
        epsilon = parameters.real("epsilon", self.epsilon, 0)
        for name in ("coef_", "gamma_"):
            self.__dict__.pop(name, None)
        fit = partial(SVR._fit, C=C, epsilon=epsilon, settings=settings)
        if is_dask(X):
            distributed().fit_on_one_worker(fit, self, X, y, sample_weight, settings.cache_bytes)
        else:
            fit(self, X, y, sample_weight)
        self._report(settings)
        return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, C: float, epsilon: float, settings: Settings
    ) -> None:
        X = check_features(self, X, reset=True)
        y = check_targets(y, X, multi_output=False)
        weights = check_weights(sample_weight, X)

        xp = namespace(X)
        if weights is None:
            rows, bound = xp.arange(X.shape[0], device=device(X)), xp.full_like(y, C)
        else:
            (rows,) = xp.nonzero(weights > 0)
            y, bound = xp.take(y, rows), C * xp.take(weights, rows)
        # Overflow is found from the results, and reported as an error with its cause.
        with np.errstate(over="ignore", invalid="ignore"), bar_of(self, "steps") as bar:
            self._fit_rows(X, rows, Dual(y, xp.zeros_like(y), bound, epsilon), settings, bar)

    @predicting
    def predict(self, X: Any) -> Array:
        """Return f(x) for each row, as float64 on the device of X."""
        if is_dask(X):
            return distributed().by_block(self, type(self).predict, X, (-1,))
        X = check_features(self, X, reset=False)
        bar = bar_of(self, "queries", X.shape[0])
        with np.errstate(over="ignore", invalid="ignore"), bar:
            predicted = self._expand(X, bar) + self._intercept
        xp = namespace(X)
        if not xp.all(xp.isfinite(predicted)):
            raise ValueError(OVERFLOW)
        return predicted

    def _expand(self, X: Array, bar: Bar) -> Array:
        if bar is SILENT:
            return self._expansion(X)
        sums = []
        for start, stop in spans(X.shape[0], bar.piece):
            sums.append(self._expansion(X[start:stop, :]))
            bar.advance(stop - start)
        return namespace(X).concat(sums)

    def _settings(self) -> Settings:
        """Check the parameters, but for C and epsilon, and return those of the solver."""
        if not callable(self.kernel):
            parameters.choice("kernel", self.kernel, [*_KINDS, "precomputed"])
        if isinstance(self.gamma, str):
            parameters.choice("gamma", self.gamma, ["scale", "auto"])
        else:
            parameters.real("gamma", self.gamma, 0)
        parameters.integer("degree", self.degree, 0)
        parameters.real("coef0", self.coef0, -math.inf, ends="()")
        cache_mib = _DEFAULT_CACHE_MIB if self.cache_size is None else self.cache_size
        max_iter = parameters.integer("max_iter", self.max_iter, -1)
        return Settings(
            tol=parameters.real("tol", self.tol, 0, ends="()"),
            max_steps=math.inf if max_iter == -1 else max_iter,
            shrinking=parameters.flag("shrinking", self.shrinking),
            cache_bytes=int(parameters.real("cache_size", cache_mib, 0, ends="()") * 2**20),
        )

    def _fit_rows(self, X: Array, rows: Array, dual: Dual, settings: Settings, bar: Bar) -> None:
        xp, first_steps = namespace(X), 0
        gram, frame = self._gram(X, rows)
        if isinstance(gram, LinearGram):
            dual, w, first_steps = linear_start(gram.points, dual, settings.tol, settings.max_steps)
            bar.advance(first_steps)
        left = settings._replace(max_steps=settings.max_steps - first_steps)
        solution = solve(gram, dual, left, bar)

        (kept,) = xp.nonzero(solution.beta)
        support, beta = xp.take(rows, kept), xp.take(solution.beta, kept)
        self._intercept = solution.intercept
        self._expansion: Expansion
        if isinstance(gram, LinearGram):
            w = w + (solution.beta - dual.beta) @ gram.points
            self.coef_, self._expansion = w[None, :], LinearExpansion(w)
            self._intercept -= float(w @ frame.centre)
        elif isinstance(gram, FormulaGram) and kept.shape[0]:
            points = gram.restricted(kept).points
            self._expansion = FormulaExpansion(points, beta, frame, gram.kernel)
        elif callable(self.kernel) and kept.shape[0]:
            self._expansion = CallableExpansion(gram.restricted(kept).points, beta, self.kernel)
        else:  # A precomputed kernel, or no support vectors.
            self._expansion = LinearExpansion.of_columns(support, beta, X.shape[1])

        self.support_ = support
        self.support_vectors_ = xp.take(
            X, support[:0] if self._is_precomputed() else support, axis=0
        )
        self.dual_coef_ = beta[None, :]
        self.intercept_ = xp.asarray([self._intercept], dtype=xp.float64, device=device(X))
        self.n_support_ = xp.asarray([kept.shape[0]], dtype=xp.int64, device=device(X))
        self.n_iter_ = first_steps + solution.steps
        self.fit_status_ = int(not solution.converged)
        self.shape_fit_ = tuple(X.shape)

    def _gram(self, X: Array, rows: Array) -> tuple[Gram, Frame]:
        """Return the kernel matrix of some rows, and the frame that its points are in."""
        frame = Frame(None, 1.0)
        if self._is_precomputed():
            if X.shape[0] != X.shape[1]:
                raise ValueError(
                    f"A precomputed kernel matrix must be square, got shape {X.shape}."
                )
            return PrecomputedGram(rows, X), frame
        if rows.shape[0] < X.shape[0]:
            X = namespace(X).take(X, rows, axis=0)
        if callable(self.kernel):
            return CallableGram(frame.apply(X), self.kernel), frame
        kind = _KINDS[self.kernel]
        if kind == rules.LINEAR:
            frame = Frame.around(X, kind, 1.0)
            return LinearGram(frame.apply(X)), frame
        self.gamma_ = self._gamma(X)
        frame = Frame.around(X, kind, self.gamma_)
        kernel = Kernel(kind, 1.0, float(self.coef0), int(self.degree))
        return FormulaGram(frame.apply(X), kernel), frame

    def _gamma(self, X: Array) -> float:
        if self.gamma != "scale":
            return 1 / X.shape[1] if self.gamma == "auto" else float(self.gamma)
        xp, cells = namespace(X), X.shape[0] * X.shape[1]
        tiles = [X[a:b, :] for a, b in spans(X.shape[0], tile_cells(X) // X.shape[1])]
        mean = sum(xp.sum(tile, dtype=xp.float64) for tile in tiles) / cells
        variance = float(sum(xp.sum((to_float(tile) - mean) ** 2) for tile in tiles)) / cells
        if not math.isfinite(variance):
            raise ValueError(f"gamma='scale' needs the variance of X, which overflows. {OVERFLOW}")
        if variance < 1e-300 and xp.max(X) > xp.min(X):
            raise ValueError("gamma='scale' needs the variance of X, which underflows. Rescale X.")
        return 1 / (X.shape[1] * variance) if variance > 0 else 1.0

    def _report(self, settings: Settings) -> None:
        if self.fit_status_:
            limited = self.n_iter_ >= settings.max_steps
            cause = f"max_iter={self.max_iter} ran out" if limited else "it is too ill-conditioned"
            warnings.warn(
                f"The SVR did not converge to tol={self.tol}: {cause}. Consider scaling the "
                "features and the target, with sklearn.preprocessing.StandardScaler, or a lower C.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags
