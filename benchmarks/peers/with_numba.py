"""Hand-written ``prange`` loops, compiled for one shape, with scratch on the stack."""

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.cell import Entry, leaves
from benchmarks.peers import version_of

# Where each form of a product was the fastest of the three, with AVX2.
_ROW_LOOPS = range(8, 16)
_BLAS_FROM = 24

_inline = numba.njit(fastmath=True, error_model="numpy", forceinline=True)
_parallel = numba.njit(fastmath=True, error_model="numpy", parallel=True)


def _scratch(dtype, *shape):
    scalar = numba.from_dtype(dtype)

    @intrinsic
    def allocate(typing_context):
        def generate(context, builder, signature, arguments):
            element = context.get_data_type(scalar)
            return cgutils.alloca_once(builder, element, size=int(np.prod(shape)))

        return numba.types.CPointer(scalar)(), generate

    return numba.njit(inline="always")(lambda: numba.carray(allocate(), shape))


def _product(dtype, rows, inner, columns):
    """``out = a @ b``, in the form that is fastest at this size."""
    zero = dtype.type(0)

    def by_element(a, b, out):
        for i in range(rows):
            for j in range(columns):
                total = zero
                for k in range(inner):
                    total += a[i, k] * b[k, j]
                out[i, j] = total

    new_row = _scratch(dtype, columns)

    def by_row(a, b, out):
        row = new_row()
        for i in range(rows):
            for j in range(columns):
                row[j] = zero
            for k in range(inner):
                for j in range(columns):
                    row[j] += a[i, k] * b[k, j]
            for j in range(columns):
                out[i, j] = row[j]

    def by_blas(a, b, out):
        np.dot(a, b, out)

    if max(rows, inner, columns) >= _BLAS_FROM:
        return _inline(by_blas)
    return _inline(by_row if columns in _ROW_LOOPS else by_element)


def _update(dtype, n):
    product = _product(dtype, n, n, n)

    @_parallel
    def kernel(C, A, B, new_C, new_B):
        for i in numba.prange(len(C)):
            product(A[i], C[i], new_C[i])
            product(B[i], new_C[i], new_B[i])

    return kernel, (0, 2)


def _kalman(dtype, n):
    m = max(1, n // 2)
    one = dtype.type(1)
    nnn, mnn = _product(dtype, n, n, n), _product(dtype, m, n, n)
    mnm, nmn = _product(dtype, m, n, m), _product(dtype, n, m, n)
    new_nn, new_mn = _scratch(dtype, n, n), _scratch(dtype, m, n)
    new_mm, new_m = _scratch(dtype, m, m), _scratch(dtype, m)

    @_inline
    def step(x, P, F, Q, H, R, z, new_x, new_P):
        FP, predicted, W, L, v = new_nn(), new_nn(), new_mn(), new_mm(), new_m()
        nnn(F, P, FP)
        nnn(FP, F.T, predicted)
        for i in range(n):
            total = F[i, 0] * x[0]
            for k in range(1, n):
                total += F[i, k] * x[k]
            new_x[i] = total
            for j in range(n):
                predicted[i, j] += Q[i, j]
        mnn(H, predicted, W)
        mnm(W, H.T, L)
        for i in range(m):  # One row of the factor, then of both solves.
            for j in range(i + 1):
                total = L[i, j] + R[i, j]
                for k in range(j):
                    total -= L[i, k] * L[j, k]
                L[i, j] = total * L[j, j] if j < i else one / np.sqrt(total)
            residual = z[i]
            for k in range(n):
                residual -= H[i, k] * new_x[k]
            for k in range(i):
                factor = L[i, k]
                residual -= factor * v[k]
                for j in range(n):
                    W[i, j] -= factor * W[k, j]
            v[i] = residual * L[i, i]
            for j in range(n):
                W[i, j] *= L[i, i]
        nmn(W.T, W, FP)
        for i in range(n):
            total = new_x[i]
            for k in range(m):
                total += W[k, i] * v[k]
            new_x[i] = total
            for j in range(n):
                new_P[i, j] = predicted[i, j] - FP[i, j]

    @_parallel
    def kernel(x, P, F, Q, H, R, z, new_x, new_P):
        for i in numba.prange(len(x)):
            step(x[i], P[i], F[i], Q[i], H[i], R[i], z[i], new_x[i], new_P[i])

    return kernel, (0, 1)


def prepare(cell):
    build = version_of(cell, {"update": _update, "kalman": _kalman})
    kernel, shaped_like = build(np.dtype(cell.dtype), cell.n)
    arguments = leaves(cell.batched)

    def call():
        # NumPy asks for huge pages, which Numba's own allocator does not.
        results = [np.empty_like(arguments[i]) for i in shaped_like]
        kernel(*arguments, *results)
        return results

    return Entry(call)
