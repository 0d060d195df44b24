"""Exponentials and hyperbolic functions.

All start from ``exp(x) = 2 ** k * exp(r)``, with k whole and ``|r| <= log(2) / 2``.
"""

import math

from batchify._backends.cpu.vector_math.floats import (
    LOG_2,
    at_most,
    exponent_bias,
    fitted,
    fraction_bits,
    magnitude,
    or_libm,
    pattern,
    rounder,
    with_sign_of,
    within,
    words,
)
from batchify._backends.cpu.writer import Reg


def _doublings(like: Reg) -> int:
    """Two to a power beyond this is zero or infinite."""
    return exponent_bias(like) + fraction_bits(like) + 2


def exp_limit(like: Reg) -> float:
    """Beyond this, ``exp`` is zero or infinite."""
    return _doublings(like) * math.log(2)


def _nearest(x: Reg, factor: float, offset: int) -> tuple[Reg, Reg]:
    """``k = round(x * factor)``, and an integer whose low bits are ``k + offset``."""
    shifted = x.fma(factor, rounder(x) + offset)
    return shifted - (rounder(x) + offset), shifted.view("u")


def _reduced(x: Reg, offset: int) -> tuple[Reg, Reg]:
    """r, and an integer whose low bits are ``k + offset``."""
    k, exponent = _nearest(x, 1 / math.log(2), offset)
    high, low = words(LOG_2, x)
    return k.fma(-low, k.fma(-high, x)), exponent


def _power_of_two(biased: Reg) -> Reg:
    return (biased << fraction_bits(biased.view("f"))).view("f")


def _two_factors(twice_biased: Reg) -> tuple[Reg, Reg]:
    """Of ``2 ** k``, which itself may be subnormal or overflow."""
    half = twice_biased >> 1
    return _power_of_two(half), _power_of_two(twice_biased - half)


def _near_zero_expm1(r: Reg) -> Reg:
    return (r * r).fma(fitted("exp", r), r)


def _exp_parts(x: Reg) -> tuple[Reg, Reg, Reg]:
    """``exp(x) = (1 + rest) * first * second``, the last two being powers of two."""
    x = within(exp_limit(x), x)
    r, exponent = _reduced(x, 2 * exponent_bias(x))
    return _near_zero_expm1(r), *_two_factors(exponent)


def exp(x: Reg) -> Reg:
    rest, first, second = _exp_parts(x)
    return rest.fma(first, first) * second


def exp_of_sum(x: Reg, low: Reg) -> tuple[Reg, Reg]:
    """``exp(x + low)`` to 0.7 ulp, where `low` is about the rounding error of `x`.

    Returns ``exp(r)``, and an integer whose low bits are k. Neither means anything if
    `x` is beyond `exp_limit`.
    """
    k, exponent = _nearest(x, 1 / math.log(2), 0)
    log_high, log_low = words(LOG_2, x)
    r, low = k.fma(-log_high, x), k.fma(-log_low, low)
    head = r + 1
    tail = (r * r).fma(fitted("exp", r), r - (head - 1))
    return head + (head + tail).fma(low, tail), exponent


def scaled(x: Reg, exponent: Reg) -> Reg:
    """Times ``2 ** k``, for the k in the low bits of `exponent`."""
    first, second = _two_factors(exponent + 2 * exponent_bias(x))
    return x * first * second


def exp2(x: Reg) -> Reg:
    x = within(_doublings(x), x)
    k, exponent = _nearest(x, 1, 2 * exponent_bias(x))
    r = x - k
    first, second = _two_factors(exponent)
    return r.fma(fitted("exp2", r), 1) * first * second


def expm1(x: Reg) -> Reg:
    rest, first, second = _exp_parts(x)
    scale = first * second
    large = rest.fma(first, first) * second
    return with_sign_of(x, (x > 50).select(large, rest.fma(scale, scale - 1)))


def tanh(x: Reg) -> Reg:
    r, exponent = _reduced(at_most(20, magnitude(x)) * 2, exponent_bias(x))
    scale = _power_of_two(exponent)
    grown = _near_zero_expm1(r).fma(scale, scale - 1)
    return with_sign_of(x, grown / (grown + 2))


def _hyperbolic(name: str, x: Reg) -> Reg:
    """By the addition theorem for ``k log(2) + r``, which needs no division."""
    size = magnitude(x)
    r, exponent = _reduced(size, exponent_bias(x) - 1)
    rising = _power_of_two(exponent)
    falling = (exponent.lift(2 * pattern(0.5, x)) - rising.view("u")).view("f")
    odd, even = rising - falling, rising + falling
    same, other = (odd, even) if name == "sinh" else (even, odd)
    z = r * r
    small = (other * r).fma(fitted("sinh", z), same * fitted("cosh", z))
    result = same + other.fma(r, z * small)
    if name == "sinh":
        result = with_sign_of(x, result)
    falling_underflows = size > (exponent_bias(x) - 2) * math.log(2)
    return or_libm(result, falling_underflows, name, x)


def sinh(x: Reg) -> Reg:
    return _hyperbolic("sinh", x)


def cosh(x: Reg) -> Reg:
    return _hyperbolic("cosh", x)
