"""``quad``, as QUADPACK does it (Piessens, de Doncker, Überhuber and Kahaner, 1983).

The interval with the largest error is halved until the errors add up to little. Where
that closes in on a singularity, the limit of the sums is found by extrapolation. The
nodes and weights of the Gauss-Kronrod rules are QUADPACK's.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import attainable, working_eps
from batchify._library.derivatives import stopped
from batchify._library.tracing_once import traced_once
from batchify._tracing import Function, is_concrete
from batchify._tracing.registry import imported

_COLUMNS = 25  # Of the table of extrapolations.


class _Rule(NamedTuple):
    nodes: Any
    kronrod: Any
    gauss: Any


def _symmetric(nodes: list[float], kronrod: list[float], gauss: list[float]) -> _Rule:
    """From the outermost node to the middle. Every second is one of Gauss's."""
    spread = np.zeros(len(nodes))
    spread[1::2] = gauss
    left = np.array([np.negative(nodes), kronrod, spread])
    right = np.array([nodes, kronrod, spread])[:, -2::-1]  # Without the middle.
    return _Rule(*np.hstack([left, right]))


# fmt: off
_FINITE = _symmetric(
    [0.995657163025808081, 0.973906528517171720, 0.930157491355708226,
     0.865063366688984511, 0.780817726586416897, 0.679409568299024406,
     0.562757134668604683, 0.433395394129247191, 0.294392862701460198,
     0.148874338981631211, 0.0],
    [0.011694638867371874, 0.032558162307964727, 0.054755896574351996,
     0.075039674810919953, 0.093125454583697606, 0.109387158802297642,
     0.123491976262065851, 0.134709217311473326, 0.142775938577060081,
     0.147739104901338491, 0.149445554002916906],
    [0.066671344308688138, 0.149451349150580593, 0.219086362515982044,
     0.269266719309996355, 0.295524224714752870],
)
_INFINITE = _symmetric(
    [0.991455371120812639, 0.949107912342758525, 0.864864423359769073,
     0.741531185599394440, 0.586087235467691130, 0.405845151377397167,
     0.207784955007898468, 0.0],
    [0.022935322010529225, 0.063092092629978553, 0.104790010322250184,
     0.140653259715525919, 0.169004726639267903, 0.190350578064785410,
     0.204432940075298892, 0.209482141084727828],
    [0.129484966168869693, 0.279705391489276668, 0.381830050505118945,
     0.417959183673469388],
)
# fmt: on


def quad(
    func: Function,
    a: Any,
    b: Any,
    args: Any = (),
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    complex_func: bool = False,
) -> tuple[Any, Any]:
    args = args if isinstance(args, tuple) else (args,)
    if limit < 1 or (epsabs <= 0 and epsrel < 50 * 2.0**-52):
        raise ValueError("quad needs a limit of at least 1, and a positive tolerance.")
    epsrel = attainable(epsrel, 100)
    a, b = np.float64(float(a)), np.float64(float(b))
    if points is not None and (np.isinf(a) or np.isinf(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    # What is known of the ends while tracing leaves out the code for the other cases.
    is_unbounded = any([is_concrete(end) and np.isinf(end) for end in (a, b)])  # noqa: C419
    is_whole_line = all([not is_concrete(end) or np.isinf(end) for end in (a, b)])  # noqa: C419
    is_whole_line = is_whole_line and points is None and np.isinf(a) & np.isinf(b)
    rule = _INFINITE if is_unbounded else _FINITE
    low, high, sign = (b, a, -1.0) if b < a else (a, b, 1.0)

    def integrate(part: Function) -> tuple[float, float]:
        def value(x: Any) -> float:
            return float(part(func(float(x), *args)))

        def over(low: Any, high: Any) -> tuple[Any, Any]:
            f = _on_unit_interval(value, low, high, is_whole_line)
            area, error = _adapt(f, rule, epsabs, epsrel, int(limit))
            # This is silent, unless the function has made the warning an error.
            if not error <= np.maximum(epsabs, epsrel * abs(area)):
                category = imported("scipy.integrate.IntegrationWarning")
                warnings.warn("The requested tolerance was not reached.", category, 2)
            return area, error

        if points is None:
            total, error = over(low, high)
        else:
            inner = np.clip(np.sort(np.array(points, float)), low, high)
            edges, total, error = np.hstack([low, inner, high]), 0.0, 0.0
            piece = 0
            while piece < len(edges) - 1:
                if edges[piece] < edges[piece + 1]:
                    area, doubt = over(edges[piece], edges[piece + 1])
                    total, error = total + area, error + doubt
                piece += 1
        return float(sign * total), float(stopped(error))

    if not complex_func:
        return integrate(lambda y: y)
    real, imaginary = integrate(np.real), integrate(np.imag)
    return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]


def _on_unit_interval(f: Function, low: Any, high: Any, is_whole_line: Any) -> Function:
    """A function whose integral from 0 to 1 is that of `f` from `low` to `high`.

    An infinite range is reached as ``origin ± (1 - t) / t``, and the whole line is
    folded onto one half.
    """
    is_finite = ~(np.isinf(low) | np.isinf(high))
    origin = np.where(np.isinf(low), np.where(np.isinf(high), 0.0, high), low)[()]
    way = np.where(np.isinf(low), -1.0, 1.0)[()]

    def integrand(t: Any) -> Any:
        if is_finite:
            x, weight = low + t * (high - low), high - low
        else:
            x, weight = origin + way * (1 - t) / t, 1 / (t * t)
        y = f(x) + f(-x) if is_whole_line else f(x)
        # An empty range gives zero even at a pole, but has a derivative by its ends.
        is_void = (low == high) & ~(is_finite & np.isfinite(y))
        return np.where(is_void, 0.0, y * weight)

    return integrand


def _apply(f: Function, rule: _Rule, starts: Any, width: Any) -> list[Any]:
    """For each interval: the integral, its error, and whether that is a mere guess."""
    nodes = starts[:, None] + width * (rule.nodes + 1) / 2
    points, values = nodes.ravel(), np.zeros(nodes.size)
    for i in range(nodes.size):
        values[i] = f(points[i])
    return traced_once(_estimates, values.reshape(nodes.shape) * width / 2, *rule[1:])


def _estimates(values: Any, kronrod: Any, gauss: Any) -> tuple[Any, Any, Any]:
    areas, values = values @ kronrod, stopped(values)
    spread = np.abs(values - stopped(areas)[:, None] / 2) @ kronrod
    gap = np.abs(values @ (kronrod - gauss))
    share = np.minimum(1, 200 * gap / spread)
    errors = np.where(spread > 0, spread * share * np.sqrt(share), gap)
    rounding = 50 * working_eps() * (np.abs(values) @ kronrod)
    return areas, np.maximum(errors, rounding), (share == 1) & (errors > rounding)


def _adapt(
    f: Function, rule: _Rule, epsabs: Any, epsrel: Any, limit: int
) -> tuple[Any, Any]:
    """The integral of `f` from 0 to 1 and its error, from at most `limit` intervals."""

    def tolerance(area: Any) -> Any:
        return np.maximum(epsabs, epsrel * abs(area))

    (area,), (error,), (is_guess,) = _apply(f, rule, np.zeros(1), np.float64(1))
    starts, widths, areas, errors = [np.zeros(limit) for _ in range(4)]
    widths[0], areas[0], errors[0] = 1.0, area, error
    table, recent = np.full((2, _COLUMNS), np.nan), np.full(3, np.inf)
    table[1, 0], limit_of_sums, its_error = area, area, np.float64(np.inf)
    # An interval wider than `fine` is coarse. Before each extrapolation the coarse ones
    # are made accurate, so that the error that is left comes from the singularity.
    count, worst, fine, is_settling = 1, np.int64(0), np.float64(0.5), np.False_
    # Unlike a `while`, this loop has a bound, so its derivative needs no checkpoints.
    for _ in range(limit - 1 if (error > tolerance(area)) | is_guess else 0):
        width = widths[worst] / 2
        halves = starts[worst] + np.array([0.0, width])
        pair, doubts, _ = _apply(f, rule, halves, width)
        starts[count], widths[worst], widths[count] = halves[1], width, width
        areas[worst], areas[count] = pair
        errors[worst], errors[count] = doubts
        area, error, count = areas.sum(), errors.sum(), count + 1
        coarse, worst = np.where(widths > fine, errors, 0.0), np.argmax(errors)
        is_due = is_settling | (widths[worst] <= fine)
        is_settling = is_due & (coarse.sum() > tolerance(limit_of_sums))
        worst = np.argmax(coarse) if is_settling else worst
        if is_due & ~is_settling:
            table, recent, guess, doubt = traced_once(_extrapolate, table, recent, area)
            fine /= 2
            if doubt < its_error:
                limit_of_sums, its_error = guess, doubt
        is_open = (error > tolerance(area)) & (its_error > tolerance(limit_of_sums))
        # In float32 the outer nodes must not round onto an end, which may be a pole.
        can_be_halved = width > attainable(100 * working_eps(), 2000) * halves[1]
        if not (is_open & can_be_halved):
            break
    if (its_error < error) & (error > tolerance(area)):
        return limit_of_sums, its_error
    return area, error


def _extrapolate(table: Any, recent: Any, term: Any) -> tuple[Any, Any, Any, Any]:
    """Adds a term of a sequence, and gives its limit by Wynn's epsilon algorithm.

    `table` holds the even columns on the last two diagonals. Any five neighbours obey
    ``1/(E - C) + 1/(W - C) = 1/(N - C) + 1/(S - C)``, which gives E. The error is how
    far the limit is from the `recent` ones.
    """
    (older, old), new = table, np.full(_COLUMNS, np.nan)
    new[0], best, least = term, term, np.float64(np.inf)
    for k in range(np.count_nonzero(~np.isnan(older + old)[:-1])):
        north, centre, south = older[k], old[k], new[k]
        to_west = older[k - 1] - centre if k else np.float64(np.inf)
        inverse = 1 / (north - centre) + 1 / (south - centre) - 1 / to_west
        gap = min(abs(north - centre), abs(south - centre), abs(to_west))
        is_sound = (gap > working_eps() * abs(centre)) & (abs(inverse * centre) > 1e-4)
        if not is_sound:
            break  # From here on the table would hold only rounding errors.
        new[k + 1] = east = centre + 1 / inverse
        change = abs(east - south) + abs(south - centre) + abs(centre - north)
        if change <= least:
            best, least = east, change
    error = max(np.abs(best - recent).sum(), 5 * working_eps() * abs(best))
    recent = np.where(np.isnan(older[0]), recent, np.append(recent[1:], best))
    return np.stack([old, new]), stopped(recent), best, stopped(error)
