"""Casts to and from float16 and bfloat16, which a kernel holds as their 16 bits.

bfloat16 is the upper half of a float32, so integer operations convert it. Hardware that
does so flushes subnormal numbers. float16 is left to the target.
"""

from typing import Any

import numpy as np

from batchify._ir import FLOAT32, is_bfloat16, is_half
from batchify._kernel.scalars import HALF_BITS, Scalar, apply, select

_FLOAT_BITS = np.dtype(np.uint32)
_QUIET_NAN = 0x0040_0000


def convert(x: Scalar, source: np.dtype[Any], target: np.dtype[Any]) -> Scalar:
    """The graph's ``cast`` of `x`, whose dtype in the graph is `source`."""
    if is_half(source):
        x = _unpack(x, source)
    if not is_half(target):
        return x.astype(target)
    # Any integer that float32 has to round is infinite in float16.
    fits = x.dtype == FLOAT32 or x.dtype.itemsize < 4
    if fits or (x.dtype.kind in "iu" and not is_bfloat16(target)):
        return _pack(x.astype(FLOAT32), target)
    return _pack(_round_to_odd(x.astype(np.dtype(np.float64))), target)


def _unpack(bits: Scalar, half: np.dtype[Any]) -> Scalar:
    if not is_bfloat16(half):
        return _unary("unpack_float16", bits, FLOAT32)
    upper = apply("left_shift", bits.astype(_FLOAT_BITS), 16)
    return _unary("float_from_bits", upper, FLOAT32)


def _pack(x: Scalar, half: np.dtype[Any]) -> Scalar:
    """Rounded to the nearest, and a tie to the even one."""
    if not is_bfloat16(half):
        return _unary("pack_float16", x, HALF_BITS)
    bits = _unary("bits_of_float", x, _FLOAT_BITS)
    is_odd = apply("right_shift", bits, 16) & 1
    rounded = select(x.equals(x), bits + 0x7FFF + is_odd, bits | _QUIET_NAN)
    return apply("right_shift", rounded, 16).astype(HALF_BITS)


def _round_to_odd(x: Scalar) -> Scalar:
    """A float32 that rounds to the same half as the float64 `x` does.

    The nearest might be a tie that `x` is not. So `x` is cut short instead, and the
    last bit is set if anything was lost.
    """
    nearest = x.astype(FLOAT32)
    bits, back = _unary("bits_of_float", nearest, _FLOAT_BITS), nearest.astype(x.dtype)
    cut = select(abs(back) > abs(x), bits - 1, bits)
    return _unary("float_from_bits", select(back.equals(x), bits, cut | 1), FLOAT32)


def _unary(name: str, x: Scalar, dtype: np.dtype[Any]) -> Scalar:
    return Scalar(x.builder, x.builder.pure(name, dtype, (x.re,)))
