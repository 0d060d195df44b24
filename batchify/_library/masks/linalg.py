"""Solves and factorisations.

A square matrix gets the identity's rows and columns in the place of those left out, so
that it is block diagonal. In a fit, rows of zeros take their place.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._ir import real_dtype
from batchify._library.derivatives import differentiate_as
from batchify._library.masks.aligning import align, operand
from batchify._library.masks.rules import rule
from batchify._library.masks.series import packed
from batchify._library.numpy.define import Array, astype
from batchify._library.numpy.linalg.least_squares import (
    residual_sums,
    truncated_inverse,
)
from batchify._library.numpy.linalg.operands import (
    adjoint,
    in_double,
    numpy_operands,
    require_finite,
    squared_magnitude,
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
from batchify._tracing import Function, call_numpy, fail_if, name_of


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
    (a, b), masks = align(
        [_square(a, _error_of(function)), b], labels, broadcasting=stack
    )
    whole = _block_diagonal(a)
    x = call_numpy(
        function, (whole, *lower) if is_factor else whole, filled(b, 0), *args, **kwargs
    )
    return selected(x, [masks[k] for k in (*stack, *of_b[-min(b.ndim, 2) :])])


class _Svd:
    """That of the whole of a matrix, in double precision.

    Attributes:
        real: Which singular values are the selection's. The others are rounding errors.
    """

    def __init__(self, a: Array) -> None:
        (whole,) = numpy_operands(filled(a, 0))
        self.dtype, self.whole = whole.dtype, in_double(whole)
        self.u, self.s, self.vh = np.linalg.svd(self.whole, full_matrices=False)
        self.longest = np.maximum(*a.shape)
        self.real = prefix(np.minimum(*a.shape), len(self.s))

    def above(self, cutoff: Any) -> Array:
        return (self.s > cutoff) & all_of([self.real])

    def values(self) -> Array:
        return selected(astype(self.s, real_dtype(self.dtype)), [self.real])

    def inverse(self, kept: Array) -> Array:
        return truncated_inverse(self.whole, self.u, self.s, self.vh, kept)

    def solve(self, b: Array, kept: Array) -> Array:
        parts = (adjoint(self.u) @ b).T / self.s
        x = adjoint(self.vh) @ np.where(kept, parts, 0).T
        return differentiate_as(x, lambda: self.inverse(kept) @ b)


def _is_matrix(a: Array) -> bool:
    return a.ndim == 2 and bool(whole_of(a).size)


@rule("numpy.linalg", "svdvals")
@rule("scipy.linalg", "svdvals")
def svdvals(function: Function, a: Any, /) -> Any:
    if not _is_matrix(a := operand(a)):
        return NotImplemented
    values = call_numpy(function, filled(a, 0))
    return selected(values, [prefix(np.minimum(*a.shape), len(values))])


@rule("numpy.linalg", "pinv")
def pinv(_: Function, a: Any, rcond: Any = 1e-15) -> Any:
    if not _is_matrix(a := operand(a)) or rcond is None:
        return NotImplemented
    svd = _Svd(a)
    whole = astype(svd.inverse(svd.above(rcond * svd.s[0])), svd.dtype)
    return selected(whole, masks_of(a)[::-1])


@rule("numpy.linalg", "matrix_rank")
def matrix_rank(_: Function, A: Any, tol: Any = None) -> Any:
    if not _is_matrix(a := operand(A)):
        return NotImplemented
    try:
        np.linalg.matrix_rank(np.zeros((0, 1)))
    except ValueError as error:  # In older versions of NumPy.
        fail_if(a.size == 0, ValueError, str(error))
    svd = _Svd(a)
    default = svd.s[0] * svd.longest * np.finfo(svd.dtype).eps
    return np.sum(svd.above(default if tol is None else tol))


def _fit(a: Array, b: Array, rcond: Any, error: type[Exception]) -> tuple[Array, ...]:
    """The solution, each column's squared misfit, the rank, and the singular values."""
    of_b = ["row", "side"][: b.ndim]
    (a, b), masks = align([a, b], [["row", "column"], of_b], error=error)
    dtype = numpy_operands(whole_of(a), whole_of(b))[0].dtype
    svd, right = _Svd(a.astype(dtype)), in_double(astype(filled(b, 0), dtype))
    kept = svd.above(rcond * svd.s[0])
    x = svd.solve(right, kept)
    misfit = np.sum(squared_magnitude(right - svd.whole @ x), axis=0)
    columns = [masks[k] for k in of_b[1:]]
    return (
        selected(astype(x, dtype), [masks["column"], *columns]),
        selected(astype(misfit, real_dtype(dtype)), columns),
        np.sum(kept),
        svd.values(),
    )


@rule("numpy.linalg", "lstsq")
def lstsq(_: Function, a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = operand(a), operand(b)
    if not _is_matrix(a) or b.ndim not in (1, 2):
        return NotImplemented
    eps = np.finfo(np.float64).eps
    rcond = eps * np.maximum(*a.shape) if rcond is None else rcond
    # LAPACK takes any other cutoff to mean the unit roundoff.
    rcond = call_numpy(np.where, (rcond > 0) & (rcond < 1), rcond, eps / 2)
    x, misfit, rank, s = _fit(a, b, rcond, LinAlgError)
    rows, columns = a.shape
    misfit = misfit.flatten()
    is_given = np.full_like(misfit, (rank == columns) & (rows > columns), bool)
    return x, misfit[is_given], rank.astype(np.int32), s


@rule("numpy", "polyfit")
def polyfit(_: Function, x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    arrays = [operand(v) + 0.0 for v in (x, y, w) if v is not None]
    if (
        arrays[0].ndim != 1
        or arrays[1].ndim not in (1, 2)
        or (arrays[2:] and arrays[2].ndim != 1)
    ):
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
    # To use the residues fails an item without any, as if for one column of rank 0.
    has_residues = (rank == columns) & (rows > columns)
    return x, residual_sums(misfit[()], np.empty((2, 1)), has_residues), rank.item(), s


def _is_tall(a: Array) -> bool:
    """Whether it is a matrix of some rows, from more than it has columns."""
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
