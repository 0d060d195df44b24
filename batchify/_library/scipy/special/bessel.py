"""``scipy.special``: modified Bessel functions of the orders 0 and 1."""

import math

import numpy as np

from batchify._ir import is_single
from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.scipy.special.ufuncs import horner, special


def _bessel_i(order: int, x: Matrix, *, scaled: bool) -> Matrix:
    """By the power series or the asymptotic one: DLMF 10.25.2 and 10.40.1."""
    # The asymptotic series misses a share exp(-2 x).
    terms, far_from = (20, 10) if is_single() else (36, 20)
    power = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]
    asymptotic = [1.0]
    for k in range(1, 24):
        asymptotic.append(asymptotic[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    size = abs(x)
    near = horner(power, x * x / 4) * (x / 2 if order else 1)
    far = horner(asymptotic, 1 / size) / math.sqrt(2 * math.pi) / np.sqrt(size)
    far = np.copysign(far, x) if order else far
    if scaled:
        return np.where(size < far_from, near * np.exp(-size), far)
    return np.where(size < far_from, near, far * np.exp(size))


@special
def i0(x: Matrix, /) -> Matrix:
    return _bessel_i(0, x, scaled=False)


@special
def i0e(x: Matrix, /) -> Matrix:
    return _bessel_i(0, x, scaled=True)


@special
def i1(x: Matrix, /) -> Matrix:
    return _bessel_i(1, x, scaled=False)


@special
def i1e(x: Matrix, /) -> Matrix:
    return _bessel_i(1, x, scaled=True)
