"""Inverts distribution functions.

The logarithm of a gamma variable, and the logit of a beta variable, have log-concave
densities. So the logarithm of either tail is concave too, and Newton's method on it
converges from any start, and without overshooting from one in the tail.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._library.iteration import iterate, where_rare
from batchify._library.scipy.special.fractions import beta_tail, gamma_tail
from batchify._library.scipy.special.normal import ndtri
from batchify._library.scipy.special.stirling import (
    log_beta_kernel,
    log_gamma,
    log_gamma_kernel,
)

# Beyond this exp fails, and the logarithm of the tail is a straight line.
_LARGEST_LOG = 708.0
_HUGE = 1e15  # From this shape on, the normal law is exact to rounding.
# Rounding must not decide whether cdf(k) reaches a probability that is equal to it.
_FUZZ = 1e-13


def log_gamma_quantile(a: Any, p: Any, q: Any) -> Any:
    """The logarithm of the point with the probability `p` below it and `q` above."""
    is_lower = p < q
    target = np.log(np.minimum(p, q))

    def tail_and_slope(u: Any) -> tuple[Any, Any]:
        x = np.exp(u)
        tail = _on_side(is_lower, *gamma_tail(a, x))
        return tail, np.where(is_lower, 1, -1) * np.exp(log_gamma_kernel(a, x) - tail)

    start = np.where(is_lower, _log_left_of(a, target), _log_right_of(a, target))
    u = _newton(tail_and_slope, target, np.where(a > _HUGE, np.nan, start))
    return where_rare(a > _HUGE, lambda: np.log(a) + _normal(p, q) / np.sqrt(a), u)


def logit_beta_quantile(a: Any, b: Any, p: Any, q: Any) -> Any:
    """The logit of the point with the probability `p` below it and `q` above."""
    is_lower, is_huge = p < q, np.minimum(a, b) > _HUGE
    centre, width = np.log(a / b), np.sqrt(1 / a + 1 / b)
    a, b = np.where(is_lower, a, b), np.where(is_lower, b, a)
    target = np.log(np.minimum(p, q))

    def tail_and_slope(u: Any) -> tuple[Any, Any]:
        x, y = 1 / (1 + np.exp(-u)), 1 / (1 + np.exp(u))
        tail = _on_side(True, *beta_tail(a, b, x, y))
        return tail, np.exp(log_beta_kernel(a, b, x, y) - tail)

    # The logit is the difference of the logarithms of two gamma variables.
    start = _log_left_of(a, target - 0.7) - _log_right_of(b, target - 0.7)
    u = _newton(tail_and_slope, target, np.where(is_huge, np.nan, start))
    u = np.where(is_lower, u, -u)
    return where_rare(is_huge, lambda: centre + width * _normal(p, q), u)


def _normal(p: Any, q: Any) -> Any:
    return np.copysign(ndtri(np.minimum(p, q)), p - q)


def _on_side(wants_lower: Any, log_tail: Any, is_lower: Any) -> Any:
    return np.where(is_lower == wants_lower, log_tail, np.log(-np.expm1(log_tail)))


def _log_left_of(a: Any, log_p: Any) -> Any:
    """A bound on the logarithm of a gamma quantile, from the lower tail."""
    gaussian = np.maximum(a - np.sqrt(-2 * a * log_p), 0)
    return np.maximum((log_p + log_gamma(a + 1)) / a, np.log(gaussian))


def _log_right_of(a: Any, log_q: Any) -> Any:
    """The same from the upper tail, by Laurent and Massart's inequality."""
    return np.log(a + np.sqrt(-2 * a * log_q) - log_q)


def _newton(function: Callable[[Any], Any], target: Any, start: Any) -> Any:
    def improve(_: Any, u: Any) -> tuple[Any, Any]:
        at = np.clip(u, -_LARGEST_LOG, _LARGEST_LOG)
        value, slope = function(at)
        better = at + (target - value) / slope
        has_moved = abs(better - u) > 1e-15 * np.maximum(abs(u), 1)
        # Each step squares the error, so the one after this would change nothing.
        return has_moved & (abs(target - value) > 1e-9), better

    is_open, u = iterate(improve, 200, np.isfinite(start), start)
    return np.where(is_open, np.nan, u)


def first_whole_number(tail: Callable[[Any], Any], p: Any, low: Any, sign: int) -> Any:
    """The least whole number from `low` on at which `tail` has reached `p`.

    `sign` is 1 if `tail` rises, and -1 if it falls. The search doubles its stride until
    it has passed that number, and then halves the gap.
    """
    wanted = sign * p - _FUZZ * np.minimum(p, 1 - p)

    def narrow(_: Any, short: Any, probe: Any, enough: Any) -> Any:
        falls_short = sign * tail(probe) < wanted
        short = np.where(falls_short, probe, short)
        enough = np.where(falls_short, enough, probe)
        middle = np.floor(short / 2 + enough / 2)
        probe = np.where(enough == np.inf, 2 * short - low + 2, middle)
        return (short < probe) & (probe < enough), short, probe, enough

    return iterate(narrow, 1100, wanted == wanted, low - 1.0, low + 0.0, np.inf)[-1]
