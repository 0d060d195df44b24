"""The error function, and the logarithm of the gamma function."""

import math
from fractions import Fraction

from batchify._backends.cpu.vector_math.exponential import exp_limit, exp_of_sum, scaled
from batchify._backends.cpu.vector_math.floats import (
    at_most,
    fitted,
    magnitude,
    or_libm,
    with_sign_of,
    words,
)
from batchify._backends.cpu.vector_math.logarithmic import log_in_two_words
from batchify._backends.cpu.writer import Reg

_ONE_MINUS_EULER = Fraction("0.4227843350984671393934879099175975689578406640600764")
_STIRLING_FROM = 8


def _upper_tail(x: Reg) -> Reg:
    """erfc from 1 / 2 on.

    ``(1 + 2 x) exp(x * x) erfc(x)`` stays near one, and is a polynomial in a ratio that
    is bounded (Shepherd and Laframboise, 1981).
    """
    x = at_most(math.sqrt(exp_limit(x)), x)  # From here on it is zero.
    factor = fitted("erfc", (x - 3) / (x + 3))
    inverse = x.lift(1) / x.fma(2, 1)
    rough = factor.fma(inverse, inverse)
    residual = rough.fma(x * -2, -rough + 1) + factor
    square = x * x
    decay, exponent = exp_of_sum(-square, (-x).fma(x, square))
    return scaled(decay.fma(rough, decay * (residual * inverse)), exponent)


def erf_and_erfc(x: Reg) -> list[Reg]:
    size = magnitude(x)
    excess, tail = fitted("erf", x * x), _upper_tail(size)
    erf = (size < 1).select(x.fma(excess, x), with_sign_of(x, -tail + 1))
    far = (x < 0).select(-tail + 2, tail)
    return [erf, (size < 0.5).select(-x.fma(excess, x - 1), far)]


def lgamma(x: Reg) -> Reg:
    """Stirling's series, or else ``gamma(x + 1) = x gamma(x)`` up or down to 2 + t."""
    t = x - x.intrinsic("rint")
    factors = (x <= 0.5).select(x.fma(x, x), (x < 1.5).select(x, 1))
    for step in range(1, _STIRLING_FROM - 1):
        factors = (x - t > step + 1).select(factors * (x - step), factors)
    large = x >= _STIRLING_FROM
    log, log_low = log_in_two_words(large.select(x, factors))

    # lgamma(2 + t) = t * slope. It may cancel the logarithm, so both have two words.
    first, first_low = words(_ONE_MINUS_EULER, x)
    higher = fitted("lgamma", t)
    slope = t.fma(higher, first)
    slope_low = t.fma(higher, -slope + first) + first_low
    sign = (x < 1.5).select(x.lift(-1), 1)
    near = t.fma(slope, sign * log) + t.fma(slope_low, sign * log_low)

    inverse, weight = x.lift(1) / x, x - 0.5
    series = fitted("stirling", inverse * inverse)
    rest = inverse.fma(series, (math.log(2 * math.pi) - 1) / 2)
    far = weight.fma(log - 1, weight.fma(log_low, rest))
    return or_libm(large.select(far, near), (x <= 0) | x.equals(math.inf), "lgamma", x)
