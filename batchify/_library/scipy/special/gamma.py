"""``scipy.special``: the gamma function and its kin."""

import math
from typing import Any

import numpy as np

from batchify._library.derivatives import apply_expression, with_rule
from batchify._library.iteration import where_rare
from batchify._library.math_functions import gamma_of, sign_of_gamma
from batchify._library.numpy.linalg.operands import Matrix, in_double
from batchify._library.scipy.special.stirling import log_gamma, log_rising
from batchify._library.scipy.special.ufuncs import special, ufunc_operands
from batchify._tracing import bind, cast, implements, refuse, static_value
from batchify._tracing.registry import imported
from batchify._transforms.derivatives import polygamma as series


@implements("scipy.special.gammaln")
def gammaln(x: Any, /) -> Matrix:
    return bind("gammaln", *ufunc_operands("gammaln", x))


@implements("scipy.special.digamma", "scipy.special.psi")
def digamma(x: Any, /) -> Matrix:
    return polygamma_of(0, *ufunc_operands("digamma", x))


@implements("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Matrix:
    orders = np.asarray(static_value(n, "the order of polygamma"))
    if not np.isin(orders, range(series.HIGHEST_ORDER + 1)).all():
        refuse(
            f"scipy.special.polygamma cannot be batched for the order {n}",
            f"Keep to whole orders from 0 to {series.HIGHEST_ORDER}.",
        )
    (x,) = ufunc_operands("digamma", x)
    result: Matrix = np.zeros(np.broadcast_shapes(orders.shape, x.shape))
    for order in np.unique(orders):
        values = polygamma_of(int(order), in_double(x))
        result = np.where(orders == order, values, result)
    model = imported("scipy.special.polygamma")(orders, x.dtype.type(1))
    return cast(result, model.dtype)


def polygamma_of(n: int, x: Matrix) -> Matrix:
    value = apply_expression(lambda x: series.polygamma(n, x), x)
    return with_rule(value, [x], lambda _, dx: polygamma_of(n + 1, x) * dx)


def _is_pole(x: Matrix) -> Matrix:
    return (x <= 0) & (np.floor(x) == x)


@special
def gamma(x: Matrix, /) -> Matrix:
    return np.where(_is_pole(x), np.where(x == 0, 1 / x, np.nan), gamma_of(x))


def _log_poch(x: Matrix, m: Matrix) -> Matrix:
    """``gammaln(x + m) - gammaln(x)``."""
    least = np.where(m < 0, x + m, x)
    rising = log_rising(least, np.where(m < 0, -m, m))
    rising = np.where(m < 0, -rising, rising)
    return where_rare(~(least > 0), lambda: log_gamma(x + m) - log_gamma(x), rising)


@special
def poch(x: Matrix, m: Matrix, /) -> Matrix:
    """``gamma(x + m) / gamma(x)``."""
    # Between two poles it is a product of whole numbers, like its mirror image.
    is_mirrored = _is_pole(x) & _is_pole(x + m)
    size = np.exp(_log_poch(np.where(is_mirrored, 1 - (x + m), x), m))
    sign = np.where(_is_pole(x + m), 1, sign_of_gamma(x) * sign_of_gamma(x + m))
    return np.where(is_mirrored, 1 - 2 * (m % 2), sign) * size


def _mirrored(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The smaller and the larger argument of beta, moved off poles that cancel.

    The third result is the sign that the move costs.
    """
    small: Matrix = np.where(a < b, a, b)
    large: Matrix = np.where(a < b, b, a)
    cancels = _is_pole(small) & _is_pole(a + b) & (large >= 1)
    sign = np.where(cancels & (large % 2 == 1), -1.0, 1.0)
    return np.where(cancels, 1 - (a + b), small), large, sign


@special
def betaln(a: Matrix, b: Matrix, /) -> Matrix:
    small, large, _ = _mirrored(a, b)
    value = log_gamma(small) - _log_poch(large, small)
    value = np.where((large == math.inf) & (small > 0), -np.inf, value)
    return np.where(_is_pole(small) | _is_pole(large), np.inf, value)


@special
def beta(a: Matrix, b: Matrix, /) -> Matrix:
    small, large, sign = _mirrored(a, b)
    for x in (small, large, small + large):
        sign = sign * sign_of_gamma(x)
    return np.where(_is_pole(small) | _is_pole(large), 1, sign) * np.exp(betaln(a, b))
