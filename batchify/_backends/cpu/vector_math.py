"""Elementary functions on whole vectors.

Errors are below 2 ulp for ``exp``, ``log``, ``sin`` and ``cos``, and 3 for the rest.
Each reduces its argument, exactly where that matters, and sums a Taylor series. A
lane's result never depends on its neighbours. All need fused multiply-adds.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from batchify._backends.cpu.libm import call_libm
from batchify._backends.cpu.writer import Reg, Variable, outlined

_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")


class _Precision(NamedTuple):
    exp_terms: int
    log_terms: int
    sin_terms: int
    arctan_terms: int
    largest_angle: float  # Up to here three words of pi / 2 reduce an angle exactly.


_PRECISIONS = {
    4: _Precision(8, 4, 4, 9, 2.0**17),
    8: _Precision(14, 10, 8, 21, 2.0**30),
}


def _words(value: Fraction, like: Reg, count: int) -> list[float]:
    """Floats of decreasing size whose exact sum is `value`, to their last bit."""
    words = []
    for _ in range(count):
        words.append(float(like.dtype.type(float(value))))
        value -= Fraction(words[-1])
    return words


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Lowest power first."""
    total = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _rounder(like: Reg) -> float:
    """Adding this rounds a float to an integer, which lands in the low bits."""
    return 1.5 * 2.0 ** int(np.finfo(like.dtype).nmant)


def _exp_parts(x: Reg) -> tuple[Reg, Reg, Reg]:
    """``exp(x) = (1 + rest) * first * second``, the last two being powers of two.

    There are two since a result may be subnormal or overflow.
    """
    info = np.finfo(x.dtype)
    bits, bias = int(info.nmant), int(info.maxexp) - 1
    limit = (bias + bits + 2) * math.log(2)  # Beyond it all is zero or infinite.
    x = (x > limit).select(limit, x)
    x = (x < -limit).select(-limit, x)
    shifted = x.fma(1 / math.log(2), _rounder(x) + 2 * bias)
    k = shifted - (_rounder(x) + 2 * bias)
    high, low = _words(_LOG_2, x, 2)
    r = k.fma(-low, k.fma(-high, x))
    terms = _PRECISIONS[x.dtype.itemsize].exp_terms
    series = _polynomial(r, [1 / math.factorial(i) for i in range(2, terms)])
    exponents = shifted.view("u")
    half = exponents >> 1
    first, second = (half << bits).view("f"), ((exponents - half) << bits).view("f")
    return (r * r).fma(series, r), first, second


def _exp(x: Reg) -> Reg:
    rest, first, second = _exp_parts(x)
    return rest.fma(first, first) * second


def _expm1(x: Reg) -> Reg:
    rest, first, second = _exp_parts(x)
    scale = first * second
    large = rest.fma(first, first) * second
    return (x > 50).select(large, rest.fma(scale, scale - 1)).intrinsic("copysign", x)


def _tanh(x: Reg) -> Reg:
    size = x.intrinsic("fabs")
    grown = _expm1((size > 20).select(20, size) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _log(x: Reg) -> Reg:
    info = np.finfo(x.dtype)
    bits, bias = int(info.nmant), int(info.maxexp) - 1

    def pattern(value: float) -> int:
        return int(np.array(value, x.dtype).view(f"u{x.dtype.itemsize}"))

    # x = 2 ** k * (1 + f), with 1 + f between the roots of 1 / 2 and 2.
    subnormal = x < float(info.smallest_normal)
    lowest = pattern(math.sqrt(0.5))
    moved = subnormal.select(x * 2.0**bits, x).view("u") + (pattern(1) - lowest)
    f = ((moved & ((1 << bits) - 1)) + lowest).view("f") - 1
    biased = ((moved >> bits) | pattern(_rounder(x))).view("f")
    k = biased - subnormal.select(x.lift(_rounder(x) + bias + bits), _rounder(x) + bias)

    # log(1 + f) = 2 atanh(s) = f - s * (f - tail), which keeps the exact f in front.
    s = f / (f + 2)
    z = s * s
    terms = _PRECISIONS[x.dtype.itemsize].log_terms
    tail = z * _polynomial(z, [2 / (2 * i + 3) for i in range(terms)])
    high, low = _words(_LOG_2, x, 2)
    result = k.fma(high, f + s.fma(tail - f, k * low))

    result = (x < math.inf).select(result, x)
    result = (x < 0).select(math.nan, result)
    return x.equals(0).select(-math.inf, result)


def _log1p(x: Reg) -> Reg:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    result = _log(rounded)
    return lost.equals(lost).select(result + lost, result).intrinsic("copysign", x)


def _arctan2(y: Reg, x: Reg) -> Reg:
    across, up = x.intrinsic("fabs"), y.intrinsic("fabs")
    steep = up > across
    long, short = steep.select(up, across), steep.select(across, up)
    ratio = short / long
    # Two zeros lie along the axis and two infinities along the diagonal.
    ratio = short.equals(long).select(long.equals(0).select(0, x.lift(1)), ratio)
    # Past the middle of the octant, the angle is measured from the diagonal.
    far = ratio > math.tan(math.pi / 8)
    r = far.select((ratio - 1) / (ratio + 1), ratio)
    z = r * r
    terms = _PRECISIONS[x.dtype.itemsize].arctan_terms
    series = _polynomial(z, [(-1) ** (i + 1) / (2 * i + 3) for i in range(terms)])
    angle = (r * z).fma(series, r)

    eighths = far.select(x.lift(1), 0)
    behind = x.view("i") < 0
    eighths = steep.select(-eighths + 2, eighths)
    eighths = behind.select(-eighths + 4, eighths)
    angle = (steep ^ behind).select(-angle, angle)
    high, low = _words(_HALF_PI / 2, x, 2)
    return eighths.fma(high, eighths.fma(low, angle)).intrinsic("copysign", y)


def _other_side(x: Reg) -> Reg:
    """Of a right triangle whose hypotenuse is one."""
    return (-x).fma(x, 1).intrinsic("sqrt")


def _power(base: Reg, exponent: Reg) -> Reg:
    """float64 has the spare bits to do float32 by logarithms, but none for itself."""
    if base.dtype.itemsize == 8:
        return call_libm("pow", base, exponent)
    x, y = (value.convert("fpext", np.dtype(np.float64)) for value in (base, exponent))
    result = Variable(_exp(_log(x) * y).convert("fptrunc", base.dtype))
    usual = (base > 0) & (base < math.inf) & (exponent.intrinsic("fabs") < math.inf)
    with base.code.when((~usual).any()):
        result.set(usual.select(result.get(), call_libm("pow", base, exponent)))
    return result.get()


def _sincos(x: Reg) -> list[Reg]:
    precision = _PRECISIONS[x.dtype.itemsize]
    sign_bit = 8 * x.dtype.itemsize - 1
    size = x.intrinsic("fabs")

    # size = k * pi / 2 + r + low
    shifted = size.fma(2 / math.pi, _rounder(x))
    k = shifted - _rounder(x)
    first, second, third = _words(_HALF_PI, x, 3)
    rough = k.fma(-first, size)
    step = k * second
    r = rough - step
    low = k.fma(-third, (rough - r - step) + k.fma(-second, step))

    z = r * r
    odd, even = (
        [(-1) ** (i + 1) / math.factorial(2 * i + n) for i in range(terms)]
        for n, terms in ((3, precision.sin_terms), (2, precision.sin_terms + 1))
    )
    sine = r + (r * z).fma(_polynomial(z, odd), low)
    cosine = z.fma(_polynomial(z, even), -r * low) + 1

    quadrant = shifted.view("u")
    swapped = (quadrant & 1).differs(0)

    def with_sign(value: Reg, flip: Reg) -> Variable:
        return Variable((value.view("u") ^ (flip & (1 << sign_bit))).view("f"))

    sine_flip = (quadrant << (sign_bit - 1)) ^ x.view("u")
    results = {
        "sin": with_sign(swapped.select(cosine, sine), sine_flip),
        "cos": with_sign(
            swapped.select(sine, cosine), (quadrant + 1) << (sign_bit - 1)
        ),
    }
    huge = size > precision.largest_angle
    with x.code.when(huge.any()):
        for name, result in results.items():
            result.set(huge.select(call_libm(name, x), result.get()))
    return [result.get() for result in results.values()]


def _once(name: str, body: Callable[..., Reg]) -> Callable[..., Reg]:
    return lambda *xs: outlined(f"vector_{name}", lambda *ys: [body(*ys)], *xs)[0]


def _sine_and_cosine(x: Reg) -> Sequence[Reg]:
    return outlined("vector_sincos", _sincos, x, results=2)


_arctan2_once = _once("arctan2", _arctan2)

# By their names in C.
VECTOR_FUNCTIONS: dict[str, Callable[..., Reg]] = {
    "exp": _once("exp", _exp),
    "expm1": _once("expm1", _expm1),
    "tanh": _once("tanh", _tanh),
    "log": _once("log", _log),
    "log1p": _once("log1p", _log1p),
    "pow": _once("pow", _power),
    "sin": lambda x: _sine_and_cosine(x)[0],
    "cos": lambda x: _sine_and_cosine(x)[1],
    "atan2": _arctan2_once,
    "atan": lambda x: _arctan2_once(x, x.lift(1)),
    "asin": lambda x: _arctan2_once(x, _other_side(x)),
    "acos": lambda x: _arctan2_once(_other_side(x), x),
}
