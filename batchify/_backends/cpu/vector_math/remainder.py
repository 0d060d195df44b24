"""The remainder of a division, which is always exact."""

import math

from batchify._backends.cpu.vector_math.floats import (
    fraction_bits,
    magnitude,
    or_libm,
    with_sign_of,
)
from batchify._backends.cpu.writer import Reg


def fmod(x: Reg, y: Reg) -> Reg:
    """While floats can count to the quotient, rounding makes it at most one too big."""
    a, b = magnitude(x), magnitude(y)
    quotient = (a / b).intrinsic("trunc")
    left_over = (-quotient).fma(b, a)
    result = with_sign_of(x, (left_over < 0).select(left_over + b, left_over))
    too_far = (quotient >= 2.0 ** (fraction_bits(x) + 1)) | b.equals(math.inf)
    return or_libm(result, too_far, "fmod", x, y)
