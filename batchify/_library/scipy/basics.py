"""``scipy.linalg``: what needs no factorisation of its own."""

from typing import Any

import numpy as np

from batchify._library.numpy.linalg import norms
from batchify._library.numpy.linalg.operands import Matrix, scipy_operands
from batchify._tracing import as_matrix, cast, implements, static_value, wrap


@implements("scipy.linalg.norm")
def norm(
    a: Any,
    ord: Any = None,
    axis: Any = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Matrix:
    a, ord = as_matrix(a), static_value(ord, "the order of the norm")
    scipy_operands(a, check_finite=check_finite)
    by_blas = a.size and a.dtype.kind in "fc" and axis is None and not keepdims
    if not (by_blas and a.ndim == 1 and ord in (None, 2)):
        return norms.norm(a, ord, axis, keepdims)
    # BLAS scales against overflow, and SciPy hands its result on as a Python float.
    largest = np.max(np.abs(a))
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    return cast(scale * norms.norm(a / scale), np.float64).item()


@implements("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Matrix:
    column: Matrix = np.atleast_1d(as_matrix(c))
    row: Matrix = column.conj() if r is None else np.atleast_1d(as_matrix(r))
    stack = np.broadcast_shapes(column.shape[:-1], row.shape[:-1])
    parts = column[..., ::-1], row[..., 1:]
    line = np.concatenate(
        [np.broadcast_to(x, (*stack, x.shape[-1])) for x in parts], -1
    )
    rows, columns = np.indices((column.shape[-1], row.shape[-1]))
    return line[..., column.shape[-1] - 1 - rows + columns]


@implements("scipy.linalg.block_diag")
def block_diag(*arrs: Any) -> Matrix:
    blocks: list[Matrix] = [np.atleast_2d(as_matrix(x)) for x in arrs]
    dtype = np.result_type(*(x.dtype for x in blocks))
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    height, width = (sum(x.shape[axis] for x in blocks) for axis in (-2, -1))
    result = wrap(np.zeros((*stack, height, width), dtype))
    top = left = 0
    for block in blocks:
        bottom, right = top + block.shape[-2], left + block.shape[-1]
        result[..., top:bottom, left:right] = cast(block, dtype)
        top, left = bottom, right
    return result
