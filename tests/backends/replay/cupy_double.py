"""What replay uses of CuPy, on host memory, with cuBLAS as its manual defines it."""

import ctypes
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

OP_N, OP_T = 0, 1
POINTER_MODE_HOST, POINTER_MODE_DEVICE = 0, 1


class DeviceArray(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


class Matrices(NamedTuple):
    address: int
    leading_dimension: int
    stride: int


class Gemm(NamedTuple):
    flags: tuple[int, int]
    a: Matrices
    b: Matrices
    c: Matrices
    count: int


def element(address, dtype):
    return np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)


def column_major(matrices, rows, columns, count, dtype):
    assert matrices.leading_dimension >= max(1, rows), "CUBLAS_STATUS_INVALID_VALUE"
    steps = np.array([matrices.stride, 1, matrices.leading_dimension]) * dtype.itemsize
    first = element(matrices.address, dtype)
    return np.lib.stride_tricks.as_strided(first, (count, rows, columns), steps)


class Cublas:
    CUBLAS_OP_N, CUBLAS_OP_T = OP_N, OP_T
    CUBLAS_POINTER_MODE_HOST = POINTER_MODE_HOST

    def __init__(self):
        self.calls = []
        self.pointer_mode = POINTER_MODE_DEVICE
        for prefix, dtype in zip("sdcz", "fdFD", strict=True):
            setattr(self, f"{prefix}gemmStridedBatched", self._gemm(np.dtype(dtype)))

    def getPointerMode(self, handle):
        return self.pointer_mode

    def setPointerMode(self, handle, mode):
        self.pointer_mode = mode

    def _gemm(self, dtype):
        def gemm(handle, transa, transb, m, n, k, alpha, *rest):
            """C[i] = alpha op(A[i]) op(B[i]) + beta C[i]. C is unread if beta is 0."""
            assert all(type(x) is int for x in (transa, transb, m, n, k, alpha, *rest))
            assert self.pointer_mode == POINTER_MODE_HOST
            a, b, c = (Matrices(*rest[start : start + 3]) for start in (0, 3, 7))
            beta, (count,) = element(rest[6], dtype)[0], rest[10:]
            self.calls.append(Gemm((transa, transb), a, b, c, count))

            def op(flag, matrices, rows, columns):
                if flag == OP_N:
                    return column_major(matrices, rows, columns, count, dtype)
                return column_major(matrices, columns, rows, count, dtype).mT

            product = op(transa, a, m, k) @ op(transb, b, k, n)
            result = op(OP_N, c, m, n)
            result[...] = element(alpha, dtype) * product + (
                beta * result if beta else 0
            )

        return gemm


class CuPy:
    ndarray = DeviceArray

    def __init__(self):
        self.allocations = 0
        self.cuda = SimpleNamespace(
            cublas=Cublas(),
            get_cublas_handle=lambda: 1,
            get_device_id=lambda: 0,
            get_current_stream=lambda: SimpleNamespace(ptr=0),
        )

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype):
        self.allocations += 1
        return np.full(shape, 77, dtype).view(DeviceArray)

    def asarray(self, array):
        return np.asarray(array).view(DeviceArray)

    def broadcast_to(self, array, shape):
        return np.broadcast_to(array, shape, subok=True)
