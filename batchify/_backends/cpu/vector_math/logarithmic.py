"""Logarithms and inverse hyperbolic functions.

All start from ``x = 2 ** k * m``, with m between the roots of 1 / 2 and 2. Then
``log(m) = 2 atanh(s)``, where ``s = (m - 1) / (m + 1)`` is small.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from batchify._backends.cpu.vector_math.floats import (
    LOG_2,
    exponent_bias,
    fitted,
    fraction_bits,
    is_outside,
    magnitude,
    or_libm,
    pattern,
    rarely,
    rough_half_reciprocal,
    rounder,
    with_sign_of,
    words,
)
from batchify._backends.cpu.writer import Reg, Variable

_LOG_10 = Fraction("2.30258509299404568401799145468436420760110148862877297603333")


class _Split(NamedTuple):
    """``2 ** k * m``. Where the logarithm is not finite, `k` is that logarithm."""

    k: Reg
    m: Reg
    unusual: Reg  # All but the positive normal numbers.


def _split_normal(x: Reg) -> tuple[Reg, Reg]:
    bits, lowest = fraction_bits(x), pattern(math.sqrt(0.5), x)
    if x.dtype.itemsize == 4:
        moved = x.view("i") - lowest
        k = (moved >> bits).convert("sitofp", x.dtype)
    else:  # AVX2 can neither shift nor convert signed 64-bit integers.
        moved = x.view("u") + (pattern(1, x) - lowest)
        biased = ((moved >> bits) | pattern(rounder(x), x)).view("f")
        k = biased - (rounder(x) + exponent_bias(x))
    return k, ((moved & ((1 << bits) - 1)) + lowest).view("f")


def _split(x: Reg) -> _Split:
    bits = fraction_bits(x)
    unusual = is_outside(x, float(np.finfo(x.dtype).smallest_normal))
    k, m = map(Variable, _split_normal(x))
    with rarely(unusual):
        raised_k, raised_m = _split_normal(x * 2.0**bits)
        special = (x < math.inf).select(raised_k - bits, x)
        special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, special))
        k.set(unusual.select(special, k.get()))
        m.set(unusual.select(raised_m, m.get()))
    return _Split(k.get(), m.get(), unusual)


def _positive_words(value: Fraction, like: Reg) -> tuple[float, float]:
    """Two words of one sign, so that an infinite multiple of both is no NaN."""
    high = like.dtype.type(float(value))
    if Fraction(float(high)) > value:
        high = np.nextafter(high, like.dtype.type(0))
    return float(high), float(value - Fraction(float(high)))


def _series(m: Reg, name: str = "log", divisor: float = 1) -> tuple[Reg, Reg, Reg]:
    """``log(m) / divisor = f / divisor + s * rest``, with s divided too.

    That keeps the exact ``f = m - 1`` in front.
    """
    f = m - 1
    s = f / m.fma(divisor, divisor)
    z = s * s
    return f, s, z.fma(fitted(name, z), -f)


def log(x: Reg) -> Reg:
    k, m, _ = _split(x)
    f, s, rest = _series(m)
    high, low = _positive_words(LOG_2, x)
    return k.fma(high, f + s.fma(rest, k * low))


def log2(x: Reg) -> Reg:
    k, m, _ = _split(x)
    f, s, rest = _series(m, "log2", math.log(2))
    high, low = words(1 / LOG_2, x)
    return k + f.fma(high, s.fma(rest, f * low))


def log10(x: Reg) -> Reg:
    k, m, _ = _split(x)
    f, s, rest = _series(m, "log10", math.log(10))
    high, low = words(1 / _LOG_10, x)
    k_high, k_low = _positive_words(LOG_2 / _LOG_10, x)
    small = s.fma(rest, f.fma(low, k * k_low))
    return k.fma(k_high, f.fma(high, small))


def log_in_two_words(x: Reg) -> tuple[Reg, Reg]:
    """A sum that has 11 bits more than a float. If it is not finite, the first is it.

    With ``u = 2 s``, ``log(m) = u + u ** 3 * q``, and q is a little over 1 / 12. Each
    name that ends in ``_low`` holds what rounding took from the one without.
    """
    k, m, _ = _split(x)
    f = m - 1
    inverse = x.lift(2) / (m + 1)
    u = f * inverse
    u_low = (u * -0.5).fma(f, f - u) * inverse
    z = u * u
    cube = z * u
    cube_low = u.fma(u, -z).fma(u, z.fma(u, -cube))
    twelfth, twelfth_low = words(Fraction(1, 12), x)
    higher = fitted("long_log", z)
    q = z.fma(higher, twelfth)
    q_low = z.fma(higher, -q + twelfth) + twelfth_low

    log_high, log_low = words(LOG_2, x)
    head = k.fma(log_high, u)
    head_low = k.fma(log_low, k.fma(log_high, -head) + u)
    slope = z.fma(z.fma(1 / 16, 1 / 4), 1)  # Of log(m), by u.
    small = cube.fma(q_low, cube_low.fma(q, u_low.fma(slope, head_low)))
    total = cube.fma(q, head)
    return total, cube.fma(q, head - total) + small


def _log_of_sum(x: Reg, low: Reg) -> Reg:
    """``log(x + low)``, where `low` is about the rounding error of `x`."""
    k, m, unusual = _split(x)
    f, s, rest = _series(m)
    # The logarithm grows by low / x, and 1 / x is near 2 ** (1 - k) * (1 / 2 - s).
    scale = (m.view("u") - x.view("u") + pattern(2, x)).view("f")
    scaled = unusual.select(0, low * scale)
    log_high, log_low = _positive_words(LOG_2, x)
    small = scaled.fma(-s + 0.5, k * log_low)
    return k.fma(log_high, f + s.fma(rest, small))


def _sum(large: Reg, small: Reg) -> tuple[Reg, Reg]:
    """With its rounding error."""
    total = large + small
    return total, (large - total) + small


def _square_may_overflow(x: Reg) -> Reg:
    return x > 2.0 ** (exponent_bias(x) // 2)


def log1p(x: Reg) -> Reg:
    return with_sign_of(x, _log_of_sum(*_sum(x.lift(1), x)))


def asinh(x: Reg) -> Reg:
    """``log(x + sqrt(x * x + 1))``"""
    size = magnitude(x)
    root = x.fma(x, 1).intrinsic("sqrt")
    excess = root - 1
    residual = (-excess).fma(excess, x.fma(x, excess * -2))
    total, low = _sum(root, size)
    result = _log_of_sum(total, residual.fma(rough_half_reciprocal(root), low))
    return or_libm(with_sign_of(x, result), _square_may_overflow(size), "asinh", x)


def acosh(x: Reg) -> Reg:
    """``log(x + sqrt(x * x - 1))``"""
    square = magnitude(x).fma(x, -1)  # Negative for all x below one.
    root = square.intrinsic("sqrt")
    total, low = _sum(x, root)
    low = (-root).fma(root, square).fma(rough_half_reciprocal(root), low)
    return or_libm(_log_of_sum(total, low), _square_may_overflow(x), "acosh", x)


def atanh(x: Reg) -> Reg:
    """``log((1 + x) / (1 - x)) / 2``"""
    one, size = x.lift(1), magnitude(x)
    (above, above_low), (below, below_low) = _sum(one, size), _sum(one, -size)
    inverse = one / below
    ratio = above * inverse
    residual = (-ratio).fma(below, above) + (-ratio).fma(below_low, above_low)
    return with_sign_of(x, _log_of_sum(ratio, residual * inverse) * 0.5)
