"""What all the functions share: the bits of a float, polynomials and rare cases."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from batchify._backends.cpu.libm import call_libm
from batchify._backends.cpu.vector_math.coefficients import COEFFICIENTS
from batchify._backends.cpu.writer import Reg, Variable

LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")


def fraction_bits(like: Reg) -> int:
    return int(np.finfo(like.dtype).nmant)


def exponent_bias(like: Reg) -> int:
    return int(np.finfo(like.dtype).maxexp) - 1


def pattern(value: float, like: Reg) -> int:
    """The bits of `value` as an integer."""
    return int(np.array(value, like.dtype).view(f"u{like.dtype.itemsize}"))


def rounder(like: Reg) -> float:
    """Adding this rounds a float to an integer, which lands in the low bits."""
    return 1.5 * 2.0 ** fraction_bits(like)


def words(value: Fraction, like: Reg, count: int = 2) -> list[float]:
    """Floats of decreasing size whose exact sum is `value`, to their last bit."""
    parts = []
    for _ in range(count):
        parts.append(float(like.dtype.type(float(value))))
        value -= Fraction(parts[-1])
    return parts


def magnitude(x: Reg) -> Reg:
    return x.intrinsic("fabs")


def with_sign_of(x: Reg, size: Reg) -> Reg:
    return size.intrinsic("copysign", x)


def is_outside(x: Reg, least: float) -> Reg:
    """Not ``least <= x < inf``, in one comparison of bits. `least` is positive."""
    start = pattern(least, x)
    return x.view("u") - start >= pattern(math.inf, x) - start


def at_most(limit: float, x: Reg) -> Reg:
    """A NaN stays."""
    return (x > limit).select(limit, x)


def within(limit: float, x: Reg) -> Reg:
    x = at_most(limit, x)
    return (x < -limit).select(-limit, x)


def rough_half_reciprocal(x: Reg) -> Reg:
    """``0.5 / x``, too large by up to an eighth, and exact at powers of two.

    The bits of a float are nearly its logarithm, so it is enough to negate them.
    """
    bits = x.view("u")
    return (bits.lift(pattern(1, x) + pattern(0.5, x)) - bits).view("f")


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Lowest power first.

    By Horner's rule each step waits for the last. So most of a long polynomial goes by
    Estrin's scheme, which sums pairs, then pairs of pairs. That rounds more often, but
    only in terms that are small.
    """
    leading = 1 if len(coefficients) > 6 else len(coefficients) - 1
    terms, power = [x.lift(value) for value in coefficients[leading:]], x
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [high.fma(power, low) for low, high in pairs] + unpaired
        power = power * power
    total = terms[0]
    for coefficient in reversed(coefficients[:leading]):
        total = total.fma(x, coefficient)
    return total


def fitted(name: str, x: Reg) -> Reg:
    """One of the polynomials in `COEFFICIENTS`, for the precision of `x`."""
    return polynomial(x, COEFFICIENTS[name, 8 * x.dtype.itemsize])


@contextlib.contextmanager
def rarely(lanes: Reg) -> Iterator[None]:
    """A block that runs if any lane needs it. It must leave the others as they are."""
    code = lanes.code
    code.module.declare("void", "llvm.sideeffect", [])
    with code.when(lanes.any()):
        code.write("call void @llvm.sideeffect() cold")  # So spills go in here.
        yield


def or_libm(result: Reg, lanes: Reg, name: str, *arguments: Reg) -> Reg:
    """`result`, but in these rare lanes what the C library gives."""
    mended = Variable(result)
    with rarely(lanes):
        mended.set(lanes.select(call_libm(name, *arguments), result))
    return mended.get()
