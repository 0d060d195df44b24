"""Solves and factorisations.

A square matrix gets the identity's rows and columns in the place of those left out, so
that it is block diagonal. In a fit, rows of zeros take their place.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._ir import Value, attainable, real_dtype
from batchify._library.masks.aligning import align, operand
from batchify._library.masks.rules import rule
from batchify._library.masks.series import packed
from batchify._library.numpy.define import Array, astype
from batchify._library.numpy.linalg.least_squares import (
    lapack_cutoff,
    minimum_norm_solution,
    residuals_unless,
    truncated_inverse,
)
from batchify._library.numpy.linalg.operands import (
    in_double,
    numpy_operands,
    require_finite,
)
from batchify._library.numpy.selection import (
    Selection,
    all_of,
    filled,
    masks_of,
    prefix,
    selected,
    whole_of,
)
from batchify._tracing import Function, call_numpy, fail_if, name_of, wrap


def _error_of(function: Function) -> type[Exception]:
    """What it raises for a matrix that is not square."""
    return LinAlgError if name_of(function).startswith("numpy") else ValueError


def _square(a: Array, error: type[Exception]) -> Array:
    labels = [*range(a.ndim - 2), "side", "side"]
    return align([a], [labels], error=error)[0][0]


def _block_diagonal(a: Array) -> Array:
    whole = whole_of(a)
    identity = np.eye(whole.shape[-1], dtype=whole.dtype)
    return call_numpy(np.where, all_of(masks_of(a)), whole, identity)


@rule("numpy.linalg", "inv cholesky matrix_power det slogdet")
@rule("scipy.linalg", "inv cholesky cho_factor det expm")
def of_a_square(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (a := operand(a)).ndim < 2:
        return NotImplemented
    a, name = _square(a, _error_of(function)), function.__name__
    masks = masks_of(a)
    if name == "cho_factor" and a.ndim > 2:
        return NotImplemented
    result = call_numpy(function, _block_diagonal(a), *args, **kwargs)
    if name == "slogdet":
        return result._make(selected(part, masks[:-2]) for part in result)
    if name == "cho_factor":
        return selected(result[0], masks), result[1]
    return selected(result, masks[:-2] if name == "det" else masks)


@rule("numpy.linalg", "solve")
@rule("scipy.linalg", "solve solve_triangular cho_solve")
def solve(function: Function, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    is_factor = function.__name__ == "cho_solve"
    a, *lower = a if is_factor else [a]
    a, b = operand(a), operand(b)
    if a.ndim < 2 or not b.ndim or kwargs.get("assume_a") in ("tridiagonal", "banded"):
        return NotImplemented
    stack = range(-max(a.ndim, b.ndim), -2)
    of_b = ["side"] if b.ndim == 1 else [*range(-b.ndim, -2), "side", "column"]
    labels = [[*range(-a.ndim, -2), "side", "side"], of_b]
    a = _square(a, _error_of(function))
    (a, b), masks = align([a, b], labels, broadcasting=stack)
    left = (_block_diagonal(a), *lower) if is_factor else _block_diagonal(a)
    x = call_numpy(function, left, filled(b, 0), *args, **kwargs)
    return selected(x, [masks[k] for k in (*stack, *of_b[-min(b.ndim, 2) :])])


def _own_values(a: Array) -> Value:
    """The mask of those singular values of the whole that are the selection's.

    The others are rounding errors, which may exceed a small cutoff.
    """
    return prefix(np.minimum(*a.shape), min(whole_of(a).shape))


def _is_matrix(a: Array) -> bool:
    return a.ndim == 2 and bool(whole_of(a).size)


@rule("numpy.linalg", "svdvals")
@rule("scipy.linalg", "svdvals")
def svdvals(function: Function, a: Any, /) -> Any:
    if not _is_matrix(a := operand(a)):
        return NotImplemented
    return selected(call_numpy(function, filled(a, 0)), [_own_values(a)])


@rule("numpy.linalg", "pinv")
def pinv(_: Function, a: Any, rcond: Any = 1e-15) -> Any:
    if not _is_matrix(a := operand(a)) or rcond is None:
        return NotImplemented
    (whole,) = numpy_operands(filled(a, 0))
    u, s, vh = np.linalg.svd(in_double(whole), full_matrices=False)
    kept = (s > attainable(rcond, np.maximum(*a.shape)) * s[0]) & wrap(_own_values(a))
    inverse = truncated_inverse(in_double(whole), u, s, vh, kept)
    return selected(astype(inverse, whole.dtype), masks_of(a)[::-1])


@rule("numpy.linalg", "matrix_rank")
def matrix_rank(_: Function, A: Any, tol: Any = None) -> Any:
    if not _is_matrix(a := operand(A)):
        return NotImplemented
    try:
        np.linalg.matrix_rank(np.zeros((0, 1)))
    except ValueError as error:  # In older versions of NumPy.
        fail_if(a.size == 0, ValueError, str(error))
    (whole,) = numpy_operands(filled(a, 0))
    s = np.linalg.svdvals(in_double(whole))
    if tol is None:
        tol = s[0] * np.maximum(*a.shape) * np.finfo(whole.dtype).eps
    return np.sum((s > tol) & wrap(_own_values(a)))


def _fit(a: Array, b: Array, rcond: Any, error: type[Exception]) -> tuple[Array, ...]:
    """The solution, each column's squared misfit, the rank, and the singular values."""
    of_b = ["row", "side"][: b.ndim]
    (a, b), masks = align([a, b], [["row", "column"], of_b], error=error)
    left, right = numpy_operands(filled(a, 0), filled(b, 0))
    own_values, dtype = _own_values(a), left.dtype
    x, misfit, rank, s = minimum_norm_solution(
        in_double(left), in_double(right), rcond, wrap(own_values)
    )
    columns = [masks[k] for k in of_b[1:]]
    return (
        selected(astype(x, dtype), [masks["column"], *columns]),
        selected(astype(misfit, real_dtype(dtype)), columns),
        rank,
        selected(astype(s, real_dtype(dtype)), [own_values]),
    )


@rule("numpy.linalg", "lstsq")
def lstsq(_: Function, a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = operand(a), operand(b)
    if not _is_matrix(a) or b.ndim not in (1, 2):
        return NotImplemented
    cutoff = lapack_cutoff(rcond, np.maximum(*a.shape))
    x, misfit, rank, s = _fit(a, b, cutoff, LinAlgError)
    rows, columns = a.shape
    misfit = misfit.flatten()
    is_given = np.full_like(misfit, (rank == columns) & (rows > columns), bool)
    return x, misfit[is_given], rank.astype(np.int32), s


@rule("numpy", "polyfit")
def polyfit(_: Function, x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    arrays = [operand(v) + 0.0 for v in (x, y, w) if v is not None]
    x, y, *weights = arrays
    if y.ndim not in (1, 2) or any(each.ndim != 1 for each in (x, *weights)):
        return NotImplemented
    labels = [range(v.ndim) for v in arrays]
    (x, y, *weights), _masks = align(arrays, labels, error=TypeError)
    fail_if(x.size == 0, TypeError, "expected non-empty vector for x")
    columns, y = np.vander(x, deg + 1).T, y.T
    if weights:
        columns, y = columns * weights[0], y * weights[0]
    scale = np.sqrt(np.sum(columns * columns, axis=1))
    cutoff = x.shape[0] * float(np.finfo(x.dtype).eps)
    return (np.linalg.lstsq(columns.T / scale, y.T, cutoff)[0].T / scale).T


@rule("scipy.linalg", "lstsq")
def scipy_lstsq(_: Function, a: Any, b: Any, cond: Any = None) -> Any:
    a, b = operand(a), operand(b)
    if not _is_matrix(a) or b.ndim not in (1, 2):
        return NotImplemented
    for each in (a, b):
        require_finite(filled(each, 0))
    eps = np.finfo(numpy_operands(whole_of(a), whole_of(b))[0].dtype).eps
    x, misfit, rank, s = _fit(a, b, eps if cond is None else cond, ValueError)
    if isinstance(misfit, Selection):
        return NotImplemented
    rows, columns = a.shape
    are_empty = (rank != columns) | (rows <= columns)
    return x, residuals_unless(are_empty, misfit[()]), rank.item(), s


def _is_tall(a: Array) -> bool:
    """Whether only its rows are selected, from more than it has columns."""
    if not _is_matrix(a) or not masks_of(a)[0] or masks_of(a)[1]:
        return False
    return bool(len(whole_of(a)) > a.shape[1])


@rule("numpy.linalg", "qr")
def qr(function: Function, a: Any, mode: str = "reduced") -> Any:
    """Reflections leave the rows of zeros alone, if those come last."""
    if not _is_tall(a := operand(a)) or mode not in ("reduced", "complete", "r"):
        return NotImplemented
    a = packed(a)
    rows = masks_of(a)[0]
    inner = rows if mode == "complete" else prefix(*a.shape)
    found = function(filled(a, 0), mode)
    if mode == "r":
        return selected(found, [inner, None])
    q, r = found
    return found._make([selected(q, [rows, inner]), selected(r, [inner, None])])


@rule("numpy.linalg", "svd")
def svd(
    function: Function, a: Any, full_matrices: Any = True, compute_uv: Any = True
) -> Any:
    """That of a tall matrix is that of its R, which has few rows to branch on."""
    if not compute_uv:
        return svdvals(np.linalg.svdvals, a)
    if not _is_tall(a := operand(a)):
        return NotImplemented
    q, r = np.linalg.qr(a)
    found = function(r, full_matrices)
    u = q @ found.U
    if full_matrices:
        complete = np.linalg.qr(a, "complete").Q
        whole, (rows, _) = whole_of(complete)[:, a.shape[1] :], masks_of(complete)
        rest = selected(whole, [rows, prefix(a.shape[0] - a.shape[1], whole.shape[1])])
        u = np.concatenate([u, rest], 1)
    return found._replace(U=u)


@rule("numpy.linalg", "cond")
def cond(_: Function, x: Any) -> Any:
    if not _is_matrix(x := operand(x)):
        return NotImplemented
    fail_if(x.size == 0, LinAlgError, "cond is not defined on empty arrays")
    s = np.linalg.svdvals(x)
    return np.where(s[0] == 0, np.inf, s[0] / s[-1])[()]
