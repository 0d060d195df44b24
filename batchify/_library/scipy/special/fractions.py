"""The incomplete gamma and beta functions, by continued fractions.

Each gives the logarithm of the tail on that side of the mean on which `x` lies, and
whether that is the lower tail. So no small probability is found by a subtraction. All
parameters are positive and finite, or NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._library.iteration import iterate, where_rare
from batchify._library.scipy.special.normal import log_ndtr
from batchify._library.scipy.special.stirling import (
    log_beta_kernel,
    log_gamma_kernel,
    log_rising,
)
from batchify._library.scipy.special.ufuncs import horner

_TOLERANCE = 2.0**-55
_TINY = 0.05  # Below this shape the lower tail is near 1, even left of the mean.
# Near the mean a fraction takes some 5 * cbrt(a) steps. Past this shape, and within so
# many standard deviations, `_nearly_normal` takes its place.
_LARGE, _NEAR = 1e8, 40
_MOST_STEPS = 10_000
# The series of (2 (w - log1p(w)) / w² - 1) / w.
_LOG1P = [2 * (-1) ** k / (k + 2) for k in range(1, 8)]


def gamma_tail(a: Any, x: Any) -> tuple[Any, Any]:
    is_lower = x < a + 1

    def terms(m: Any) -> tuple[Any, Any, Any]:
        # Below, the limit of the beta function's fraction. Above, Legendre's.
        last, base = a + (2 * m - 1), abs(a - x + (2 * m + 1))
        numerator = (a + (m - 1)) / last * m * x * (x / last)
        denominator = m + m * x / last + (a + m) / (last + 2) * base
        return (
            np.where(is_lower, numerator, m),
            np.where(is_lower, 1, a - m),
            np.where(is_lower, denominator, x - a + (2 * m + 1)),
        )

    first = np.where(is_lower, a / (a + 1) * (a - x + 1), x - a + 1)
    score = (x - a) / np.sqrt(a)
    is_tiny, is_normal = a < _TINY, (a > _LARGE) & (abs(score) < _NEAR)
    fraction = _fraction(first, terms, ~((is_tiny & is_lower) | is_normal))
    usual = log_gamma_kernel(a, x) - np.log(fraction)

    def series() -> Any:
        lower = a * np.log(x) + _log_series(a, 0.0, x, is_tiny & is_lower)
        return np.where(is_lower, lower, usual)

    def normal() -> Any:
        z = _nearly_normal(score, [(1, 1 / np.sqrt(a))])
        return np.where(is_normal, log_ndtr(np.where(is_lower, z, -z)), usual)

    return where_rare(is_tiny, series, where_rare(a > _LARGE, normal, usual)), is_lower


def beta_tail(a: Any, b: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """`y` is ``1 - x``, which the caller may know to more digits.

    The fraction is that of DiDonato and Morris, "Algorithm 708", ACM TOMS 18 (1992).
    """
    log_kernel = log_beta_kernel(a, b, x, y)
    least = np.minimum(a, b)
    is_lower = (b + 1) * x < (a + 1) * y
    a, b = np.where(is_lower, a, b), np.where(is_lower, b, a)
    x, y = np.where(is_lower, x, y), np.where(is_lower, y, x)
    excess = a * y - b * x + 1

    def terms(m: Any) -> tuple[Any, Any, Any]:
        last = a + (2 * m - 1)
        numerator = (a + (m - 1)) / last * m * x * ((a + b + (m - 1)) * x / last)
        rest = (a + m) / (last + 2) * (excess + m * (1 + y))
        return numerator, b - m, m + m * ((b - m) * x / last) + rest

    spread = np.sqrt(a / (a + b) * b)
    score = (b * x - a * y) / spread
    is_tiny, is_normal = a < _TINY, (least > _LARGE) & (abs(score) < _NEAR)
    fraction = _fraction(a / (a + 1) * excess, terms, ~(is_tiny | is_normal))
    usual = log_kernel - np.log(fraction)

    def series() -> Any:
        lower = a * np.log(x) + log_rising(b, a) + _log_series(a, x, b * x, is_tiny)
        return np.where(is_tiny, lower, usual)

    def normal() -> Any:
        parts = [(b / (a + b), spread / a), (a / (a + b), -spread / b)]
        return np.where(is_normal, log_ndtr(_nearly_normal(score, parts)), usual)

    log_tail = where_rare(least > _LARGE, normal, usual)
    return where_rare(least < _TINY, series, log_tail), is_lower


def _nearly_normal(score: Any, parts: list[tuple[Any, Any]]) -> Any:
    """The normal quantile for a point that is `score` deviations above the mean.

    It is Barndorff-Nielsen's ``r + log(score / r) / r``, with an error of the order
    ``a ** -1.5``. Here ``r² / 2`` is the deviance, a sum of terms ``w - log1p(w)``.
    `parts` has each one's share of the variance, and its ``w / score``.
    """
    bend = sum(share * c * horner(_LOG1P, c * score) for share, c in parts)
    growth = bend * score  # (r / score)² - 1
    log_over_score = bend * horner([1, -1 / 2, 1 / 3, -1 / 4], growth)
    return (score * (1 + growth) - log_over_score / 2) / np.sqrt(1 + growth)


def _fraction(first: Any, terms: Callable[[Any], Any], is_needed: Any) -> Any:
    """``first + p(1) q(1) / (r(1) + p(2) q(2) / (r(2) + ...))``, by Steed's method.

    `terms` gives p, q and r. Where a q is 0 the value is complete, but its derivative
    is not. So the loop watches `bound`, a step in which no q counts as less than 1.
    """

    def add_one(m: Any, total: Any, inverse: Any, step: Any, bound: Any) -> Any:
        p, q, r = terms(m)
        inverse = 1 / (r + p * q * inverse)
        step = step * (p * q * inverse)
        bound = bound * abs(p * np.maximum(abs(q), 1) * inverse)
        is_open = bound > _TOLERANCE * abs(total + step)
        return is_open, total + step, inverse, -step * inverse, bound * abs(inverse)

    is_open = is_needed & np.isfinite(first)
    is_open, total, *_ = iterate(add_one, _MOST_STEPS, is_open, first, 0.0, 1.0, 1.0)
    return np.where(is_open, np.nan, total)


def _log_series(a: Any, x: Any, bx: Any, is_needed: Any) -> Any:
    """The logarithm of ``2F1(a, 1 - b; a + 1; x) / gamma(1 + a)``, for a tiny `a`."""

    def add_one(n: Any, total: Any, term: Any, bound: Any) -> Any:
        term, bound = term * (x - bx / n), bound * np.maximum(x, bx / n)
        return bound > _TOLERANCE, total + term / (a + n), term, bound

    _, total, *_ = iterate(add_one, 100, is_needed & (bx == bx), 0.0, 1.0, 1.0)
    return np.log1p(a * total) - log_rising(1.0, a)
