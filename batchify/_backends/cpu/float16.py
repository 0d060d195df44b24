"""Converts between float32 and the bits of a float16.

Where the processor has no instruction for it, LLVM would call a helper function that
the process may lack, and abort. Integer operations take its place there, by the method
of Fabian Giesen's ``float_to_half_fast3_rtne``.
"""

import numpy as np

from batchify._backends.cpu.writer import Reg
from batchify._ir import FLOAT32

_FLOAT16, _UINT16, _UINT32 = map(np.dtype, (np.float16, np.uint16, np.uint32))

_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00
_DROPPED_BITS = 13  # Of the fraction of a float32.
_BIAS_GAP = (127 - 15) << 23  # Between the two exponents, in the place of float32's.
_SMALLEST_NORMAL = 2.0**-14


def unpack_float16(bits: Reg) -> Reg:
    if bits.code.module.target.converts_float16:
        return bits.view("f").convert("fpext", FLOAT32)
    bits = bits.convert("zext", _UINT32)
    size = bits & (_SIGN - 1)
    normal = (size << _DROPPED_BITS) + _BIAS_GAP
    normal = (size >= _INFINITY).select(normal + _BIAS_GAP, normal)
    subnormal = size.convert("sitofp", FLOAT32) * 2.0**-24
    magnitude = (size < 1 << 10).select(subnormal.view("u"), normal)
    return (magnitude | (bits & _SIGN) << 16).view("f")


def pack_float16(x: Reg) -> Reg:
    if x.code.module.target.converts_float16:
        return x.convert("fptrunc", _FLOAT16).view("u")
    size = x.intrinsic("fabs")
    bits = size.view("u")
    # Just under half of the last place that is kept, or half of it if that is odd.
    nudge = (bits >> _DROPPED_BITS & 1) + ((1 << _DROPPED_BITS - 1) - 1)
    normal = (bits - _BIAS_GAP + nudge) >> _DROPPED_BITS
    # The last place of 0.5 is float16's smallest subnormal, so this addition rounds.
    subnormal = (size + 0.5).view("u") - size.lift(0.5).view("u")
    half = (size < _SMALLEST_NORMAL).select(subnormal, normal)
    half = x.differs(x).select(_NAN, (size >= 2.0**16).select(_INFINITY, half))
    return (half | x.view("u") >> 16 & _SIGN).convert("trunc", _UINT16)
