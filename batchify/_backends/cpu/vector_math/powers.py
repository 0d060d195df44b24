"""Powers and roots. Each is exact wherever its true result is a float."""

import math

import numpy as np

from batchify._backends.cpu.vector_math.exponential import exp_limit, exp_of_sum, scaled
from batchify._backends.cpu.vector_math.floats import (
    exponent_bias,
    fitted,
    fraction_bits,
    is_outside,
    magnitude,
    pattern,
    rarely,
    with_sign_of,
)
from batchify._backends.cpu.vector_math.logarithmic import log_in_two_words
from batchify._backends.cpu.writer import Reg, Variable


def _is_whole(x: Reg) -> Reg:
    return x.intrinsic("trunc").equals(x)


def _with_special_cases(x: Reg, y: Reg, size: Reg) -> Reg:
    """C's ``pow(x, y)``, given ``exp(y * log(abs(x)))``."""
    size = (magnitude(x).equals(1) | y.equals(0)).select(1, size)
    whole = _is_whole(y)
    signed = (whole & ~_is_whole(y * 0.5)).select(with_sign_of(x, size), size)
    return ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, signed)


def power(x: Reg, y: Reg) -> Reg:
    """``exp(y * log(x))``. The product may be 700, so it needs ten more bits."""
    logarithm, low = log_in_two_words(magnitude(x))
    product = y * logarithm
    near_one, exponent = exp_of_sum(product, y.fma(low, y.fma(logarithm, -product)))
    result = Variable((near_one.view("u") + (exponent << fraction_bits(x))).view("f"))
    is_normal = magnitude(product) < (exponent_bias(x) - 2) * math.log(2)
    with rarely(~is_normal | (x.view("i") < 0)):
        size = (product > exp_limit(x)).select(math.inf, scaled(near_one, exponent))
        size = (product < -exp_limit(x)).select(0, size)
        result.set(_with_special_cases(x, y, size))
    return result.get()


def _rough_inverse_cbrt(x: Reg) -> Reg:
    """To 3.5%. A float's bits are nearly its logarithm, so they are divided by -3.

    Vectors cannot divide integers, so the high bits become the fraction of a float.
    """
    shift, unit = int(np.finfo(x.dtype).nexp), 2.0 ** fraction_bits(x)
    high_bits = ((x.view("u") >> shift) | pattern(unit, x)).view("f")  # Plus `unit`.
    bits_of_one = (exponent_bias(x) - 0.045) * unit / 2**shift  # Less the mean error.
    divided = high_bits.fma(-1 / 3, (unit + bits_of_one) * 4 / 3)
    return magnitude((divided.view("u") << shift).view("f"))


def cbrt(x: Reg) -> Reg:
    """An estimate of ``x ** (-2 / 3)`` gives both a root and Newton's steps for it."""
    size, bits = magnitude(x), fraction_bits(x)
    operand, factor = Variable(size), Variable(with_sign_of(x, x.lift(1)))
    # Below this the residual of a step would underflow.
    extreme = is_outside(size, 2.0 ** (2 * bits - exponent_bias(x)))
    with rarely(extreme):
        tiny = size < 1
        operand.set(extreme.select(tiny.select(size * 8.0**bits, 1), size))
        sign = factor.get()
        factor.set(extreme.select(tiny.select(sign * 0.5**bits, x), sign))

    a = operand.get()
    guess = _rough_inverse_cbrt(a)
    rough = guess * guess
    inverse_square = rough * fitted("cbrt", (a * guess).fma(rough, -1))
    root, slope = a * inverse_square, inverse_square * (1 / 3)
    if x.dtype.itemsize == 8:
        root = (-root * root).fma(root, a).fma(slope, root)
    square = root * root
    residual = (-root).fma(root.fma(root, -square), (-root).fma(square, a))
    return residual.fma(slope, root) * factor.get()
