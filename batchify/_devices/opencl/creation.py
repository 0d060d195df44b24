"""NumPy's functions of the same names, for arrays on the current OpenCL device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchify._devices.opencl.arrays import Array, empty, upload
from batchify._ir import Shape

broadcast_to = Array.broadcast_to


def asarray(values: Any, dtype: DTypeLike) -> Array:
    return upload(np.asarray(values, dtype))


def arange(start: int, stop: int, dtype: DTypeLike) -> Array:
    return upload(np.arange(start, stop, dtype=dtype))


def full(shape: Shape, value: Any, dtype: DTypeLike) -> Array:
    return upload(np.full(shape, value, dtype))


def zeros(shape: Shape, dtype: DTypeLike) -> Array:
    return full(shape, 0, dtype)


def concatenate(arrays: Sequence[Array], dtype: DTypeLike) -> Array:
    result, start = empty((sum(map(len, arrays)), *arrays[0].shape[1:]), dtype), 0
    for array in arrays:
        result[start : start + len(array)] = array
        start += len(array)
    return result


def stack(arrays: Sequence[Array]) -> Array:
    return concatenate([array[None] for array in arrays], arrays[0].dtype)
