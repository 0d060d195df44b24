"""``scipy.special``: error, gamma and logistic functions, and sums of exponentials."""

import math
import sys
from typing import Any

import numpy as np

from batchify._library.derivatives import (
    apply_expression,
    differentiate_as,
    stopped,
    with_rule,
)
from batchify._library.numpy.linalg.operands import Matrix, in_double, numpy_operands
from batchify._tracing import (
    as_matrix,
    bind,
    cast,
    implements,
    kind_of,
    refuse,
    static_value,
)
from batchify._transforms.derivatives import special


def _ufunc_operands(name: str, *objects: Any) -> list[Matrix]:
    """In the dtype of the loop that SciPy's ufunc picks. Its caller has imported it."""
    arrays = [as_matrix(obj) for obj in objects]
    if any(x.dtype.kind == "c" for x in arrays):
        refuse(
            f"scipy.special.{name} cannot be batched for complex numbers",
            "Pass real numbers, or call it outside the batched function.",
        )
    samples = [np.ones((), x.dtype) for x in arrays]
    weak = [
        s.item() if kind_of(x) == "python" else s
        for s, x in zip(samples, arrays, strict=True)
    ]
    dtype = getattr(sys.modules["scipy.special"], name)(*weak).dtype
    return [cast(x, dtype) for x in arrays]


@implements("scipy.special.erf")
def erf(x: Any, /) -> Matrix:
    return bind("erf", *_ufunc_operands("erf", x))


@implements("scipy.special.erfc")
def erfc(x: Any, /) -> Matrix:
    return bind("erfc", *_ufunc_operands("erfc", x))


@implements("scipy.special.gammaln")
def gammaln(x: Any, /) -> Matrix:
    return bind("gammaln", *_ufunc_operands("gammaln", x))


@implements("scipy.special.digamma", "scipy.special.psi")
def digamma(x: Any, /) -> Matrix:
    return _polygamma(0, *_ufunc_operands("digamma", x))


@implements("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Matrix:
    orders = np.asarray(static_value(n, "the order of polygamma"))
    if not np.isin(orders, range(special.HIGHEST_ORDER + 1)).all():
        refuse(
            f"scipy.special.polygamma cannot be batched for the order {n}",
            f"Keep to whole orders from 0 to {special.HIGHEST_ORDER}.",
        )
    (x,) = _ufunc_operands("digamma", x)
    result: Matrix = np.zeros(np.broadcast_shapes(orders.shape, x.shape))
    for order in np.unique(orders):
        result = np.where(orders == order, _polygamma(int(order), in_double(x)), result)
    return cast(
        result, sys.modules["scipy.special"].polygamma(orders, x.dtype.type(1)).dtype
    )


def _polygamma(n: int, x: Matrix) -> Matrix:
    value = apply_expression(lambda x: special.polygamma(n, x), x)
    return with_rule(value, [x], lambda _, dx: _polygamma(n + 1, x) * dx)


@implements("scipy.special.ndtr")
def ndtr(x: Any, /) -> Matrix:
    (x,) = _ufunc_operands("ndtr", x)
    return cast(0.5 * bind("erfc", in_double(x) * -math.sqrt(0.5)), x.dtype)


@implements("scipy.special.expit")
def expit(x: Any, /) -> Matrix:
    (x,) = _ufunc_operands("expit", x)
    # The code's own derivative is inf / inf far to the left.
    return with_rule(1 / (1 + np.exp(-x)), [x], lambda y, dx: y * expit(-x) * dx)


@implements("scipy.special.log_expit")
def log_expit(x: Any, /) -> Matrix:
    (x,) = _ufunc_operands("log_expit", x)
    value = np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))
    return with_rule(value, [x], lambda _, dx: expit(-x) * dx)


@implements("scipy.special.logit")
def logit(x: Any, /) -> Matrix:
    (x,) = _ufunc_operands("logit", x)
    near_half = np.abs(x - 0.5) < 0.25  # There the quotient rounds away its logarithm.
    return np.where(near_half, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))[()]


@implements("scipy.special.xlogy")
def xlogy(x: Any, y: Any, /) -> Matrix:
    x, y = _ufunc_operands("xlogy", x, y)
    product = x * np.log(y)
    value = np.where((x == 0) & (y == y), 0, product)[()]
    # Where x is 0 the slope by y is 0 for any y, but that by x is still the logarithm.
    return differentiate_as(
        value, lambda: x * np.log(np.where((x == 0) & (y == 0), stopped(y), y))
    )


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
    (a,) = numpy_operands(a if b is None else cast(a, (a * as_matrix(b)).dtype))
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
