"""Arithmetic on places in an array that is not affine: division, limits, comparison.

Known bounds remove most of it, and what is left stays a multiple where it was one, so
that an emitter can still see that neighbouring elements make one vector.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from batchify._ir import BOOL, INT64
from batchify._kernel.builder import KernelBuilder, bounds
from batchify._kernel.ir import INDEX_DTYPE, Index, Op
from batchify._kernel.scalars import Scalar, apply, constant

At: TypeAlias = Index | int
Position: TypeAlias = tuple[At, ...]

_DEEPEST_INDEX = 8
_LARGEST_INDEX = 2**30


def to_scalar(builder: KernelBuilder, at: At) -> Scalar:
    """`at` as an int32."""
    if isinstance(at, int):
        return constant(builder, at, INDEX_DTYPE)
    return Scalar(builder, builder.pure("index", INDEX_DTYPE, index=at))


def to_int64(builder: KernelBuilder, at: At) -> Scalar:
    return to_scalar(builder, at).astype(INT64)


def from_scalar(x: Scalar, low: int, high: int) -> At:
    """The int32 or int64 `x`, clipped to ``low .. high``, as a place in an array."""
    if (at := _as_affine(x.re, _DEEPEST_INDEX)) is not None:
        least, greatest = bounds(at)
        if low <= least and greatest <= high:
            return at
    return _clipped(apply("minimum", apply("maximum", x, low), high), low, high)


def _as_affine(op: Op, levels: int) -> At | None:
    """An integer such as ``2 * counter + 1``, unless some part of it may overflow."""
    if op.dtype not in (INDEX_DTYPE, INT64) or not levels:
        return None
    if op.name in ("index", "constant"):
        return op.index or int(op.value)
    if op.name not in ("cast", "negative", "add", "subtract", "multiply"):
        return None
    parts = [_as_affine(arg, levels - 1) for arg in op.args]
    a, b = parts[0], parts[-1]
    if a is None or b is None:
        return None
    if op.name == "multiply":
        at = a * b if isinstance(b, int) else None  # The builder puts constants last.
    else:
        at = {"cast": a, "negative": a * -1, "add": a + b, "subtract": a - b}[op.name]
    fits = at is not None and max(map(abs, bounds(at))) < _LARGEST_INDEX
    return at if fits else None


def clamp(builder: KernelBuilder, at: At, low: int, high: int) -> At:
    """``min(max(at, low), high)``."""
    least, greatest = bounds(at)
    if low <= least and greatest <= high:
        return at
    x = to_scalar(builder, at)
    if least < low:
        x = apply("maximum", x, low)
    if greatest > high:
        x = apply("minimum", x, high)
    return _clipped(x, *(min(max(end, low), high) for end in (least, greatest)))


def is_below(builder: KernelBuilder, a: At, b: At) -> Scalar:
    """``a < b``."""
    least, greatest = bounds(a - b)
    if greatest < 0 or least >= 0:
        return constant(builder, greatest < 0, BOOL)
    return to_scalar(builder, a) < to_scalar(builder, b)


def is_same(builder: KernelBuilder, a: At, b: At) -> Scalar:
    """``a == b``."""
    least, greatest = bounds(a - b)
    if least == greatest or least > 0 or greatest < 0:
        return constant(builder, least == greatest == 0, BOOL)
    return to_scalar(builder, a).equals(to_scalar(builder, b))


def divide(builder: KernelBuilder, at: At, divisor: int) -> tuple[At, At]:
    """``divmod(at, divisor)``."""
    if isinstance(at, int):
        return divmod(at, divisor)
    whole: At = 0
    rest: At = at.offset
    for op, factor in at.terms:
        if factor % divisor:
            rest += Index(0, ((op, factor),))
        else:
            whole += Index(0, ((op, factor // divisor),))
    carried = bounds(rest)[0] // divisor
    whole, rest = whole + carried, rest - carried * divisor
    greatest = bounds(rest)[1]
    if greatest < divisor:
        return whole, rest
    assert isinstance(rest, Index)
    common = math.gcd(divisor, *(factor for _, factor in rest.terms))
    if common > 1:
        coarse, fine = divide(builder, rest, common)
        quotient, remainder = divide(builder, coarse, divisor // common)
        return whole + quotient, remainder * common + fine
    high = builder.pure("quotient", INDEX_DTYPE, index=rest, value=divisor)
    low = builder.pure("modulo", INDEX_DTYPE, index=rest, value=divisor)
    return whole + _term(high, 0, greatest // divisor), _term(low, 0, divisor - 1)


def ravel(position: Sequence[At], shape: Sequence[int]) -> At:
    flat: At = 0
    for at, length in zip(position, shape, strict=True):
        flat = flat * length + at
    return flat


def unravel(builder: KernelBuilder, flat: At, shape: Sequence[int]) -> Position:
    position = []
    for length in reversed(shape[1:]):
        flat, at = divide(builder, flat, length)
        position.append(at)
    return (flat, *reversed(position)) if shape else ()


def _clipped(x: Scalar, low: int, high: int) -> At:
    if x.re.name == "constant":
        return int(x.re.value)
    return low if low == high else _term(x.astype(INDEX_DTYPE).re, low, high)


def _term(op: Op, low: int, high: int) -> Index:
    op.bounds = op.bounds or (low, high)
    return Index(0, ((op, 1),))
