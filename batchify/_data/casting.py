"""Changes the dtype of arrays on any device, and keeps their subnormal numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._backends.replay.device import elementwise, is_flushed
from batchify._devices import (
    CPU,
    Array,
    array_module,
    device_of,
    fresh_copy,
    is_cupy,
    on_device,
)
from batchify._ir import is_supported, number_kind


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """A C-contiguous copy in `dtype`, on the same device."""
    if not _cupy_would_flush(array, dtype):
        return fresh_copy(array, dtype)
    with on_device(device_of(array)):
        return elementwise("cast", [array], dtype=dtype)


def as_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    """Like `cast`, but an array that has the dtype is not copied."""
    return array if array.dtype == dtype else cast(array, dtype)


def concatenate(arrays: Sequence[Array], dtype: np.dtype[Any], device: str) -> Array:
    if device != CPU:
        arrays = [cast(x, dtype) if _cupy_would_flush(x, dtype) else x for x in arrays]
    with on_device(device):
        return array_module(device).concatenate(arrays, dtype=dtype)


def _cupy_would_flush(array: Array, dtype: np.dtype[Any]) -> bool:
    """No integer or float16 is subnormal in single precision."""
    if not is_cupy(array) or array.dtype == dtype:
        return False
    is_float = number_kind(array.dtype) in "fc" and is_supported(array.dtype)
    return is_float and (is_flushed(array.dtype) or is_flushed(dtype))
