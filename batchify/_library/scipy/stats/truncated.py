"""Formulas for ``scipy.stats.truncnorm``. SciPy's work on masked complex arrays."""

from typing import Any

import numpy as np

from batchify._library.scipy.special.normal import log_ndtr, ndtr, ndtri_exp
from batchify._library.scipy.stats.formulas import doubles, replaces

_LOG_ROOT_2PI = float(np.log(2 * np.pi)) / 2


def _log_mass(a: Any, b: Any) -> Any:
    """Of the standard normal distribution between `a` and `b`."""
    a, b = doubles(a, b)
    a, b = np.where(a > 0, -b, a), np.where(a > 0, -a, b)  # The left tail is exact.
    in_tail = log_ndtr(b) + np.log(-np.expm1(log_ndtr(a) - log_ndtr(b)))
    in_tail = np.where(a == -np.inf, log_ndtr(b), in_tail)
    return np.where(b <= 0, in_tail, np.log1p(-ndtr(a) - ndtr(-b)))


@replaces("truncnorm_gen._logpdf")
def _logpdf(dist: Any, x: Any, a: Any, b: Any) -> Any:
    return -x * x / 2 - _LOG_ROOT_2PI - _log_mass(a, b)


@replaces("truncnorm_gen._logcdf")
def _logcdf(dist: Any, x: Any, a: Any, b: Any) -> Any:
    below, above = (_log_mass(*ends) - _log_mass(a, b) for ends in ((a, x), (x, b)))
    return np.where(below > -0.1, np.log1p(-np.exp(above)), below)


@replaces("truncnorm_gen._logsf")
def _logsf(dist: Any, x: Any, a: Any, b: Any) -> Any:
    return _logcdf(dist, -x, -b, -a)


def _quantile(log_below: Any, log_above: Any, a: Any, b: Any) -> Any:
    """Adds the mass beyond the nearer end to that between it and the quantile."""
    a, b = doubles(a, b)
    is_left = a < 0
    inside = np.where(is_left, log_below, log_above) + _log_mass(a, b)
    end = np.where(is_left, a, -b)
    total = np.where(end == -np.inf, inside, np.logaddexp(log_ndtr(end), inside))
    return np.where(is_left, 1, -1) * ndtri_exp(total)


@replaces("truncnorm_gen._ppf")
def _ppf(dist: Any, q: Any, a: Any, b: Any) -> Any:
    return _quantile(np.log(q), np.log1p(-q), a, b)


@replaces("truncnorm_gen._isf")
def _isf(dist: Any, q: Any, a: Any, b: Any) -> Any:
    return -_ppf(dist, q, -b, -a)


@replaces("truncnorm_gen._stats")
def _stats(dist: Any, a: Any, b: Any, moments: str = "mv") -> Any:
    ends = doubles(a, b)
    heights = [np.where(np.isinf(x), 0, np.exp(_logpdf(dist, x, a, b))) for x in ends]
    mean = heights[0] - heights[1]
    left, right = (
        np.where(np.isinf(x), 0, (x - mean) * height)
        for x, height in zip(ends, heights, strict=True)
    )
    return mean, 1 + left - right
