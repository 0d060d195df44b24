"""``scipy.special``: the error function and the normal distribution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._ir import is_single
from batchify._library.derivatives import with_rule
from batchify._library.iteration import where_rare
from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.scipy.special.ufuncs import horner, special, ufunc_operands
from batchify._tracing import bind, implements

_ROOT_HALF, _ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)
_ROOT_2PI = math.sqrt(2 * math.pi)
# erfcx(x) x sqrt(pi) = 1 - 1 / (2 x²) + 1 * 3 / (2 x²)² - ...
_ERFCX = [math.prod(range(1, 2 * n, 2)) * (-0.5) ** n for n in range(13)]

# Numerators and denominators of M. J. Wichura, "Algorithm AS 241", Applied Statistics
# 37 (1988), as Python's `statistics` module lists them.
_CENTRE = (
    (
        *(3.3871328727963665, 133.14166789178438, 1971.5909503065513),
        *(13731.69376550946, 45921.95393154987, 67265.7709270087),
        *(33430.57558358813, 2509.0809287301227),
    ),
    (
        *(1.0, 42.31333070160091, 687.1870074920579),
        *(5394.196021424751, 21213.794301586597, 39307.89580009271),
        *(28729.085735721943, 5226.495278852854),
    ),
)
_TAIL = (
    (
        *(1.4234371107496835, 4.630337846156546, 5.769497221460691),
        *(3.6478483247632045, 1.2704582524523684, 0.2417807251774506),
        *(0.022723844989269184, 0.0007745450142783414),
    ),
    (
        *(1.0, 2.053191626637759, 1.6763848301838038),
        *(0.6897673349851, 0.14810397642748008, 0.015198666563616457),
        *(0.0005475938084995345, 1.0507500716444169e-09),
    ),
)
_FAR_TAIL = (
    (
        *(6.657904643501103, 5.463784911164114, 1.7848265399172913),
        *(0.29656057182850487, 0.026532189526576124, 0.0012426609473880784),
        *(2.7115555687434876e-05, 2.0103343992922881e-07),
    ),
    (
        *(1.0, 0.599832206555888, 0.1369298809227358),
        *(0.014875361290850615, 0.0007868691311456133, 1.8463183175100548e-05),
        *(1.421511758316446e-07, 2.0442631033899397e-15),
    ),
)


@implements("scipy.special.erf")
def erf(x: Any, /) -> Matrix:
    return bind("erf", *ufunc_operands("erf", x))


@implements("scipy.special.erfc")
def erfc(x: Any, /) -> Matrix:
    return bind("erfc", *ufunc_operands("erfc", x))


def _asymptotic_from() -> int:
    """Where the series takes over, before ``erfc`` loses digits or underflows."""
    return 4 if is_single() else 12


@special
def erfcx(x: Matrix, /) -> Matrix:
    """``exp(x * x) * erfc(x)``."""
    far = horner(_ERFCX, 1 / (x * x)) / x / _ROOT_PI
    return np.where(x > _asymptotic_from(), far, np.exp(x * x) * bind("erfc", x))


@special
def ndtr(x: Matrix, /) -> Matrix:
    return 0.5 * bind("erfc", x * -_ROOT_HALF)


@special
def log_ndtr(x: Matrix, /) -> Matrix:
    tail = ndtr(np.where(x > 0, -x, x))
    far = np.log(horner(_ERFCX, 2 / (x * x)) / -x / _ROOT_2PI) - 0.5 * x * x
    left = np.where(x * _ROOT_HALF < -_asymptotic_from(), far, np.log(tail))
    return np.where(x > 0, np.log1p(-tail), left)


def _ratio(polynomials: Sequence[Sequence[float]], x: Matrix) -> Matrix:
    return horner(polynomials[0], x) / horner(polynomials[1], x)


def _quantile(offset: Matrix, tail: Matrix) -> Matrix:
    """For the probability ``0.5 + offset``, which is `tail` away from 0 or 1."""
    centre = offset * _ratio(_CENTRE, 0.180625 - offset * offset)
    r = np.sqrt(-np.log(tail))
    size: Matrix = np.where(r <= 5, _ratio(_TAIL, r - 1.6), _ratio(_FAR_TAIL, r - 5))
    size = np.where(tail == 0, np.inf, size)
    return np.where(abs(offset) <= 0.425, centre, np.copysign(size, offset))


def _inverse_slope(x: Matrix) -> Matrix:
    """That of `erfinv`, where its value is `x`."""
    return _ROOT_PI / 2 * np.exp(x * x)


@special
def ndtri(p: Matrix, /) -> Matrix:
    value = _quantile(p - 0.5, np.minimum(p, 1 - p))
    return with_rule(value, [p], lambda x, dp: _ROOT_2PI * np.exp(x * x / 2) * dp)


@special
def ndtri_exp(y: Matrix, /) -> Matrix:
    """The inverse of `log_ndtr`."""
    p, q = np.exp(y), -np.expm1(y)
    far, huge = (
        (80, 1e30) if is_single() else (700, 1e300)
    )  # p underflows; 2 y overflows.

    def far_left() -> Matrix:
        square: Matrix = -2 * y
        for _ in range(5):  # Each round gains three digits.
            series = horner(_ERFCX, 2 / square) / _ROOT_2PI
            square = -2 * y - np.log(square / (series * series))
        return np.where(y < -huge, -math.sqrt(2) * np.sqrt(-y), -np.sqrt(square))

    offset = np.expm1(y + math.log(2)) / 2
    value = where_rare(y < -far, far_left, _quantile(offset, np.minimum(p, q)))
    return with_rule(
        value, [y], lambda x, dy: _ROOT_2PI / 2 * erfcx(-_ROOT_HALF * x) * dy
    )


@special
def erfinv(y: Matrix, /) -> Matrix:
    value = _ROOT_HALF * _quantile(y / 2, (1 - abs(y)) / 2)
    return with_rule(value, [y], lambda x, dy: _inverse_slope(x) * dy)


@special
def erfcinv(y: Matrix, /) -> Matrix:
    value = _ROOT_HALF * _quantile((1 - y) / 2, np.minimum(y, 2 - y) / 2)
    return with_rule(value, [y], lambda x, dy: -_inverse_slope(x) * dy)
