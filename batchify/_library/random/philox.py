"""Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).

It is written in NumPy's integer operations, so it runs on real and traced arrays alike.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

_ROUNDS = 10
_MULTIPLIERS = (np.uint64(0xD2511F53), np.uint64(0xCD9E8D57))
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
_HALF = np.uint64(32)


def halves(x: Any) -> tuple[Any, Any]:
    """The low and the high 32 bits of a uint64."""
    return x.astype(np.uint32), (x >> _HALF).astype(np.uint32)


def joined(low: Any, high: Any) -> Any:
    return low.astype(np.uint64) | (high.astype(np.uint64) << _HALF)


def philox(counter: Sequence[Any], key: Any) -> list[Any]:
    """Four random uint32 arrays, from four that count and a key of two words."""
    a, b, c, d = counter
    keys = key + np.arange(_ROUNDS, dtype=np.uint32)[:, None] * _KEY_STEPS
    for first, second in keys:
        low_a, high_a = halves(a.astype(np.uint64) * _MULTIPLIERS[0])
        low_c, high_c = halves(c.astype(np.uint64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return [a, b, c, d]


def multiply_high(x: Any, y: Any) -> Any:
    """The high 64 bits of the product of two uint64."""
    mask = np.uint64(0xFFFFFFFF)
    x_low, x_high, y_low, y_high = x & mask, x >> _HALF, y & mask, y >> _HALF
    first = x_high * y_low + ((x_low * y_low) >> _HALF)
    second = x_low * y_high + (first & mask)
    return x_high * y_high + (first >> _HALF) + (second >> _HALF)
