"""The ufuncs of floating-point numbers: elementary functions, rounding, inspection."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from batchify._ir import float_info, is_bfloat16, is_half
from batchify._library.derivatives import differentiate_as, stopped, with_rule
from batchify._library.numpy.arithmetic import make_complex
from batchify._library.numpy.define import Array, astype
from batchify._library.numpy.ufuncs import elementwise
from batchify._tracing import bind

for _name in (
    *("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt"),
    *("arctan2", "hypot", "copysign"),
):
    elementwise(getattr(np, _name))(partial(bind, _name))


def _times_i(z: Array) -> Array:
    return make_complex(-z.imag, z.real)


def _over_i(z: Array) -> Array:
    return make_complex(z.imag, -z.real)


def _scaled(z: Array, factor: float) -> Array:
    return make_complex(z.real * factor, z.imag * factor)


def _expm1(z: Array) -> Array:
    real = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return make_complex(real, np.exp(z.real) * np.sin(z.imag))


def _roots(z: Array) -> tuple[Array, Array]:
    """``sqrt(1 - z)`` and ``sqrt(1 + z)``, on the side of the cut that `z` is on."""
    below, above = make_complex(1 - z.real, -z.imag), make_complex(1 + z.real, z.imag)
    return np.sqrt(below), np.sqrt(above)


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions".
def _arcsin(z: Array) -> Array:
    p, q = _roots(z)
    return make_complex(
        np.arctan2(z.real, (p * q).real), np.arcsinh((p.conj() * q).imag)
    )


def _arccos(z: Array) -> Array:
    p, q = _roots(z)
    return make_complex(2 * np.arctan2(p.real, q.real), np.arcsinh((q.conj() * p).imag))


def _arccosh(z: Array) -> Array:
    angle = _arccos(z)
    w = make_complex(abs(angle.imag), np.copysign(angle.real, z.imag))
    return with_rule(w, [z], lambda w, dz: dz / np.sinh(w))


def _arctanh(z: Array) -> Array:
    x, y = abs(z.real), z.imag
    real = np.log1p(4 * x / ((1 - x) ** 2 + y**2)) / 4
    imag = np.arctan2(2 * y, (1 - x) * (1 + x) - y**2) / 2
    w = make_complex(np.copysign(real, z.real), imag)
    return with_rule(w, [z], lambda _, dz: dz / ((1 - z) * (1 + z)))


_OF_COMPLEX: dict[str, Callable[[Array], Array]] = {
    "exp2": lambda z: np.exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log2": lambda z: _scaled(np.log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(np.log(z), 1 / math.log(10)),
    "log1p": lambda z: np.log(make_complex(1 + z.real, z.imag)),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": lambda z: _over_i(_arctanh(_times_i(z))),
    "arcsinh": lambda z: _over_i(_arcsin(_times_i(z))),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "rint": lambda z: make_complex(np.rint(z.real), np.rint(z.imag)),
}


def _real_or_complex(name: str, x: Array) -> Array:
    return _OF_COMPLEX[name](x) if x.dtype.kind == "c" else bind(name, x)


def _to_whole(name: str, x: Array) -> Array:
    return bind(name, x) if x.dtype.kind == "f" else x


for _name in _OF_COMPLEX:
    elementwise(getattr(np, _name))(partial(_real_or_complex, _name))
for _name in ("floor", "ceil", "trunc"):
    elementwise(getattr(np, _name))(partial(_to_whole, _name))

elementwise(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
elementwise(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))


@elementwise(np.isnan)
def isnan(x: Array) -> Array:
    return x != x if x.dtype.kind in "fc" else False


@elementwise(np.isinf)
def isinf(x: Array) -> Array:
    if x.dtype.kind == "c":
        return np.isinf(x.real) | np.isinf(x.imag)
    return abs(x) == np.inf if x.dtype.kind == "f" else False


@elementwise(np.isfinite)
def isfinite(x: Array) -> Array:
    if x.dtype.kind == "c":
        return np.isfinite(x.real) & np.isfinite(x.imag)
    return abs(x) < np.inf if x.dtype.kind == "f" else True


@elementwise(np.signbit)
def signbit(x: Array) -> Array:
    return np.copysign(1, x) < 0


@elementwise(np.nextafter)
def nextafter(x: Array, towards: Array) -> Array:
    if not is_half(x.dtype):
        return bind("nextafter", x, towards)
    limits, zero = float_info(x.dtype), x.dtype.type(0)
    # Versions of NumPy differ on which of two equal operands they give.
    unmoved = x if np.signbit(np.nextafter(-zero, zero)) else towards
    x, towards = astype(x, np.float32), astype(towards, np.float32)
    # Between 0.625 and 1.25 of the gap to either neighbour, so it rounds to that one.
    step = np.maximum(abs(x) * (0.625 * float(limits.eps)), limits.smallest_subnormal)
    moved = np.where(x < towards, x + step, x - step)
    moved = np.where(np.isinf(x), np.float32(limits.max), moved)
    moved = np.where(x == 0, moved, np.copysign(moved, x))
    return np.where(x == towards, unmoved, np.where(np.isnan(towards), np.nan, moved))


@elementwise(np.spacing)
def spacing(x: Array) -> Array:
    if x.dtype == np.float16:  # For this dtype alone, NumPy always steps upwards.
        return np.where(np.isinf(x), np.nan, np.nextafter(x, np.inf) - x)
    is_negative = np.signbit(x) if is_bfloat16(x.dtype) else x < 0
    away = np.where(is_negative, x.dtype.type(-np.inf), x.dtype.type(np.inf))
    return np.nextafter(x, away) - x


@elementwise(np.logaddexp)
def logaddexp(a: Array, b: Array) -> Array:
    rest = np.log1p(np.exp(-abs(a - b)))
    total = np.maximum(a, b) + np.where(a == b, math.log(2), rest)
    return differentiate_as(total, lambda: _log_of_sum(a, b))


def _log_of_sum(a: Array, b: Array) -> Array:
    """With no kink where the two are equal. An infinite one decides alone."""
    larger = np.maximum(a, b)
    shift = stopped(larger)
    smooth = np.log(np.exp(a - shift) + np.exp(b - shift))
    return np.where(np.isinf(larger), larger, smooth)


@elementwise(np.logaddexp2)
def logaddexp2(a: Array, b: Array) -> Array:
    rest = np.log1p(np.exp2(-abs(a - b))) / math.log(2)
    total, scale = np.maximum(a, b) + np.where(a == b, 1, rest), math.log(2)
    return differentiate_as(total, lambda: _log_of_sum(a * scale, b * scale) / scale)


@elementwise(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


def _power_of_two(exponent: Array, dtype: np.dtype[np.floating]) -> Array:
    """Exact, from a table, for exponents of normal numbers."""
    limits = np.finfo(dtype)
    table = np.ldexp(dtype.type(1), np.arange(limits.minexp, limits.maxexp))
    return np.take(astype(table, dtype), exponent - limits.minexp, mode="clip")


@elementwise(np.ldexp)
def ldexp(x: Array, exponent: Array) -> Array:
    # No one factor spans the range. The small ones come first, so that only the last
    # product can be subnormal and round.
    limits = np.finfo(x.dtype)
    lowest, highest = limits.minexp + limits.nmant + 1, limits.maxexp - 1
    factors = []
    for _ in range(3):
        factors.append(np.clip(exponent, lowest, highest))
        exponent = exponent - factors[-1]
    for factor in reversed(factors):
        x = x * _power_of_two(factor, x.dtype)
    return x


@elementwise(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    ordinary = np.isfinite(x) & (x != 0)
    guess = astype(np.floor(np.log2(np.where(ordinary, abs(x), 0.5))), np.int32) + 1
    # The logarithm may have rounded past a whole number.
    size = abs(np.ldexp(x, -guess))
    exponent = np.where(ordinary, guess + (size >= 1) - (size < 0.5), 0)
    return np.ldexp(x, -exponent), exponent
