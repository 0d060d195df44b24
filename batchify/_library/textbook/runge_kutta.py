"""``solve_ivp`` by RK45, with the control of steps that SciPy has.

The coefficients are Dormand and Prince's (1980), and those of the interpolant are
Shampine's (1986). A derivative goes through the steps, whose sizes count as constants.
"""

from typing import Any

import numpy as np

from batchify._ir import working_eps
from batchify._library.derivatives import stopped
from batchify._library.scipy.options import is_ragged, refuse_option
from batchify._library.textbook.last_step import LastStep
from batchify._library.textbook.solver_results import OdeResult, as_bool
from batchify._tracing import Function

_MESSAGES = (
    "The solver successfully reached the end of the integration interval.",
    "Required step size is less than spacing between numbers.",  # For the status -1.
)
# Each stage's share of the step, and the weights of the slopes before it. The last is
# the step itself, so its slope is the first of the next step.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1.0, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1.0, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = (-71 / 57600, 0, 71 / 16695, -71 / 1920, 17253 / 339200, -22 / 525, 1 / 40)
# The weights of the slopes for the second, third and fourth power of the interpolant.
# fmt: off
_POWERS = (
    (-8048581381 / 2820520608, 0, 131558114200 / 32700410799, -1754552775 / 470086768,
     127303824393 / 49829197408, -282668133 / 205662961, 40617522 / 29380423),
    (8663915743 / 2820520608, 0, -68118460800 / 10900136933, 14199869525 / 1410260304,
     -318862633887 / 49829197408, 2019193451 / 616988883, -110615467 / 29380423),
    (-12715105075 / 11282082432, 0, 87487479700 / 32700410799,
     -10690763975 / 1880347072, 701980252875 / 199316789632, -1453857185 / 822651844,
     69997945 / 29380423),
)
# fmt: on


def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    vectorized: bool = False,
    args: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
) -> Any:
    if (name := getattr(method, "__name__", method)) != "RK45":
        fix = "Use method='RK45', with a smaller rtol if you need more accuracy."
        refuse_option("scipy.integrate.solve_ivp", f"method={name!r}", fix)
    t, end = [np.float64(float(each)) for each in t_span]
    y = np.array(y0, complex if np.iscomplexobj(y0) else float)
    rtol, atol = np.maximum(rtol, 100 * working_eps()), np.asarray(atol)
    direction = -1.0 if end < t else 1.0
    _validate(y, atol, max_step, first_step, abs(end - t))
    times = None if t_eval is None else _times(t_eval, t, end, direction)
    args, shape, dtype = () if args is None else (*args,), y.shape, y.dtype

    def f(t: Any, y: Any) -> Any:
        slope = np.array(fun(t, y[:, None] if vectorized else y, *args), dtype)
        return np.broadcast_to(slope.ravel() if vectorized else slope, shape).copy()

    slope = f(t, y)
    if first_step is None:
        scale = atol + rtol * np.abs(y)
        first_step = _first_step(f, t, y, slope, direction, abs(end - t), scale)
    size, calls, was_rejected, status = np.float64(first_step), 2, False, 0
    if times is not None:
        history, filled = np.full((len(times), len(y)), np.nan, dtype), 0
    is_running = True
    while is_running:
        least = 10 * abs(np.nextafter(stopped(t), direction * np.inf) - stopped(t))
        if not was_rejected:
            size = max_step if size > max_step else max(size, least)
        if not size >= least:
            status = -1
            break
        new_t = t + direction * stopped(np.float64(size))
        is_last = direction * (new_t - end) >= 0
        new_t = end if is_last else new_t
        h, calls = new_t - t, calls + 6
        new_y, slopes = _step(f, t, y, slope, h)
        scale = atol + rtol * np.maximum(np.abs(y), np.abs(new_y))
        error = _rms(h * _combined(_ERROR, slopes) / scale)
        factor = 0.9 * np.exp(-0.2 * np.log(error))  # Faster than a power.
        if not error < 1:
            size, was_rejected = abs(h) * np.fmax(factor, 0.2), True
            continue
        if times is not None:
            powers = [slope] + [_combined(weights, slopes) for weights in _POWERS]
            while filled < len(times) and direction * (times[filled] - new_t) <= 0:
                elapsed = times[filled] - t
                s = elapsed / h if h != 0 else 0.0
                mean = powers[0] + s * (powers[1] + s * (powers[2] + s * powers[3]))
                history[filled], filled = y + elapsed * mean, filled + 1
        size, was_rejected = abs(h) * min(factor, 1.0 if was_rejected else 10.0), False
        t, y, slope, is_running = new_t, new_y, slopes[-1], not is_last
    return OdeResult(
        ("message", "status", _MESSAGES),
        t=LastStep("t", t, 0) if times is None else times,
        y=LastStep("y", y, 1) if times is None else history.T,
        sol=None,
        t_events=None,
        y_events=None,
        nfev=calls,
        njev=0,
        nlu=0,
        status=status,
        success=as_bool(status == 0),
    )


def _validate(y: Any, atol: Any, max_step: Any, first_step: Any, span: Any) -> None:
    if y.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.isfinite(y).all():
        raise ValueError("All components of the initial state `y0` must be finite.")
    if np.isnan(span):
        raise ValueError("`t_span` must not hold a NaN.")
    if atol.shape not in ((), y.shape) or (atol < 0).any():
        raise ValueError("`atol` must be positive, and a number or shaped as `y0`.")
    if max_step <= 0:
        raise ValueError("`max_step` must be positive.")
    if first_step is not None and not 0 < first_step <= span:
        raise ValueError("`first_step` must be positive, and within the bounds.")


def _times(t_eval: Any, start: Any, end: Any, direction: Any) -> Any:
    if is_ragged(t_eval):
        fix = "Loop over the times, and integrate from each to the next."
        refuse_option("scipy.integrate.solve_ivp", "a ragged t_eval", fix)
    times = np.array(t_eval)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if ((times < min(start, end)) | (times > max(start, end))).any():
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if start != end and (direction * np.diff(times) <= 0).any():
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return times


def _rms(x: Any) -> Any:
    return np.sqrt(np.vdot(x, x).real / x.size)


def _combined(weights: Any, slopes: list[Any]) -> Any:
    terms = [w * slope for w, slope in zip(weights, slopes, strict=True) if w]
    return sum(terms[1:], terms[0])


def _step(f: Function, t: Any, y: Any, slope: Any, h: Any) -> tuple[Any, list[Any]]:
    slopes = [slope]
    for share, weights in iter(_STAGES):  # Over an iterator, a loop is never rolled.
        point = y + h * _combined(weights, slopes)
        slopes.append(f(t + share * h, point))
    return point, slopes


def _first_step(
    f: Function, t: Any, y: Any, slope: Any, direction: Any, span: Any, scale: Any
) -> Any:
    """The guess of Hairer, Nørsett and Wanner (1993), from two derivatives."""
    extent, speed = _rms(y / scale), _rms(slope / scale)
    probe = 1e-6 if extent < 1e-5 or speed < 1e-5 else 0.01 * extent / speed
    probe = min(probe, span)
    ahead = f(t + direction * probe, y + direction * probe * slope)
    rate = max(speed, _rms((ahead - slope) / scale) / probe)
    guess = max(1e-6, probe / 1000) if rate <= 1e-15 else (0.01 / rate) ** 0.2
    return min(100 * probe, guess, span)
