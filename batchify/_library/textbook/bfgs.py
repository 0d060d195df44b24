"""``minimize`` by BFGS, with SciPy's line search and its tests for the end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._library.derivatives import (
    exact_jacobian,
    may_be_active,
    stopped,
    without_derivative,
)
from batchify._library.scipy.options import refuse_option
from batchify._library.textbook.differences import SCHEMES, default_steps, quotients
from batchify._library.textbook.implicit import solution_of
from batchify._library.textbook.line_search import LineSearch
from batchify._library.textbook.solver_results import OptimizeResult, as_bool

_NAME = "scipy.optimize.minimize"
_SUCCESS, _TOO_MANY_STEPS, _PRECISION_LOSS, _NAN = range(4)
_MESSAGES = (
    "Optimization terminated successfully.",
    "Maximum number of iterations has been exceeded.",
    "Desired error not necessarily achieved due to precision loss.",
    "NaN result encountered.",
)
_DEFAULTS: dict[str, Any] = {
    "gtol": 1e-5,
    "xrtol": 0,
    "norm": np.inf,
    "maxiter": None,
    "hess_inv0": None,
    "eps": 2.0**-26,
    "finite_diff_rel_step": None,
    "c1": 1e-4,
    "c2": 0.9,
}


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    settings = _settings(method, jac, tol, options or {})
    args = args if isinstance(args, tuple) else (args,)
    if np.iscomplexobj(x0):
        refuse_option(_NAME, "a complex x0", "Pass its real and imaginary parts.")
    x = np.atleast_1d(np.array(x0, float))
    if x.ndim != 1:
        raise ValueError("'x0' must only have one dimension.")

    def as_number(y: Any) -> Any:
        if np.size(y) != 1:
            raise ValueError("The objective function must return a scalar value.")
        return np.reshape(y, ())[()]

    def value(x: Any) -> Any:
        y = fun(x.copy(), *args)
        return as_number(y[0] if jac is True else y)

    def evaluate(x: Any) -> tuple[Any, Any]:
        if jac is True:
            y, gradient = fun(x.copy(), *args)
        elif callable(jac):
            y, gradient = value(x), jac(x.copy(), *args)
        else:
            y, scheme = value(x), jac or "2-point"
            steps = default_steps(x, y, scheme, settings["finite_diff_rel_step"])
            if not jac:
                steps = np.where(x + settings["eps"] == x, steps, settings["eps"])
            gradient = quotients(value, x, y, steps, scheme)
        return as_number(y) * 1.0, np.array(gradient, float).reshape(x.shape)

    x, y, gradient, inverse, status, steps, trials = _descend(evaluate, x, settings)
    if may_be_active(x):
        # A loss of precision mostly happens at the minimum. Where it does not, a Newton
        # step exceeds the slack, and `solution_of` gives NaN derivatives.
        converged = (status == _SUCCESS) | (status == _PRECISION_LOSS)
        slack = 1e-2 * (1 + np.abs(x))
        x = solution_of(lambda x: exact_jacobian(value, x), x, converged, slack)
        y, inverse = value(x) * 1.0, without_derivative(stopped(inverse))
        gradient = without_derivative(stopped(gradient), ~np.asarray(converged))
    calls_per_unknown = 0 if jac is True or callable(jac) else 1 + (jac == "3-point")
    return OptimizeResult(
        ("message", "status", _MESSAGES),
        fun=y,
        jac=gradient,
        hess_inv=inverse,
        nfev=trials * (1 + calls_per_unknown * len(x)),
        njev=trials,
        status=status,
        success=as_bool(status == _SUCCESS),
        x=x,
        nit=steps,
    )


def _settings(method: Any, jac: Any, tol: Any, options: Any) -> dict[str, Any]:
    if method is not None and str(method).lower() != "bfgs":
        fix = 'Use method="BFGS". For a sum of squares, use least_squares.'
        refuse_option(_NAME, f"method={method!r}", fix)
    if isinstance(jac, str) and jac not in SCHEMES:
        refuse_option(_NAME, f"jac={jac!r}", "Pass jac=batchify.grad(fun).")
    for name, value in options.items():
        is_off = name in ("disp", "return_all", "workers") and not value
        if name not in _DEFAULTS and not is_off:
            fix = f"Leave it out. The options are {', '.join(_DEFAULTS)}."
            refuse_option(_NAME, f"the option {name}", fix)
    settings = _DEFAULTS | ({} if tol is None else {"gtol": tol}) | dict(options)
    if not 0 < settings["c1"] < settings["c2"] < 1:
        raise ValueError("'c1' and 'c2' do not satisfy '0 < c1 < c2 < 1'.")
    return settings


def _descend(
    evaluate: Callable[[Any], Any], x: Any, settings: dict[str, Any]
) -> tuple[Any, ...]:
    """Each pass of the loop tries one step of a line search."""
    maxiter, xrtol = settings["maxiter"], settings["xrtol"]
    maxiter = 200 * len(x) if maxiter is None else maxiter
    search = LineSearch(settings["c1"], settings["c2"])

    def is_steep(gradient: Any) -> Any:
        return np.linalg.norm(gradient, settings["norm"]) > settings["gtol"]

    y, gradient = evaluate(x)
    inverse = _first_inverse(settings["hess_inv0"], len(x))
    direction = -inverse @ gradient
    search.begin(y, gradient @ direction, np.linalg.norm(gradient) / 2)
    is_accepted, steps, trials = np.True_, 0, 1
    is_running = is_steep(gradient) & (steps < maxiter)
    while is_running:
        move, trials = search.step * direction, trials + 1
        new_y, new_gradient = evaluate(x + move)
        is_accepted = search.accepts(new_y, new_gradient @ direction)
        if is_accepted:
            change, fall = new_gradient - gradient, y - new_y
            x, y, gradient, steps = x + move, new_y, new_gradient, steps + 1
            is_long = np.linalg.norm(move) > xrtol * (xrtol + np.linalg.norm(x))
            if is_long & is_steep(gradient):
                inverse = _updated(inverse, move, change)
            direction = -inverse @ gradient
            search.begin(y, gradient @ direction, fall)
            is_running = is_long & is_steep(gradient) & (steps < maxiter)
        else:
            is_running = search.advance(new_y, new_gradient @ direction)
    if not is_accepted:
        status = _PRECISION_LOSS
    elif steps >= maxiter:
        status = _TOO_MANY_STEPS
    else:
        status = _NAN if np.isnan(y) or np.isnan(gradient + x).any() else _SUCCESS
    return x, y, gradient, inverse, status, steps, trials


def _first_inverse(given: Any, n: int) -> Any:
    if given is None:
        return np.eye(n)
    inverse = np.array(given, float)
    if (inverse != inverse.T).any() or not np.linalg.eigvalsh(inverse)[0] > 0:
        raise ValueError("'hess_inv0' matrix isn't positive definite.")
    return inverse


def _updated(inverse: Any, move: Any, change: Any) -> Any:
    """The inverse Hessian that maps the gradient's `change` to the `move`."""
    curvature = change @ move
    rho = 1 / curvature if curvature != 0 else np.float64(1000)
    # (I - rho s y') H (I - rho y s') + rho s s', one factor at a time.
    inverse = inverse - rho * np.outer(inverse @ change, move)
    return inverse + rho * np.outer(move, move - change @ inverse)
