"""Exact scaling, which keeps sums of squares clear of overflow and underflow."""

from typing import NamedTuple

import numpy as np

from batchify._kernel.scalars import Scalar, apply


class Scale(NamedTuple):
    """A power of two and its reciprocal."""

    factor: Scalar
    inverse: Scalar


def magnitude(x: Scalar) -> Scalar:
    """LAPACK's cheap measure of size. With it, LU chooses the same rows."""
    return abs(x.real) + abs(x.imag) if x.im else abs(x)


def largest_part(x: Scalar, so_far: Scalar) -> Scalar:
    """The greatest of `so_far` and the sizes of the parts of `x`. NaN wins."""
    largest = apply("maximum", so_far, abs(x.real))
    return apply("maximum", largest, abs(x.imag)) if x.im else largest


def scale_to(largest: Scalar, exponent: int) -> Scale:
    """What brings `largest` near ``2**exponent``, or as near as a normal number can."""
    info = np.finfo(largest.dtype)
    headroom = info.nmant + 2
    assert exponent >= 2
    smallest = 2.0 ** (max(exponent, headroom) + info.minexp)
    x = apply("maximum", largest, smallest) * 2.0**-headroom
    # Veltkamp's splitting, here to a single bit.
    spread = x * (2.0**info.nmant + 1)
    power = spread - (spread - x)
    shift = 2.0 ** (exponent - headroom)
    return Scale(shift / power, power * (1 / shift))
