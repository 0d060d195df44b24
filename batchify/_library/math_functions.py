"""The `math` module and Python's number types, on traced values.

Results are Python numbers, and an item fails where `math` would raise.
"""

import cmath
import functools
import math
import operator
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from batchify._library.derivatives import differentiate_as
from batchify._library.numpy.operators import as_python, require_integer
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    bind,
    cast,
    fail_if,
    kind_of,
    value_of,
    wrap,
)

TRACED_MATH: dict[Function, Function] = {}
# Under ``numba.vectorize``, `math` gives NaN or infinity where Python's raises.
AS_IN_C = ContextVar("batchify_math_as_in_c", default=False)

_DOMAIN = "math domain error"
_RANGE = "math range error"
_MOST_PARTIALS = 4  # Of `fsum`.


def _traces(*functions: Function) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        TRACED_MATH.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _scalar(x: Any, dtype: type) -> Any:
    """`x` as a NumPy scalar, on which arithmetic neither raises nor narrows."""
    if not isinstance(x, BatchedMatrix):
        return cast(dtype(x + 0), dtype)
    if x.shape:
        if x.size == 1:
            float(np.zeros(x.shape))  # Whether this raises depends on NumPy's version.
            return _scalar(x.reshape(()), dtype)
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if x.dtype.kind == "c" and dtype is not complex:
        if kind_of(x) != "scalar":
            raise TypeError("must be a real number, not complex")
        x = x.real  # A NumPy scalar only warns.
    return wrap(value_of(cast(x, dtype)), "scalar")


def to_float(x: Any) -> Any:
    return as_python(_scalar(x, float))


def to_int(x: Any) -> Any:
    if x.dtype.kind in "bi":
        return as_python(_scalar(x, int))
    return _rounded(np.trunc, x)


def to_complex(real: Any, imag: Any = 0.0) -> Any:
    if "c" in (as_matrix(real).dtype.kind, as_matrix(imag).dtype.kind):
        return as_python(_scalar(real, complex) + 1j * _scalar(imag, complex))
    return as_python(bind("complex", _scalar(real, float), _scalar(imag, float)))


def _rounded(rounding: Function, x: Any) -> Any:
    if x.dtype.kind not in "biu":
        x = rounding(_scalar(x, float))
    if not np.can_cast(x.dtype, int):
        require_integer(x)
    return as_python(_scalar(x, int))


def _real(
    function: Function,
    compute: Function,
    outside: Function | None = None,
    *,
    overflows: bool = False,
) -> None:
    """Register a function of floats, which raises where `outside` is true."""

    def traced(*operands: Any) -> Any:
        floats = [_scalar(x, float) for x in operands]
        if AS_IN_C.get():
            return compute(*floats)
        if outside is not None:
            fail_if(outside(*floats), ValueError, _DOMAIN)
        result = compute(*floats)
        if overflows:
            finite = functools.reduce(operator.and_, map(np.isfinite, floats))
            fail_if(np.isinf(result) & finite, OverflowError, _RANGE)
        return as_python(result)

    TRACED_MATH[function] = traced


def _is_pole_of_gamma(x: Any) -> Any:
    return (x <= 0) & (np.floor(x) == x) & np.isfinite(x)


def _has_no_power(x: Any, y: Any) -> Any:
    fractional = (x < 0) & np.isfinite(x) & (np.floor(y) != y)
    return np.isfinite(y) & (fractional | ((x == 0) & (y < 0)))


# All that are exact in a double: ``int(math.gamma(n))`` must not fall one short.
_FACTORIALS = np.array([math.factorial(n) for n in range(23)], float)


def sign_of_gamma(x: Any) -> Any:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0)


def gamma_of(x: Any) -> Any:
    rounded = sign_of_gamma(x) * np.exp(bind("gammaln", x))
    listed = (np.floor(x) == x) & (x >= 1) & (x <= len(_FACTORIALS))
    position = np.where(listed, x - 1, 0).astype(np.int64)
    exact = np.where(listed, bind("gather", _FACTORIALS, position), rounded)
    return differentiate_as(exact, lambda: rounded)


for _name in ("tanh", "cbrt", "fabs", "copysign", "degrees", "radians"):
    _real(getattr(math, _name), getattr(np, _name))
for _name in ("isnan", "isinf", "isfinite", "nextafter"):
    _real(getattr(math, _name), getattr(np, _name))
for _name in ("sin", "cos", "tan"):
    _real(getattr(math, _name), getattr(np, _name), np.isinf)
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    _real(getattr(math, _name), getattr(np, _name), overflows=True)
for _name in ("erf", "erfc"):
    _real(getattr(math, _name), functools.partial(bind, _name))
_real(math.sqrt, np.sqrt, lambda x: x < 0)
_real(math.log2, np.log2, lambda x: x <= 0)
_real(math.log10, np.log10, lambda x: x <= 0)
_real(math.log1p, np.log1p, lambda x: x <= -1)
_real(math.asin, np.arcsin, lambda x: abs(x) > 1)
_real(math.acos, np.arccos, lambda x: abs(x) > 1)
_real(math.atan, np.arctan)
_real(math.atan2, np.arctan2)
_real(math.asinh, np.arcsinh)
_real(math.acosh, np.arccosh, lambda x: x < 1)
_real(math.atanh, np.arctanh, lambda x: abs(x) >= 1)
_real(math.pow, np.float_power, _has_no_power, overflows=True)
_real(
    math.gamma,
    gamma_of,
    lambda x: _is_pole_of_gamma(x) | (x == -np.inf),
    overflows=True,
)
_real(
    math.lgamma,
    lambda x: bind("gammaln", np.where(np.isinf(x), np.inf, x)),
    _is_pole_of_gamma,
    overflows=True,
)


def _has_no_remainder(x: Any, y: Any) -> Any:
    return (np.isinf(x) & ~np.isnan(y)) | ((y == 0) & ~np.isnan(x))


def _remainder(x: Any, y: Any) -> Any:
    """Exact, with ties to the even multiple."""
    size, step = np.copysign(x, 1.0), abs(y)  # abs would have no slope at 0.
    below = np.fmod(size, step)
    above = step - below
    odd = np.fmod(size, 2 * step) >= step
    up = (below > above) | ((below == above) & odd)
    return np.copysign(1.0, x) * np.where(up, -above, below)


_real(math.fmod, np.fmod, _has_no_remainder)
_real(math.remainder, _remainder, _has_no_remainder)

TRACED_MATH[math.floor] = functools.partial(_rounded, np.floor)
TRACED_MATH[math.ceil] = functools.partial(_rounded, np.ceil)
TRACED_MATH[math.trunc] = functools.partial(_rounded, np.trunc)


@_traces(math.log)
def _log(x: Any, base: Any = None) -> Any:
    x = _scalar(x, float)
    if AS_IN_C.get() and base is None:
        return np.log(x)
    fail_if(x <= 0, ValueError, _DOMAIN)
    if base is None:
        return as_python(np.log(x))
    divisor = _log(base)
    fail_if(divisor == 0, ZeroDivisionError, "float division by zero")
    return as_python(np.log(x) / divisor)


@_traces(math.hypot)
def _hypot(*sides: Any) -> Any:
    floats = [_scalar(side, float) for side in sides]
    return as_python(functools.reduce(np.hypot, floats) if floats[1:] else abs(*floats))


@_traces(math.dist)
def _dist(p: Iterable[Any], q: Iterable[Any]) -> Any:
    return _hypot(*(to_float(a) - to_float(b) for a, b in zip(p, q, strict=True)))


@_traces(math.fsum)
def _fsum(terms: Iterable[Any]) -> Any:
    """Keeps every rounding error as a partial sum, as `math.fsum` does."""
    partials: list[Any] = []
    plain = 0.0
    for term in terms:
        x = _scalar(term, float)
        plain = plain + x
        for position, y in enumerate(partials):
            total = x + y  # Knuth's two-sum also gives its rounding error.
            taken = total - x
            partials[position], x = (x - (total - taken)) + (y - taken), total
        partials.append(x)
        if len(partials) > _MOST_PARTIALS:
            partials[:2] = [partials[0] + partials[1]]
    return as_python(np.where(np.isfinite(plain), sum(partials), plain))


@_traces(math.modf)
def _modf(x: Any) -> Any:
    return tuple(map(as_python, np.modf(_scalar(x, float))))


@_traces(math.ldexp)
def _ldexp(x: Any, exponent: Any) -> Any:
    x = _scalar(x, float)
    result = np.ldexp(x, exponent)
    fail_if(np.isinf(result) & np.isfinite(x), OverflowError, _RANGE)
    return as_python(result)


@_traces(math.frexp)
def _frexp(x: Any) -> Any:
    mantissa, exponent = np.frexp(_scalar(x, float))
    return as_python(mantissa), as_python(cast(exponent, int))


@_traces(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _scalar(a, float), _scalar(b, float)
    negative = np.logical_or(rel_tol < 0, abs_tol < 0)
    fail_if(negative, ValueError, "tolerances must be non-negative")
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    finite = np.isfinite(a) & np.isfinite(b)
    return as_python((a == b) | (finite & (abs(a - b) <= tolerance)))


def _complex(function: Function, compute: Function, *, overflows: bool) -> None:
    def traced(z: Any) -> Any:
        z = _scalar(z, complex)
        result = compute(z)
        if overflows:
            fail_if(np.isinf(result) & np.isfinite(z), OverflowError, _RANGE)
        return as_python(result)

    TRACED_MATH[function] = traced


for _name in ("exp", "sin", "cos", "sinh", "cosh"):
    _complex(getattr(cmath, _name), getattr(np, _name), overflows=True)
for _name in ("sqrt", "tan", "tanh", "isnan", "isinf", "isfinite"):
    _complex(getattr(cmath, _name), getattr(np, _name), overflows=False)
_complex(cmath.phase, np.angle, overflows=False)


@_traces(cmath.log)
def _complex_log(z: Any, base: Any = None) -> Any:
    z = _scalar(z, complex)
    fail_if(z == 0, ValueError, _DOMAIN)
    return as_python(np.log(z) if base is None else np.log(z) / _complex_log(base))


@_traces(cmath.polar)
def _polar(z: Any) -> Any:
    z = _scalar(z, complex)
    return as_python(abs(z)), as_python(np.angle(z))


@_traces(cmath.rect)
def _rect(length: Any, angle: Any) -> Any:
    length = to_float(length)
    cos, sin = TRACED_MATH[math.cos](angle), TRACED_MATH[math.sin](angle)
    return to_complex(length * cos, length * sin)
