"""The ufuncs of arithmetic, comparison and logic."""

from functools import partial
from typing import Any

import numpy as np

from batchify._ir import is_bfloat16, is_half
from batchify._library.derivatives import squared
from batchify._library.numpy.define import Array, astype
from batchify._library.numpy.ufuncs import elementwise
from batchify._tracing import bind, contents_of, fail_if, is_concrete, repeat_while

_LARGEST_MULTIPLIED_POWER = 4

for _name in (
    *("subtract", "divide", "negative", "floor_divide", "remainder", "fmod"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
    *("left_shift", "right_shift"),
):
    elementwise(getattr(np, _name))(partial(bind, _name))


def make_complex(real: Array, imag: Array) -> Array:
    return bind("complex", *np.broadcast_arrays(real, imag))


@elementwise(np.add)
def add(a: Array, b: Array) -> Array:
    return a | b if a.dtype == bool else bind("add", a, b)


@elementwise(np.multiply)
def multiply(a: Array, b: Array) -> Array:
    if a.dtype == bool:
        return a & b
    return squared(a) if contents_of(a) is contents_of(b) else bind("multiply", a, b)


@elementwise(np.positive)
def positive(x: Array) -> Array:
    return x


@elementwise(np.absolute, np.fabs)
def absolute(x: Array) -> Array:
    return x if x.dtype.kind in "bu" else bind("absolute", x)


@elementwise(np.conjugate)
def conjugate(x: Array) -> Array:
    return bind("conjugate", x) if x.dtype.kind == "c" else x


@elementwise(np.square)
def square(x: Array) -> Array:
    return x * x


@elementwise(np.reciprocal)
def reciprocal(x: Array) -> Array:
    return 1 / x


@elementwise(np.divmod)
def divmod_(a: Array, b: Array) -> tuple[Array, Array]:
    return a // b, a % b


def uniform_value(x: Array) -> Any:
    """The one value that every element of `x` is known to have, or None."""
    if not x.size or not is_concrete(x):
        return None
    known = np.asarray(x)
    return known.flat[0].item() if (known == known.flat[0]).all() else None


@elementwise(np.power)
def power(x: Array, exponent: Array) -> Array:
    if is_half(x.dtype):  # Their loops never take the square root for 0.5.
        return float_power(astype(x, np.float32), astype(exponent, np.float32))
    # NumPy takes the square root only for an exponent broadcast from one number.
    is_one_number = is_concrete(exponent) and not any(exponent._read().strides)
    if is_one_number and uniform_value(exponent) == 0.5:
        return np.sqrt(x)
    return float_power(x, exponent)


@elementwise(np.float_power)
def float_power(x: Array, exponent: Array) -> Array:
    fixed = uniform_value(exponent)
    if x.dtype.kind == "i":
        problem = "Integers to negative integer powers are not allowed."
        fail_if(exponent < 0, ValueError, problem)
    for n in range(-2, _LARGEST_MULTIPLIED_POWER + 1):
        if fixed == n:
            return _multiplied(x, n)
    if fixed == 0.5 and x.dtype.kind == "f":  # Unlike sqrt at -0.0 and -inf.
        return np.where(x == -np.inf, np.inf, abs(np.sqrt(x)))
    return bind("power", x, exponent)


def _multiplied(x: Array, n: int) -> Array:
    if n <= 0:
        return _multiplied(1 / x, -n) if n else np.ones_like(x)
    if n == 1:
        return x
    half = _multiplied(x, n // 2)
    return half * half * x if n % 2 else half * half


@elementwise(np.sign)
def sign(x: Array) -> Array:
    if x.dtype.kind == "c":
        infinite = np.isinf(x.real), np.isinf(x.imag)
        real, imag = (
            np.where(
                own,
                np.where(other, np.nan, np.sign(part)),
                np.where(other, 0, part / abs(x)),
            )
            for part, own, other in ((x.real, *infinite), (x.imag, *infinite[::-1]))
        )
        return np.where(x == 0, 0, make_complex(real, imag))
    if x.dtype.kind == "u":
        return x != 0
    rest = x if is_bfloat16(x.dtype) else abs(x)  # Only ml_dtypes keeps a -0.0.
    return np.where(x > 0, 1, np.where(x < 0, -1, rest))


@elementwise(np.heaviside)
def heaviside(x: Array, at_zero: Array) -> Array:
    return np.where(x == 0, at_zero, np.where(x > 0, 1, np.where(x < 0, 0, x)))


@elementwise(np.gcd)
def gcd(a: Array, b: Array) -> Array:
    a, b = (astype(abs(x), f"u{x.itemsize}") for x in (a, b))

    def step(a: Array, b: Array) -> tuple[Array, Array, Array]:
        rest = a % b
        return np.any(rest != 0), np.where(b == 0, a, b), rest

    most = a.itemsize * 12  # Euclid's worst case: 1.44 steps for each bit.
    return repeat_while(step, most, np.any(b != 0), a, b)[0] if a.size else a


@elementwise(np.lcm)
def lcm(a: Array, b: Array) -> Array:
    a, b = (astype(abs(x), f"u{x.itemsize}") for x in (a, b))
    return a // gcd(a, b) * b


@elementwise(np.bitwise_count)
def bitwise_count(x: Array) -> Array:
    """Counts within pairs of bits, nibbles and bytes, and then adds up the bytes."""
    x = astype(astype(abs(x), f"u{x.itemsize}"), np.uint64)
    x = x - ((x >> 1) & 0x5555555555555555)
    x = (x & 0x3333333333333333) + ((x >> 2) & 0x3333333333333333)
    return (((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


def _compare(op: str, a: Array, b: Array) -> Array:
    """``equal``, ``less`` or ``less_equal`` for each pair of dtypes with a loop."""
    if a.dtype != b.dtype:  # uint64 against int64, which no common dtype holds.
        same_sign = _compare(op, astype(a, np.uint64), astype(b, np.uint64))
        if op != "equal" and a.dtype.kind == "i":
            return (a < 0) | same_sign
        return (a >= 0) & (b >= 0) & same_sign
    if op != "equal" and a.dtype == bool:
        return ~a & b if op == "less" else ~a | b
    if op != "equal" and a.dtype.kind == "c":
        by_real = (a.real < b.real) & ~np.isnan(a.imag) & ~np.isnan(b.imag)
        return by_real | (a.real == b.real) & _compare(op, a.imag, b.imag)
    return bind(op, a, b)


elementwise(np.equal)(partial(_compare, "equal"))
elementwise(np.less)(partial(_compare, "less"))
elementwise(np.less_equal)(partial(_compare, "less_equal"))
elementwise(np.greater)(lambda a, b: _compare("less", b, a))
elementwise(np.greater_equal)(lambda a, b: _compare("less_equal", b, a))


@elementwise(np.not_equal)
def not_equal(a: Array, b: Array) -> Array:
    return bind("not_equal", a, b) if a.dtype == b.dtype else ~_compare("equal", a, b)


@elementwise(np.maximum)
def maximum(a: Array, b: Array) -> Array:
    if a.dtype.kind == "c":
        return np.where(np.isnan(a) | (a >= b), a, b)
    return a | b if a.dtype == bool else bind("maximum", a, b)


@elementwise(np.minimum)
def minimum(a: Array, b: Array) -> Array:
    if a.dtype.kind == "c":
        return np.where(np.isnan(a) | (a <= b), a, b)
    return a & b if a.dtype == bool else bind("minimum", a, b)


elementwise(np.fmax)(lambda a, b: np.where(np.isnan(b) | (a >= b), a, b))
elementwise(np.fmin)(lambda a, b: np.where(np.isnan(b) | (a <= b), a, b))
elementwise(np.logical_and)(lambda a, b: astype(a, bool) & astype(b, bool))
elementwise(np.logical_or)(lambda a, b: astype(a, bool) | astype(b, bool))
elementwise(np.logical_xor)(lambda a, b: astype(a, bool) ^ astype(b, bool))
elementwise(np.logical_not)(lambda x: ~astype(x, bool))
