"""``least_squares`` and ``curve_fit``: their arguments and their results."""

import inspect
import warnings
from typing import Any

import numpy as np

from batchify._library.derivatives import may_be_active, stopped, without_derivative
from batchify._library.scipy.options import refuse_option
from batchify._library.textbook import trust_regions
from batchify._library.textbook.differences import SCHEMES, default_steps
from batchify._library.textbook.normal_equations import invert
from batchify._library.textbook.residuals import LOSSES, Box, Residuals
from batchify._library.textbook.solver_results import OptimizeResult, as_bool
from batchify._library.textbook.trust_regions import OUT_OF_CALLS, Fit, Limits
from batchify._tracing import Function, is_concrete
from batchify._tracing.registry import imported

_LEAST_SQUARES, _CURVE_FIT = "scipy.optimize.least_squares", "scipy.optimize.curve_fit"
_EPS = float(np.finfo(float).eps)
_NO_BOUNDS = (-np.inf, np.inf)
_NO_COVARIANCE = "Covariance of the parameters could not be estimated"
_MESSAGES = (
    "The maximum number of function evaluations is exceeded.",
    "`gtol` termination condition is satisfied.",
    "`ftol` termination condition is satisfied.",
    "`xtol` termination condition is satisfied.",
    "Both `ftol` and `xtol` termination conditions are satisfied.",
)


def least_squares(
    fun: Function,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = _NO_BOUNDS,
    method: str = "trf",
    ftol: Any = 1e-8,
    xtol: Any = 1e-8,
    gtol: Any = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    diff_step: Any = None,
    max_nfev: Any = None,
    args: Any = (),
    kwargs: Any = None,
) -> Any:
    def with_arguments(f: Any) -> Any:
        return (lambda x: f(x, *args, **(kwargs or {}))) if callable(f) else f

    x = _unknowns(x0)
    box = _box(bounds, len(x))
    fun, jac = with_arguments(fun), with_arguments(jac)
    problem = _problem(_LEAST_SQUARES, fun, jac, box, loss, f_scale, diff_step)
    limits = _limits(ftol, xtol, gtol, max_nfev, len(x))
    fit = _solve(_LEAST_SQUARES, problem, x, method, limits, x_scale)
    x, converged = fit.x, fit.status != OUT_OF_CALLS
    values = problem.values(x)
    matrix, weighted = problem.linearised(x, values)
    gradient = weighted @ matrix
    no_mask = np.zeros(len(x), int if method == "lm" else float)
    return OptimizeResult(
        ("message", "status", _MESSAGES),
        x=x,
        cost=problem.cost(values),
        fun=values,
        jac=matrix,
        grad=gradient,
        optimality=without_derivative(stopped(problem.optimality(x, gradient))),
        active_mask=box.active(x, limits.xtol) if box else no_mask,
        nfev=fit.calls,
        njev=fit.jacobians if method != "lm" or callable(jac) else None,
        status=fit.status,
        success=as_bool(converged),
    )


def _unknowns(x0: Any) -> Any:
    if np.iscomplexobj(x0):
        raise ValueError("`x0` must be real.")
    x = np.atleast_1d(np.array(x0, float))
    if x.ndim > 1:
        raise ValueError("`x0` must have at most 1 dimension.")
    return x


def _box(bounds: Any, n: int) -> Box | None:
    if hasattr(bounds, "lb"):
        bounds = bounds.lb, bounds.ub
    if len(bounds) != 2:
        raise ValueError("`bounds` must contain 2 elements.")
    low, high = [np.broadcast_to(np.array(each, float), n).copy() for each in bounds]
    is_fixed = is_concrete(low) and is_concrete(high)
    if is_fixed and (low == -np.inf).all() and (high == np.inf).all():
        return None
    if (low >= high).any():
        raise ValueError("Each lower bound must be less than its upper bound.")
    return Box(low, high)


def _problem(
    name: str, fun: Function, jac: Any, box: Any, loss: Any, margin: Any, step: Any
) -> Residuals:
    if not callable(jac) and jac not in (*SCHEMES, "cs"):
        raise ValueError("`jac` must be '2-point', '3-point', 'cs' or callable.")
    if jac == "cs" or (jac == "3-point" and box):
        option = "jac='cs'" if jac == "cs" else "jac='3-point' and bounds"
        refuse_option(name, option, "Leave jac out, or use batchify.jacobian.")
    if not callable(loss) and loss not in LOSSES:
        raise ValueError(f"`loss` must be one of {list(LOSSES)} or a callable.")

    def steps(x: Any, values: Any) -> Any:
        return default_steps(x, values, jac, step)

    return Residuals(fun, jac, steps, box, LOSSES.get(loss, loss), margin)


def _limits(ftol: Any, xtol: Any, gtol: Any, calls: Any, n: int) -> Limits:
    ftol, xtol, gtol = [0.0 if each is None else each for each in (ftol, xtol, gtol)]
    if max(ftol, xtol, gtol) < _EPS:
        raise ValueError("At least one tolerance must be higher than machine epsilon.")
    if calls is not None and calls <= 0:
        raise ValueError("`max_nfev` must be None or positive integer.")
    return Limits(ftol, xtol, gtol, 100 * n if calls is None else calls)


def _solve(
    name: str, problem: Residuals, x: Any, method: str, limits: Limits, x_scale: Any
) -> Fit:
    if method == "dogbox":
        refuse_option(name, "method='dogbox'", "Use method='trf'.")
    if method not in ("trf", "lm"):
        raise ValueError("`method` must be 'trf', 'dogbox' or 'lm'.")
    if problem.box and not problem.box.holds(x):
        raise ValueError("Initial guess is outside of provided bounds")
    if x_scale is None:
        x_scale = "jac" if method == "lm" else 1.0
    units = None
    if not (isinstance(x_scale, str) and x_scale == "jac"):
        units = np.broadcast_to(np.array(x_scale, float), x.shape)
        if not ((units > 0) & (units < np.inf)).all():
            raise ValueError("`x_scale` must be 'jac' or positive numbers.")
    if method == "trf":
        fit = trust_regions.reflective(problem, x, limits, units)
    else:
        if problem.box or problem.loss:
            raise ValueError("Method 'lm' supports neither bounds nor a loss.")
        if min(limits.ftol, limits.xtol, limits.gtol) < _EPS:
            raise ValueError("All tolerances must be higher than machine epsilon.")
        if len(problem.first_values(x)) < len(x):
            raise ValueError("Method 'lm' needs as many residuals as variables.")
        fit = trust_regions.levenberg_marquardt(problem, x, limits, units)
    return _with_derivatives(problem, fit)


def _with_derivatives(problem: Residuals, fit: Fit) -> Fit:
    if not may_be_active(fit.x):
        return fit
    x = problem.as_minimum(fit.x, fit.model, fit.status != OUT_OF_CALLS)
    return fit._replace(x=x, model=problem.model(x, problem.values(x)))


def curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _NO_BOUNDS,
    method: str | None = None,
    jac: Any = None,
    nan_policy: str | None = None,
    ftol: Any = None,
    xtol: Any = None,
    gtol: Any = None,
    maxfev: Any = None,
    max_nfev: Any = None,
    epsfcn: Any = None,
    factor: Any = 100.0,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    diff_step: Any = None,
) -> tuple[Any, Any]:
    n = _count_parameters(f) if p0 is None else np.size(p0)
    box = _box(bounds, n)
    x = _first_guess(box, n) if p0 is None else _unknowns(np.ravel(p0))
    xdata, ydata = _data(xdata, ydata, check_finite, nan_policy)
    count, whiten = ydata.size, _whitening(sigma, ydata)
    if nan_policy == "omit" and not check_finite:
        xdata, ydata, count, whiten = _without_nans(xdata, ydata, sigma, whiten)
    if count == 0:
        raise ValueError("`ydata` must not be empty!")

    def fun(x: Any) -> Any:
        return whiten(f(xdata, *x) - ydata)

    def given(x: Any) -> Any:
        return whiten(np.asarray(jac(xdata, *x)))

    slopes = given if callable(jac) else jac or "2-point"
    method = method or ("trf" if box else "lm")
    if method != "lm":
        ftol, xtol, gtol = [1e-8 if x is None else x for x in (ftol, xtol, gtol)]
        limits = _limits(ftol, xtol, gtol, max_nfev or maxfev, n)
        problem = _problem(_CURVE_FIT, fun, slopes, box, loss, f_scale, diff_step)
        fit = _solve(_CURVE_FIT, problem, x, method, limits, x_scale)
        inverse, is_singular = invert(fit.model.curvature)
    else:  # SciPy calls leastsq here, whose defaults are not least_squares's.
        if box:
            raise ValueError("Method 'lm' only works for unconstrained problems.")
        others = max_nfev, x_scale, diff_step, None if callable(jac) else jac
        if loss != "linear" or any(each is not None for each in others):
            raise TypeError("That option of curve_fit needs method='trf'.")
        if n > count:
            raise TypeError("There must be as many data points as parameters.")
        ftol, xtol = [1.49012e-8 if each is None else each for each in (ftol, xtol)]
        calls = maxfev or (100 if callable(jac) else 200) * (n + 1)
        relative = max(epsfcn or 0, _EPS) ** 0.5
        problem = Residuals(
            fun, slopes, lambda x, _: relative * np.where(x == 0, 1.0, np.abs(x))
        )
        limits = Limits(ftol, xtol, gtol or 0.0, calls)
        calls_per_jacobian = 0 if callable(jac) else n
        fit = trust_regions.levenberg_marquardt(
            problem, x, limits, None, factor, calls_per_jacobian
        )
        fit = _with_derivatives(problem, fit)
        inverse, is_singular = invert(fit.model.curvature)
        is_singular = is_singular | ~np.diagonal(fit.model.curvature).all()
    if fit.status == OUT_OF_CALLS:
        raise RuntimeError(f"Optimal parameters not found: {_MESSAGES[OUT_OF_CALLS]}")
    is_unknown = is_singular | np.isnan(fit.model.curvature).any()
    if not absolute_sigma:
        inverse = inverse * (2 * fit.model.cost / (count - n))
        is_unknown = is_unknown | (count <= n)
    if is_unknown:  # Silent, unless the function has made this warning an error.
        warnings.warn(_NO_COVARIANCE, imported("scipy.optimize.OptimizeWarning"), 2)
    return fit.x, np.where(is_unknown, np.inf, inverse)


def _count_parameters(f: Function) -> int:
    parameters = inspect.signature(f).parameters.values()
    count = len([p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]) - 1
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    return count


def _first_guess(box: Box | None, n: int) -> Any:
    if not box:
        return np.ones(n)
    has_low, has_high = np.isfinite(box.low), np.isfinite(box.high)
    one_sided = np.where(has_low, box.low + 1, np.where(has_high, box.high - 1, 1.0))
    return np.where(has_low & has_high, (box.low + box.high) / 2, one_sided)


def _data(xdata: Any, ydata: Any, check_finite: Any, nan_policy: Any) -> Any:
    if nan_policy not in (None, "raise", "omit"):
        raise ValueError("nan_policy must be one of {None, 'raise', 'omit'}")

    def checked(data: Any) -> Any:
        data = (data if isinstance(data, np.ndarray) else np.array(data)).astype(float)
        if check_finite or (check_finite is None and nan_policy is None):
            if not np.isfinite(data).all():
                raise ValueError("array must not contain infs or NaNs")
        elif nan_policy == "raise" and np.isnan(data).any():
            raise ValueError("The input contains nan values")
        return data

    is_array = isinstance(xdata, list | tuple | np.ndarray)
    return checked(xdata) if is_array else xdata, checked(ydata)


def _whitening(sigma: Any, ydata: Any) -> Function:
    """What gives residuals, or the rows of their Jacobian, a variance of one."""
    if sigma is None:
        return lambda rows: rows
    sigma = sigma if isinstance(sigma, np.ndarray) else np.array(sigma)
    if sigma.ndim == 2 and sigma.shape == (ydata.size, ydata.size):
        factor = np.linalg.inv(np.linalg.cholesky(sigma.astype(float)))
        return lambda rows: factor @ rows
    if sigma.ndim > 1 or sigma.size not in (1, ydata.size):
        raise ValueError("`sigma` has incorrect shape.")
    weights = 1.0 / sigma
    return lambda rows: (rows.T * weights).T


def _without_nans(xdata: Any, ydata: Any, sigma: Any, whiten: Function) -> Any:
    """The shapes stay, and a point with a NaN gets a residual of zero."""
    if np.ndim(sigma) == 2:
        fix = "Give sigma as a vector, or leave the points out before the call."
        refuse_option(_CURVE_FIT, "nan_policy='omit' and a matrix as sigma", fix)
    leading = tuple(range(xdata.ndim - 1))
    is_kept = ~(np.isnan(xdata).any(axis=leading) | np.isnan(ydata))
    # The model may look at all of xdata, so a gap is filled with a point that is kept.
    xdata = np.where(is_kept, xdata, xdata[..., np.argmax(is_kept), None])

    def masked(rows: Any) -> Any:
        return np.where(is_kept, whiten(rows).T, 0.0).T

    return xdata, ydata, is_kept.sum(), masked
