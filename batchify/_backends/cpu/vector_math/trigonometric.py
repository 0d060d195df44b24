"""Trigonometric functions and their inverses."""

import math
from fractions import Fraction

from batchify._backends.cpu.vector_math.floats import (
    fitted,
    magnitude,
    or_libm,
    polynomial,
    rounder,
    with_sign_of,
    words,
)
from batchify._backends.cpu.writer import Reg

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")

# By the bytes of a float. Up to here three words of pi / 2 reduce an angle exactly.
_LARGEST_ANGLE = {4: 2.0**17, 8: 2.0**30}
# Lambert's continued fraction, cut short: tan(r) = r * p(r * r) / q(r * r).
_TANGENT_FRACTION = {
    4: ([945, -105, 1], [945, -420, 15]),
    8: (
        [34459425, -4729725, 135135, -990, 1],
        [34459425, -16216200, 945945, -13860, 45],
    ),
}


def _reduced(size: Reg) -> tuple[Reg, Reg, Reg]:
    """``size = k * pi / 2 + r + low``. The low bits of the third result are k."""
    shifted = size.fma(2 / math.pi, rounder(size))
    k = shifted - rounder(size)
    first, second, third = words(_HALF_PI, size, 3)
    rough = k.fma(-first, size)
    step = k * second
    r = rough - step
    low = k.fma(-third, (rough - r - step) + k.fma(-second, step))
    return r, low, shifted.view("u")


def _is_huge(size: Reg) -> Reg:
    return size > _LARGEST_ANGLE[size.dtype.itemsize]


def _negated_by(flip: Reg, value: Reg) -> Reg:
    """Where the highest bit of the integer `flip` is set."""
    return (value.view("u") ^ (flip & (1 << (8 * flip.dtype.itemsize - 1)))).view("f")


def sincos(x: Reg) -> list[Reg]:
    size = magnitude(x)
    r, low, quadrant = _reduced(size)
    z = r * r
    sine = r + (r * z).fma(fitted("sin", z), low)
    cosine = z.fma(z.fma(fitted("cos", z), -0.5), -r * low) + 1

    swapped, to_sign = (quadrant & 1).differs(0), 8 * x.dtype.itemsize - 2
    sine, cosine = swapped.select(cosine, sine), swapped.select(sine, cosine)
    sine = _negated_by((quadrant << to_sign) ^ x.view("u"), sine)
    cosine = _negated_by((quadrant + 1) << to_sign, cosine)
    huge = _is_huge(size)
    return [or_libm(sine, huge, "sin", x), or_libm(cosine, huge, "cos", x)]


def tan(x: Reg) -> Reg:
    """``(r + above) / (1 + below)``, or minus its reciprocal in an odd quadrant."""
    size = magnitude(x)
    r, low, quadrant = _reduced(size)
    z = r * r
    p, q = (
        polynomial(z, [term / terms[0] for term in terms[1:]])
        for terms in _TANGENT_FRACTION[x.dtype.itemsize]
    )
    # The square lacks 2 * r * low and its own rounding error, and q is near -1 / 2.
    lost = r.fma(r, -z).fma(-0.5, -r * low)
    above, below = (r * z).fma(p, low), z.fma(q, lost)

    odd = (quadrant & 1).differs(0)
    top, top_rest = odd.select(1, r), odd.select(below, above)
    bottom, bottom_rest = odd.select(r, 1), odd.select(above, below)
    inverse = x.lift(1) / (bottom + bottom_rest)
    rough = (top + top_rest) * inverse
    residual = (-rough).fma(bottom_rest, (-rough).fma(bottom, top) + top_rest)
    flip = (quadrant << (8 * x.dtype.itemsize - 1)) ^ x.view("u")
    result = _negated_by(flip, residual.fma(inverse, rough))
    return or_libm(result, _is_huge(size), "tan", x)


def _plus_eighths(eighths: Reg, r: Reg) -> Reg:
    """Eighths of a turn plus ``atan(r)``, for r up to ``tan(pi / 8)``."""
    z = r * r
    high, low = words(_HALF_PI / 2, r)
    return eighths.fma(high, r + (r * z).fma(fitted("atan", z), eighths * low))


def atan(x: Reg) -> Reg:
    """The angle is measured from the nearest axis or diagonal."""
    size = magnitude(x)
    flat, steep = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    top = flat.select(size, steep.select(-1, size - 1))
    bottom = flat.select(1, steep.select(size, size + 1))
    eighths = flat.select(0, steep.select(2, x.lift(1)))
    return with_sign_of(x, _plus_eighths(eighths, top / bottom))


def atan2(y: Reg, x: Reg) -> Reg:
    across, up = magnitude(x), magnitude(y)
    steep = up > across
    long, short = steep.select(up, across), steep.select(across, up)
    ratio = short / long
    # Two zeros lie along the axis and two infinities along the diagonal.
    ratio = short.equals(long).select(long.equals(0).select(0, x.lift(1)), ratio)
    # Past the middle of the octant, the angle is measured from the diagonal.
    far = ratio > math.tan(math.pi / 8)
    r = far.select((ratio - 1) / (ratio + 1), ratio)

    eighths = far.select(x.lift(1), 0)
    behind = x.view("i") < 0
    eighths = steep.select(-eighths + 2, eighths)
    eighths = behind.select(-eighths + 4, eighths)
    return with_sign_of(y, _plus_eighths(eighths, (steep ^ behind).select(-r, r)))


def _small_sine(x: Reg) -> tuple[Reg, Reg, Reg]:
    """Whether ``|x| > 1 / 2``, and a sine that is at most that, with its square.

    It is ``|x|``, or else the s of ``asin(|x|) = pi / 2 - 2 asin(s)``.
    """
    size = magnitude(x)
    far, haversine = size > 0.5, size.fma(-0.5, 0.5)
    sine = far.select(haversine.intrinsic("sqrt"), size)
    return far, sine, far.select(haversine, x * x)


def _plus_quarters(quarters: Reg, multiple: Reg, square: Reg) -> Reg:
    """Quarters of a turn plus ``n * asin(s)``, given ``n * s`` and ``s * s``."""
    high, low = words(_HALF_PI, square)
    rest = (multiple * square).fma(fitted("asin", square), quarters * low)
    return quarters.fma(high, multiple) + rest


def asin(x: Reg) -> Reg:
    far, sine, square = _small_sine(x)
    quarters, multiple = far.select(x.lift(1), 0), far.select(sine * -2, sine)
    return with_sign_of(x, _plus_quarters(quarters, multiple, square))


def acos(x: Reg) -> Reg:
    far, sine, square = _small_sine(x)
    quarters = far.select((x < 0).select(x.lift(2), 0), 1)
    return _plus_quarters(quarters, far.select(with_sign_of(x, sine * 2), -x), square)
