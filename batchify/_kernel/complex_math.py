"""The elementwise primitives on complex numbers, in terms of real ones.

Branch cuts, signed zeros and infinities follow C99, as NumPy's do.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from batchify._kernel.scalars import Scalar, apply, fma, make_complex, select

_LARGEST_MULTIPLIED_POWER = 99  # As in NumPy.


def _is_finite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def _rescaled(z: Scalar) -> tuple[Scalar, Callable[[Callable[[float], float]], Scalar]]:
    """`z` times an even power of two, so that its modulus is a normal number.

    With it comes a way to choose a value by what that power was.
    """
    info = np.finfo(z.dtype)
    largest = apply("maximum", abs(z.real), abs(z.imag))
    huge, tiny = (
        largest > float(info.max) / 4,
        largest < float(info.smallest_normal) * 4,
    )

    def choose(function: Callable[[float], float]) -> Scalar:
        usual = select(tiny, function(4.0**info.nmant), largest.like(function(1)))
        return select(huge, function(0.25), usual)

    return z * choose(float), choose


def _sqrt(z: Scalar) -> Scalar:
    scaled, by_scale = _rescaled(z)
    major = apply("sqrt", (abs(scaled.real) + abs(scaled)) * 0.5)
    major *= by_scale(lambda scale: scale**-0.5)
    minor = select(major.equals(0), 0, abs(z.imag) / (2 * major))
    left, steep = z.real < 0, abs(z.imag).equals(math.inf)
    real = select(steep, math.inf, select(left, minor, major))
    imag = select(steep, math.inf, select(left, major, minor))
    return make_complex(real, apply("copysign", imag, z.imag))


def _log(z: Scalar) -> Scalar:
    scaled, by_scale = _rescaled(z)
    modulus, x, y = abs(scaled), abs(z.real), abs(z.imag)
    far = apply("log", modulus) - by_scale(math.log)
    # Near the unit circle the modulus has rounded away what the logarithm is made of.
    major, minor = apply("maximum", x, y), apply("minimum", x, y)
    near = 0.5 * apply("log1p", fma(minor, minor, (major - 1) * (major + 1)))
    real = select((modulus > 0.71) & (modulus < 1.73), near, far)
    return make_complex(real, apply("arctan2", z.imag, z.real))


def _overflows_exp(x: Scalar) -> Scalar:
    return x > math.log(np.finfo(x.dtype).max) - 1


def _from_polar(
    cosine_size: Scalar, sine_size: Scalar, last_factor: Scalar, y: Scalar
) -> Scalar:
    """``(cosine_size * cos(y), sine_size * sin(y)) * last_factor``.

    A size that would overflow comes as two factors, since its part may still be finite.
    """
    real = cosine_size * apply("cos", y) * last_factor
    imag = sine_size * apply("sin", y) * last_factor
    on_axis = y * select(sine_size < 0, -1, y.like(1))
    return make_complex(real, select(y.equals(0), on_axis, imag))


def _exp(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    large = _overflows_exp(x)
    size = apply("exp", select(large, x * 0.5, x))
    result = _from_polar(size, size, select(large, size, 1), y)
    limit = make_complex(size, select(x < 0, 0, y.like(math.nan)))
    return select(abs(x).equals(math.inf) & ~_is_finite(y), limit, result)


def _hyperbolic(z: Scalar, *, odd: bool) -> Scalar:
    x, y = z.real, z.imag
    large = _overflows_exp(abs(x))
    root = apply("exp", abs(x) * 0.5)
    cosh = select(large, 0.5 * root, apply("cosh", x))
    sinh = select(large, apply("copysign", 0.5 * root, x), apply("sinh", x))
    sizes = (sinh, cosh) if odd else (cosh, sinh)
    result = _from_polar(*sizes, select(large, root, 1), y)
    # With no angle, a part that is zero or infinite at every angle is still known.
    lost = ~_is_finite(y)
    real = select(lost & abs(x).equals(math.inf), math.inf, result.real)
    if odd:
        return make_complex(select(lost & x.equals(0), x, real), result.imag)
    imag = select(
        x.equals(0) & (lost | y.equals(0)), select(lost, 0, x * y), result.imag
    )
    return make_complex(real, imag)


def _tanh(z: Scalar) -> Scalar:
    """Kahan's formula, from "Branch cuts for complex elementary functions" (1987)."""
    x, y = z.real, z.imag
    tangent, sinh = apply("tan", y), apply("sinh", x)
    secant_squared = 1 + tangent * tangent
    denominator = 1 + secant_squared * sinh * sinh
    real = secant_squared * apply("cosh", x) * sinh / denominator
    saturated = abs(x) > (np.finfo(x.dtype).nmant + 3) * math.log(2) / 2
    decay = 4 * tangent / secant_squared * apply("exp", -2 * abs(x))
    decay = select(abs(x).equals(math.inf) & ~_is_finite(y), 0, decay)
    real = select(saturated, apply("copysign", x.like(1), x), real)
    real = select(
        x.equals(0), x, select(_is_finite(y) | ~_is_finite(x), real, math.nan)
    )
    imag = select(saturated, decay, tangent / denominator)
    return make_complex(real, select(y.equals(0), y, imag))


def _times_i(z: Scalar) -> Scalar:
    return make_complex(-z.imag, z.real)


def _over_i(z: Scalar) -> Scalar:
    return make_complex(z.imag, -z.real)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    """Small whole powers are products. A constant exponent leaves only its own case."""
    count = abs(exponent.real)
    whole = exponent.imag.equals(0) & apply("floor", count).equals(count)
    whole &= count <= _LARGEST_MULTIPLIED_POWER
    product, square, started = base, base, count < 0
    for _ in range(_LARGEST_MULTIPLIED_POWER.bit_length()):
        half = apply("floor", count * 0.5)
        odd = count > 2 * half
        product = select(odd, select(started, product * square, square), product)
        count, square, started = half, square * square, started | odd
    product = select(exponent.real < 0, 1 / product, product)
    result = select(whole, product, _exp(exponent * _log(base)))
    of_zero = select(exponent.real > 0, 0, count.like(math.nan))
    result = select(base.equals(0), make_complex(of_zero, of_zero), result)
    return select(exponent.equals(0), 1, result)


COMPLEX_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "negative": operator.neg,
    "absolute": abs,
    "equal": Scalar.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": Scalar.conj,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "sinh": lambda z: _hyperbolic(z, odd=True),
    "cosh": lambda z: _hyperbolic(z, odd=False),
    "tanh": _tanh,
    "sin": lambda z: _over_i(_hyperbolic(_times_i(z), odd=True)),
    "cos": lambda z: _hyperbolic(_times_i(z), odd=False),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
}
