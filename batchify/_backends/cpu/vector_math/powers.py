"""Powers and roots. Each is exact wherever its true result is a float."""

import math

import numpy as np

from batchify._backends.cpu.vector_math.exponential import exp_of_sum
from batchify._backends.cpu.vector_math.floats import (
    exponent_bias,
    fitted,
    fraction_bits,
    magnitude,
    pattern,
    polynomial,
    rarely,
    rough_half_reciprocal,
    rounder,
    with_sign_of,
    within,
)
from batchify._backends.cpu.vector_math.logarithmic import log_in_two_words, split
from batchify._backends.cpu.writer import Reg, Variable

_DOUBLE = np.dtype(np.float64)


def _double_power(x: Reg, y: Reg) -> Reg:
    """``exp(y * log(x))``. The product may be 700, so it needs ten more bits."""
    logarithm, low = log_in_two_words(x)
    product = y * logarithm
    first, second = exp_of_sum(product, y.fma(low, y.fma(logarithm, -product)))
    return first * second


def _single_power(x: Reg, y: Reg) -> Reg:
    """``2 ** (y * log2(x))`` in float64, but only to the bits that float32 needs."""
    parts = split(x)
    k, m, y = (value.convert("fpext", _DOUBLE) for value in (parts.k, parts.m, y))
    s = (m - 1) / (m + 1)
    product = within(200, y * s.fma(fitted("short_log2", s * s), k))
    offset = rounder(y) + exponent_bias(y)
    shifted = product + offset
    r = product - (shifted - offset)
    scale = (shifted.view("u") << fraction_bits(y)).view("f")
    return (r.fma(fitted("short_exp2", r), 1) * scale).convert("fptrunc", x.dtype)


def _is_whole(x: Reg) -> Reg:
    return x.intrinsic("trunc").equals(x)


def power(x: Reg, y: Reg) -> Reg:
    size = magnitude(x)
    plain = (_double_power if x.dtype == _DOUBLE else _single_power)(size, y)
    result = Variable(plain)
    with rarely((x.view("i") < 0) | plain.differs(plain)):
        value = (size.equals(1) | y.equals(0)).select(1, plain)
        whole = _is_whole(y)
        value = (whole & ~_is_whole(y * 0.5)).select(with_sign_of(x, value), value)
        result.set(((x < 0) & (x > -math.inf) & ~whole).select(math.nan, value))
    return result.get()


def cbrt(x: Reg) -> Reg:
    """Newton's method on ``a = m * 2 ** j``, where ``k = 3 * thirds + j``."""
    k, m, _ = split(magnitude(x))
    shifted = k.fma(1 / 3, rounder(x))
    j = (shifted - rounder(x)).fma(-3, k)

    def to_the_j(base: float) -> Reg:
        """The parabola through the only three points: j is -1, 0 or 1."""
        return polynomial(j, [1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1])

    a = m * to_the_j(2)
    inverse_square = fitted("cbrt", m - 1) * to_the_j(2 ** (-2 / 3))
    root, slope = a * inverse_square, inverse_square * (1 / 3)
    if x.dtype == _DOUBLE:
        root = (-root * root).fma(root, a).fma(slope, root)
    square = root * root
    residual = (-root).fma(root.fma(root, -square), (-root).fma(square, a))
    root = residual.fma(slope, root)
    result = (root.view("u") + (shifted.view("u") << fraction_bits(x))).view("f")
    return (magnitude(k) < math.inf).select(with_sign_of(x, result), x)


def hypot(x: Reg, y: Reg) -> Reg:
    """The plain formula, scaled by a power of two and corrected by a Newton step."""
    x, y = magnitude(x), magnitude(y)
    steep = y > x
    long, short = steep.select(y, x), steep.select(x, y)
    # Without its last two bits, any exponent gives two scales that are normal numbers.
    unit = 1 << fraction_bits(x)
    exponent = long.view("u") & (pattern(math.inf, x) - 3 * unit)
    down = (exponent.lift(2 * pattern(1, x) - unit) - exponent).view("f")
    up = (exponent | unit).view("f")
    a, b = long * down, short * down
    square = b * b
    root = a.fma(a, square).intrinsic("sqrt")
    excess = root - a  # Exact, and root ** 2 - a ** 2 = 2 * a * excess + excess ** 2.
    residual = (-excess).fma(excess, excess.fma(a * -2, square)) + b.fma(b, -square)
    result = residual.fma(rough_half_reciprocal(root), root) * up
    return (x.equals(math.inf) | y.equals(math.inf)).select(math.inf, result)
