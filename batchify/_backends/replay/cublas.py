"""Stacks of matrix products as strided-batched cuBLAS GEMMs.

``cupy.matmul`` copies every transposed or shared operand. CuPy's own binding of cuBLAS
needs no copy but is undocumented, so only this module touches it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from batchify._devices import Array

_LARGEST_COUNT = 2**31 - 1  # The count is a C int.
_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


class _Operand(NamedTuple):
    """A stack of matrices as cuBLAS sees it. Distances are in elements."""

    array: Array
    transposed: bool
    leading_dimension: int
    stride: int


def matmul(cupy: Any, a: Array, b: Array, out: Array) -> None:
    """``out[...] = a @ b``, on the current stream. `out` is C-contiguous."""
    *stack, rows, columns = out.shape
    inner = a.shape[-1]
    if not inner or not out.size:
        out[...] = 0
        return
    count, itemsize = math.prod(stack), out.dtype.itemsize
    left, right = (_operand(cupy, x, stack) for x in (a, b))
    api = cupy.cuda.cublas
    gemm = getattr(api, f"{_PREFIXES[out.dtype.name]}gemmStridedBatched")
    one, zero = np.ones((), out.dtype), np.zeros((), out.dtype)

    def flag(x: _Operand) -> int:
        return int(api.CUBLAS_OP_T if x.transposed else api.CUBLAS_OP_N)

    def matrices(x: _Operand, first: int) -> tuple[int, int, int]:
        address = x.array.data.ptr + first * x.stride * itemsize
        return address, x.leading_dimension, x.stride

    result = _Operand(out, False, columns, rows * columns)
    handle = cupy.cuda.get_cublas_handle()
    pointer_mode = api.getPointerMode(handle)
    api.setPointerMode(handle, api.CUBLAS_POINTER_MODE_HOST)
    try:
        for first in range(0, count, _LARGEST_COUNT):
            # cuBLAS is column-major, so it is asked for out.T = b.T @ a.T.
            gemm(
                *(handle, flag(right), flag(left), columns, rows, inner),
                *(one.ctypes.data, *matrices(right, first), *matrices(left, first)),
                *(zero.ctypes.data, *matrices(result, first)),
                min(count - first, _LARGEST_COUNT),
            )
    finally:
        api.setPointerMode(handle, pointer_mode)


def _operand(cupy: Any, x: Array, stack: list[int]) -> _Operand:
    """Describe `x` where it lies if cuBLAS can read it there, and else copy it."""
    shape = (*stack, *x.shape[-2:])
    described = _describe(cupy.broadcast_to(x, shape))
    described = described or _describe(cupy.broadcast_to(x.copy(order="C"), shape))
    described = described or _describe(cupy.broadcast_to(x, shape).copy(order="C"))
    assert described is not None
    return described


def _describe(x: Array) -> _Operand | None:
    itemsize = x.dtype.itemsize
    steps = []
    for length, stride in zip(x.shape, x.strides, strict=True):
        if length > 1 and (stride < 0 or stride % itemsize):
            return None
        steps.append(stride // itemsize)
    stride = _stack_stride(x.shape[:-2], steps[:-2])
    if stride is None or x.data.ptr % itemsize:
        return None
    for transposed, (outer, inner) in ((False, (-2, -1)), (True, (-1, -2))):
        width = x.shape[inner]
        leading_dimension = steps[outer] if x.shape[outer] > 1 else width
        adjacent = width == 1 or steps[inner] == 1
        if adjacent and width <= leading_dimension <= _LARGEST_COUNT:
            return _Operand(x, transposed, leading_dimension, stride)
    return None


def _stack_stride(shape: tuple[int, ...], steps: list[int]) -> int | None:
    """The one distance between successive matrices, if there is one."""
    axes = [(n, step) for n, step in zip(shape, steps, strict=True) if n > 1]
    stride = expected = axes[-1][1] if axes else 0
    for length, step in reversed(axes):
        if step != expected:
            return None
        expected *= length
    return stride
