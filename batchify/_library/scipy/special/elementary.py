"""``scipy.special``: logistic functions, logarithms and sums of exponentials."""

from typing import Any

import numpy as np

from batchify._library.derivatives import differentiate_as, stopped, with_rule
from batchify._library.numpy.linalg.operands import Matrix, inexact_operands
from batchify._library.scipy.special.ufuncs import special, ufunc_operands
from batchify._tracing import as_matrix, cast, implements, static_value


@implements("scipy.special.expit")
def expit(x: Any, /) -> Matrix:
    (x,) = ufunc_operands("expit", x)
    # The code's own derivative is inf / inf far to the left.
    return with_rule(1 / (1 + np.exp(-x)), [x], lambda y, dx: y * expit(-x) * dx)


@implements("scipy.special.log_expit")
def log_expit(x: Any, /) -> Matrix:
    (x,) = ufunc_operands("log_expit", x)
    value = np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))
    return with_rule(value, [x], lambda _, dx: expit(-x) * dx)


@implements("scipy.special.logit")
def logit(x: Any, /) -> Matrix:
    (x,) = ufunc_operands("logit", x)
    near_half = np.abs(x - 0.5) < 0.25  # There the quotient rounds away its logarithm.
    return np.where(near_half, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))[()]


@implements("scipy.special.xlogy")
def xlogy(x: Any, y: Any, /) -> Matrix:
    x, y = ufunc_operands("xlogy", x, y)
    product = x * np.log(y)
    value = np.where((x == 0) & (y == y), 0, product)[()]
    # Where x is 0 the slope by y is 0 for any y, but that by x is still the logarithm.
    return differentiate_as(
        value, lambda: x * np.log(np.where((x == 0) & (y == 0), stopped(y), y))
    )


@special
def xlog1py(x: Matrix, y: Matrix, /) -> Matrix:
    value = np.where((x == 0) & (y == y), 0, x * np.log1p(y))
    return differentiate_as(
        value, lambda: x * np.log1p(np.where((x == 0) & (y == -1), stopped(y), y))
    )


@special
def log1p(x: Matrix, /) -> Matrix:
    return np.log1p(x)


@special
def expm1(x: Matrix, /) -> Matrix:
    return np.expm1(x)


@special
def cosm1(x: Matrix, /) -> Matrix:
    return -2 * np.sin(x / 2) ** 2


@special
def entr(x: Matrix, /) -> Matrix:
    value = np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x)))
    return differentiate_as(value, lambda: -x * np.log(x))


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any,
    axis: Any = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    axis = static_value(axis, "the axis")
    a, weights = _weighted(as_matrix(a), b)
    given, a = a, np.where(weights == 0, -np.inf, a)
    top = np.max(a.real, axis=axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)
    terms = weights * np.exp(a - shift)
    # The largest terms are summed apart, so that log1p can keep the rest's digits.
    head = np.sum(np.where(a.real == top, terms, 0), axis=axis, keepdims=True)
    tail = np.sum(np.where(a.real == top, 0, terms), axis=axis, keepdims=True)
    total = head + tail
    sign, result = np.sign(total), np.log(np.abs(total) if return_sign else total)
    if a.dtype.kind != "c":
        precise = np.log(np.abs(head) if return_sign else head) + np.log1p(tail / head)
        result = np.where(np.abs(tail) < np.abs(head), precise, result)
    result = result + shift
    if b is not None:  # A term with no weight still has a slope by its weight.
        result = differentiate_as(
            result, lambda: _log_of_sum(given, weights, shift, axis)
        )
    if not keepdims:
        result, sign = np.squeeze(result, axis)[()], np.squeeze(sign, axis)[()]
    return (result, sign) if return_sign else result


def _log_of_sum(a: Matrix, weights: Matrix, shift: Matrix, axis: Any) -> Matrix:
    a = np.where((weights == 0) & ~np.isfinite(np.exp(a - shift)), stopped(a), a)
    total = np.sum(weights * np.exp(a - stopped(shift)), axis=axis, keepdims=True)
    return np.log(total)


def _weighted(a: Matrix, b: Any) -> list[Matrix]:
    """Exponents and weights, of one shape and one inexact dtype."""
    (a,) = inexact_operands(a if b is None else cast(a, (a * as_matrix(b)).dtype))
    weights = cast(1 if b is None else b, a.dtype)
    return list(np.broadcast_arrays(np.atleast_1d(a), weights))


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Matrix:
    x, axis = as_matrix(x), static_value(axis, "the axis")
    terms = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return terms / np.sum(terms, axis=axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Matrix:
    x, axis = as_matrix(x), static_value(axis, "the axis")
    top = np.max(x, axis=axis, keepdims=True)
    shifted = x - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))
