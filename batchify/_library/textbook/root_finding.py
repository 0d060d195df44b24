"""``brentq``, ``bisect`` and ``newton``, which take the steps that SciPy's take."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import attainable, is_single, working_eps
from batchify._library.textbook.implicit import solution_of
from batchify._library.textbook.solver_results import RootResults, as_bool
from batchify._tracing import Function

_RTOL = 4 * float(np.finfo(float).eps)
_YES: Any = np.True_
_NO: Any = np.False_
_FLAGS = ("flag", "converged", ("convergence error", "converged"))


class _Found(NamedTuple):
    root: Any
    converged: Any
    iterations: Any
    function_calls: Any


class _Roots(NamedTuple):
    root: Any
    converged: Any
    zero_der: Any


def brentq(
    f: Function,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _RTOL,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    found = _in_bracket(_brent, f, a, b, args, xtol, rtol, maxiter)
    return _report(found, "brentq", full_output, disp)


def bisect(
    f: Function,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _RTOL,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    found = _in_bracket(_halve, f, a, b, args, xtol, rtol, maxiter)
    return _report(found, "bisect", full_output, disp)


def _report(found: _Found, method: str, full_output: bool, disp: bool) -> Any:
    if disp and not found.converged:
        raise RuntimeError(f"scipy.optimize: {method} failed to converge.")
    if not full_output:
        return found.root
    fields = found._replace(converged=as_bool(found.converged))._asdict()
    return found.root, RootResults(_FLAGS, **fields, method=method)


def _slack(x: Any, tolerance: Any) -> Any:
    """Wide enough for the rounding errors of a function in single precision."""
    return 4 * tolerance + 1e-6 + 1e-4 * np.abs(x)


def _in_bracket(
    search: Function,
    f: Function,
    a: Any,
    b: Any,
    args: Any,
    xtol: Any,
    rtol: Any,
    maxiter: int,
) -> _Found:
    args = args if isinstance(args, tuple) else (args,)
    if xtol <= 0 or rtol < _RTOL:
        raise ValueError("xtol or rtol too small")
    if maxiter < 0:
        raise ValueError("maxiter must be >= 0")

    def value(x: Any) -> Any:
        y = np.float64(float(f(float(x), *args)))
        if np.isnan(y):
            raise ValueError("The function value is NaN; solver cannot continue.")
        return y

    def tolerance(x: Any) -> Any:
        return xtol + attainable(rtol, 4) * abs(x)

    a, b = np.float64(float(a)), np.float64(float(b))
    fa, fb = value(a), value(b)
    if fa == 0 or fb == 0:
        x, converged, steps, calls = a if fa == 0 else b, _YES, 0, 0
    elif (fa < 0) == (fb < 0):
        raise ValueError("f(a) and f(b) must have different signs")
    else:
        x, converged, steps, calls = search(value, a, fa, b, fb, tolerance, maxiter)
    x = solution_of(value, x, converged, _slack(x, tolerance(x)))
    return _Found(float(x), converged, steps, calls + 2)


def _halve(
    f: Function, a: Any, fa: Any, b: Any, fb: Any, tolerance: Function, maxiter: int
) -> _Found:
    width, converged, steps = b - a, _NO, 0
    while not converged and steps < maxiter:
        width, steps = width / 2, steps + 1
        middle = a + width
        y = f(middle)
        converged = (y == 0) | (abs(width) < tolerance(middle))
        if converged | ((y < 0) == (fa < 0)):
            a = middle
    return _Found(a, converged, steps, steps)


def _brent(
    f: Function,
    last: Any,
    f_last: Any,
    x: Any,
    fx: Any,
    tolerance: Function,
    maxiter: int,
) -> _Found:
    """Brent's method (1973). The root lies between `x`, the best point, and `far`."""
    far, f_far = last, f_last
    step = step_before = x - last
    converged, calls = _NO, 0
    while calls < maxiter:
        if fx != 0 and (f_last < 0) != (fx < 0):
            far, f_far = last, f_last
            step = step_before = x - last
        if abs(f_far) < abs(fx):
            last, x, far = x, far, x
            f_last, fx, f_far = fx, f_far, fx
        least, half = tolerance(x) / 2, (far - x) / 2
        if fx == 0 or abs(half) < least:
            converged = _YES
            break
        if last == far:  # The secant.
            guess = -fx * (x - last) / (fx - f_last)
        else:  # Inverse quadratic interpolation.
            to_last, to_far = (f_last - fx) / (last - x), (f_far - fx) / (far - x)
            guess = -fx * (f_far * to_far - f_last * to_last)
            guess /= to_far * to_last * (f_far - f_last)
        is_gaining = abs(step_before) > least and abs(fx) < abs(f_last)
        if is_gaining and 2 * abs(guess) < min(abs(step_before), 3 * abs(half) - least):
            step_before, step = step, guess
        else:
            step_before = step = half
        last, f_last = x, fx
        x = x + (step if abs(step) > least else np.copysign(least, half))
        fx, calls = f(x), calls + 1
    return _Found(x, converged, calls + int(converged), calls)


def newton(
    func: Function,
    x0: Any,
    fprime: Function | None = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: int = 50,
    fprime2: Function | None = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    if tol <= 0:
        raise ValueError("tol too small")
    if maxiter < 1:
        raise ValueError("maxiter must be greater than 0")
    tol, rtol = attainable(tol, 1), attainable(rtol, 100)
    functions = [_with_arguments(g, args) for g in (func, fprime, fprime2)]
    x, shape = np.asarray(x0)[()] * 1.0, np.shape(x0)

    def is_close(new: Any, old: Any) -> Any:
        return np.all(np.isclose(new, old, rtol=rtol, atol=tol))

    def finished(x: Any, converged: Any) -> Any:
        def equation(flat: Any) -> Any:
            return np.ravel(func(np.reshape(flat, shape)[()], *args))

        slack = _slack(x, tol + rtol * np.abs(x))
        if not np.ndim(x):
            return solution_of(functions[0], x, converged, slack)
        flat = solution_of(equation, x.ravel(), np.all(converged), slack.ravel())
        return flat.reshape(x.shape)

    if np.size(x) > 1:
        x, converged, is_flat = _elementwise(x, tol, maxiter, *functions)
        x = finished(x, converged)
        if not converged.all():
            _warn_of_failure()
        return _Roots(x, converged, is_flat) if full_output else x
    if fprime is None:
        found, method = _secant(x, x1, is_close, maxiter, functions[0]), "secant"
    else:
        found = _tangent(x, is_close, maxiter, *functions)
        method = "halley" if fprime2 else "newton"
    found = found._replace(root=finished(found.root, found.converged))
    if not disp and not found.converged and found.iterations < maxiter:
        _warn_of_failure()  # The slope was zero.
    return _report(found, method, full_output, disp)


def _warn_of_failure() -> None:
    """It is silent, unless the function has made this warning an error."""
    warnings.warn("scipy.optimize: newton failed to converge.", RuntimeWarning, 2)


def _with_arguments(f: Function | None, args: Any) -> Any:
    # As NumPy's numbers, the values are divided by zero with no exception.
    return f and (lambda x: np.asarray(f(x, *args))[()])


def _tangent(
    x: Any, is_close: Function, maxiter: int, f: Function, slope: Function, bend: Any
) -> _Found:
    """Newton's method, or with a second derivative Halley's."""
    converged, steps, calls = _NO, 0, 0
    while not converged and steps < maxiter:
        y, calls = f(x), calls + 1
        if y == 0:
            converged = _YES
            break
        dy, calls, steps = slope(x), calls + 1, steps + 1
        if dy == 0:
            break
        step = y / dy
        if bend:
            correction, calls = step * bend(x) / dy / 2, calls + 1
            if abs(correction) < 1:
                step = step / (1 - correction)
        converged, x = is_close(x - step, x), x - step
    return _Found(x, converged, steps, calls)


def _secant(old: Any, x: Any, is_close: Function, maxiter: int, f: Function) -> _Found:
    if x is None:
        x = old * (1 + 1e-4)
        x = x + (1e-4 if x.real >= 0 else -1e-4)
    elif x == old:
        raise ValueError("x1 and x0 must be different")
    x = np.asarray(x)[()] * 1.0
    y_old, y = f(old), f(x)
    if abs(y) < abs(y_old):
        old, x, y_old, y = x, old, y, y_old
    converged, steps = _NO, 0
    while steps < maxiter:
        steps += 1
        if y == y_old:
            x = (x + old) / 2
            break
        if abs(y) > abs(y_old):
            new = (-y_old / y * x + old) / (1 - y_old / y)
        else:
            new = (-y / y_old * old + x) / (1 - y / y_old)
        old, y_old, x = x, y, new
        if is_close(x, old):
            converged = _YES
            break
        y = f(x)
    return _Found(x, converged, steps, steps + 1)


def _elementwise(
    x: Any, tol: Any, maxiter: int, f: Function, slope: Any, bend: Any
) -> _Roots:
    """Many equations at once. As in SciPy, it is an error only if none is solved."""
    x = x.astype(np.result_type(x, float))
    unsolved = moves = np.ones(x.shape, bool)
    if not slope:
        old, width = x, np.finfo(float).eps ** 0.33
        x, y_old = x * (1 + width) + np.where(x.real >= 0, width, -width), f(old)
    for _ in range(maxiter):
        y = f(x)
        if slope and not y.any():
            unsolved = y != 0
            break
        dy = slope(x) if slope else (y - y_old) / (x - old)
        moves = np.broadcast_to(dy != 0 if slope else y != y_old, x.shape).copy()
        step = y / dy
        if slope and bend:
            step = step / (1 - 0.5 * step * bend(x) / dy)
        if slope:
            x = np.where(moves, x - step, x)
        else:
            old, y_old, x = x, y, np.where(moves, x - step, (x + old) / 2)
        least = tol + 100 * working_eps() * np.abs(x) if is_single() else tol
        unsolved = np.where(moves, np.abs(step) >= least, unsolved)
        if not (unsolved & moves).any():
            break
    is_flat = unsolved & ~moves
    if unsolved.all() and not is_flat.any():
        raise RuntimeError("scipy.optimize: newton failed to converge.")
    return _Roots(x, ~unsolved, is_flat)
