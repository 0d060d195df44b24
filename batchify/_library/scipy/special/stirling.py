"""Logarithms of ratios of gamma functions, in forms in which large terms do not cancel.

The densities follow C. Loader, "Fast and accurate computation of binomial
probabilities" (2000).
"""

import math

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.scipy.special.ufuncs import horner
from batchify._tracing import bind, cast

_LOG_2PI = math.log(2 * math.pi)
# Stirling's series, B_2k / (2k (2k - 1)), and from where it is exact to rounding.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SERIES_FROM = 10
_ARCTANH = [1 / k for k in range(3, 29, 2)]  # (arctanh(v) - v) / v³, for |v| < 1/4.


def log_gamma(x: Matrix) -> Matrix:
    return bind("gammaln", cast(x, np.float64))


def _remainder(x: Matrix) -> Matrix:
    """What Stirling's formula lacks of ``gammaln(x)``."""
    direct = log_gamma(x) - ((x - 0.5) * np.log(x) - x + _LOG_2PI / 2)
    return np.where(x < _SERIES_FROM, direct, horner(_SERIES, 1 / (x * x)) / x)


def log_rising(x: Matrix, a: Matrix) -> Matrix:
    """``gammaln(x + a) - gammaln(x)``, with all its digits however small `a` is."""
    growth: Matrix = 0  # The product of all 1 + a / (x + k), less 1.
    for k in range(_SERIES_FROM):
        growth = growth + a / (x + k) * (1 + growth)
    x = x + _SERIES_FROM
    # The series in u, less that in v, is u - v times their divided difference.
    u, v = 1 / (x + a), 1 / x
    series: Matrix = 0
    divided: Matrix = 0  # Of the series without its last factor, between u² and v².
    for coefficient in reversed(_SERIES):
        series, divided = series * (v * v) + coefficient, divided * (u * u) + series
    remainders = -a * u * v * (series + u * (u + v) * divided)
    leading = (x - 0.5) * np.log1p(a / x) + a * (np.log(x + a) - 1)
    return leading + remainders - np.log1p(growth)


def _deviance(a: Matrix, mean: Matrix, excess: Matrix) -> Matrix:
    """``a log(a / mean) - excess``, where `excess` is ``a - mean``."""
    v = excess / (a + mean)
    near = v * (excess + 2 * a * (v * v) * horner(_ARCTANH, v * v))
    far = -a * np.log(np.minimum(mean / a, 1e300)) - excess
    return np.where(abs(v) < 0.25, near, far)


def log_gamma_kernel(a: Matrix, x: Matrix) -> Matrix:
    """The logarithm of ``x**a * exp(-x) / gamma(a)``."""
    return (np.log(a) - _LOG_2PI) / 2 - _remainder(a) - _deviance(a, x, a - x)


def log_beta_kernel(a: Matrix, b: Matrix, x: Matrix, y: Matrix) -> Matrix:
    """The logarithm of ``x**a * y**b / beta(a, b)``, where `y` is ``1 - x``."""
    remainders = _remainder(a + b) - _remainder(a) - _remainder(b)
    width = (np.log(a / (a + b) * b) - _LOG_2PI) / 2
    excess = a * y - b * x
    deviances = _deviance(a, (a + b) * x, excess) + _deviance(b, (a + b) * y, -excess)
    return width + remainders - deviances
