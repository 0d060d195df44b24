"""``hypot``, and comparing it with a constant, as in ``abs(z) > 2``.

The comparison gives exactly what that of the rounded length would, but the squares
nearly always decide it. LLVM then drops a length that nothing else reads.
"""

import itertools
import math
import struct
from collections.abc import Callable

import numpy as np

from batchify._backends.cpu.vector_math.floats import (
    exponent_bias,
    fraction_bits,
    magnitude,
    pattern,
    rarely,
    rough_half_reciprocal,
)
from batchify._backends.cpu.writer import Reg, Variable, outlined

Relation = Callable[[Reg, Reg], Reg]

_MOST_INLINED = 6


class _Hypotenuse(Reg):
    """A length that remembers its two sides."""

    __slots__ = ("sides",)

    def __init__(self, length: Reg, x: Reg, y: Reg) -> None:
        super().__init__(length.code, length.name, length.dtype, length.lanes)
        self.sides = x, y


def _length(x: Reg, y: Reg) -> Reg:
    """The plain formula, scaled by a power of two and corrected by a Newton step."""
    x, y = magnitude(x), magnitude(y)
    steep = y > x
    long, short = steep.select(y, x), steep.select(x, y)
    # Without its last two bits, any exponent gives two scales that are normal numbers.
    unit = 1 << fraction_bits(x)
    exponent = long.view("u") & (pattern(math.inf, x) - 3 * unit)
    down = (exponent.lift(2 * pattern(1, x) - unit) - exponent).view("f")
    up = (exponent | unit).view("f")
    a, b = long * down, short * down
    square = b * b
    root = a.fma(a, square).intrinsic("sqrt")
    excess = root - a  # Exact, and root ** 2 - a ** 2 = 2 * a * excess + excess ** 2.
    residual = (-excess).fma(excess, excess.fma(a * -2, square)) + b.fma(b, -square)
    result = residual.fma(rough_half_reciprocal(root), root) * up
    return (x.equals(math.inf) | y.equals(math.inf)).select(math.inf, result)


def _called_length(x: Reg, y: Reg) -> Reg:
    return outlined("vector_hypot", lambda *sides: [_length(*sides)], x, y)[0]


def hypot(x: Reg, y: Reg) -> Reg:
    """A call would spill a small loop's vectors, but many copies compile slowly."""
    if next(x.code.once("hypotenuses", itertools.count)) >= _MOST_INLINED:
        return _called_length(x, y)
    return _Hypotenuse(_length(x, y), x, y)


def _squarable_constant(value: Reg) -> float | None:
    """The number, if it is a positive constant whose square is far from the limits."""
    _, is_constant, digits = value.name.partition("0x")
    if not is_constant:
        return None
    number: float = struct.unpack(">d", bytes.fromhex(digits[:16]))[0]
    limit = 2.0 ** (exponent_bias(value) // 3)
    return number if 1 / limit < number < limit else None


def compare(is_below: Relation, a: Reg, b: Reg) -> Reg:
    """``is_below(a, b)``, which is ``<`` or ``<=``, for operands of any kind."""
    length, bound = (a, b) if isinstance(a, _Hypotenuse) else (b, a)
    if not isinstance(length, _Hypotenuse):
        return is_below(a, b)
    if (radius := _squarable_constant(bound)) is None:
        return is_below(a, b)
    x, y = length.sides
    square, margin = x.fma(x, y * y), 8 * float(np.finfo(x.dtype).eps)
    inside = square < radius**2 * (1 - margin)
    outside = square > radius**2 * (1 + margin)
    answer = Variable(inside if length is a else outside)
    with rarely(~(inside | outside)):
        exact = _called_length(x, y)
        answer.set(is_below(exact, b) if length is a else is_below(a, exact))
    return answer.get()
