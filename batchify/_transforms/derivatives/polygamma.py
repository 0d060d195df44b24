"""The derivatives of ``gammaln``, from primitives that every engine has."""

import math
from functools import reduce

import numpy as np

from batchify._ir import working_dtype
from batchify._transforms.derivatives.expressions import Expr

HIGHEST_ORDER = 30
_HIGHEST_IN_FLOAT32 = 6  # Past this, powers of a moderate argument would underflow.

# B_2, B_4 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 10  # From here on the series is exact to rounding, for the digamma function.


def polygamma(n: int, x: Expr) -> Expr:
    """The derivative number ``n + 1`` of ``gammaln``."""
    double = np.dtype(np.float64)
    wide = x.astype(working_dtype(double) if n <= _HIGHEST_IN_FLOAT32 else double)
    is_negative = wide < 0
    value = _of_positive(n, (1 - wide).where(is_negative, wide))
    # The reflection formula, psi(x) = psi(1 - x) - pi cot(pi x), differentiated n
    # times. Each derivative of cot is a polynomial in cot.
    polynomial = np.poly1d([math.pi, 0])
    for _ in range(n):
        polynomial = polynomial.deriv() * np.poly1d([-math.pi, 0, -math.pi])
    fraction = wide - wide.apply("rint")
    cot = 1 / (math.pi * fraction).apply("tan")
    coefficients = polynomial.coef[::-1].tolist()
    reflected = (-value if n % 2 else value) - _horner(coefficients, cot)
    pole = (math.inf if n % 2 else -math.inf) if n else math.nan  # As in SciPy.
    reflected = reflected.where(~fraction.equals(0), pole)
    return reflected.where(is_negative, value).astype(x.dtype)


def _of_positive(n: int, x: Expr) -> Expr:
    """By the asymptotic series at ``x + shift``, and then down by the recurrence.

    That is ``psi(n, x) = psi(n, x + 1) + (-1)**(n + 1) n! / x**(n + 1)``.
    """
    shift = _SHIFT + 2 * n
    steps = reduce(Expr.__add__, (_power(1 / (x + k), n + 1) for k in range(shift)))
    inverse = 1 / (x + shift)
    coefficients = [
        b * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, start=1)
    ]
    series = inverse * _horner(coefficients, inverse * inverse)
    tail = _power(inverse, n + 1) * (math.factorial(n) / 2 + series)
    if n:
        head = float(math.factorial(n - 1)) * _power(inverse, n)
    else:
        head = -(x + shift).apply("log")
    size = head + tail + float(math.factorial(n)) * steps
    return size if n % 2 else -size


def _power(x: Expr, n: int) -> Expr:
    return reduce(Expr.__mul__, [x] * n)


def _horner(coefficients: list[float], x: Expr) -> Expr:
    """The lowest power comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
