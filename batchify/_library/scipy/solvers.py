"""``scipy.linalg``: linear systems, and the factorisations that serve them.

The ``overwrite_*`` arguments only permit SciPy to reuse memory, so they are ignored.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._library.numpy.linalg import solvers
from batchify._library.numpy.linalg.factors import (
    LU,
    cholesky_factor,
    cholesky_solve,
    on_columns,
    require_nonsingular,
    take_rows,
    triangular_solve,
)
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    cholesky_triangle,
    diagonal,
    hermitian_from,
    identity_like,
    inexact_operands,
    require_finite,
    require_square,
    scipy_operands,
)
from batchify._tracing import as_matrix, cast, fail_if, implements, refuse, wrap
from batchify._tracing.registry import imported


def _transposition(trans: Any) -> int:
    """0 for none, 1 for the transpose, and 2 for the conjugate transpose."""
    for code, letter in enumerate("NTC"):
        if trans == (letter if isinstance(trans, str) else code):
            return code
    raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Matrix:
    a, b = scipy_operands(a, b, check_finite=check_finite)
    require_square(a, ValueError)
    lower, unit = bool(lower), bool(unit_diagonal)
    if b.size and not unit and not cholesky_triangle(a):
        require_nonsingular(a)
    if code := _transposition(trans):
        a, lower = a.mT if code == 1 else adjoint(a), not lower
    return on_columns(lambda x: triangular_solve(a, x, lower=lower, unit=unit), a, b)


@implements("scipy.linalg.cholesky")
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Matrix:
    (a,) = scipy_operands(a, check_finite=check_finite)
    a = np.atleast_2d(a)
    require_square(a, ValueError)
    return cholesky_factor(a, lower=bool(lower))


@implements("scipy.linalg.cho_factor")
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Matrix, Any]:
    factor = cholesky(a, lower, check_finite=check_finite)
    # Before version 1.18, the other triangle stays as it was, and `lower` is no array.
    model, flag = imported("scipy.linalg.cho_factor")(np.eye(2) + 1)
    if model.all():
        below = np.tri(factor.shape[-1], dtype=bool)
        factor = np.where(below if lower else below.T, factor, cast(a, factor.dtype))
    stack = factor.shape[:-2]
    is_array = stack or isinstance(flag, np.ndarray)
    return factor, wrap(np.full(stack, bool(lower)), "array") if is_array else lower


@implements("scipy.linalg.cho_solve")
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Matrix:
    factor, flags = c_and_lower
    factor, b = scipy_operands(factor, b, check_finite=check_finite)
    require_square(factor, ValueError)
    lower = bool(np.all(flags))
    return on_columns(lambda x: cholesky_solve(factor, x, lower=lower), factor, b)


@implements("scipy.linalg.lu_factor")
def lu_factor(
    a: Any, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Matrix, Matrix]:
    (a,) = scipy_operands(a, check_finite=check_finite)
    if a.ndim >= 2 and a.shape[-2] != a.shape[-1]:
        refuse(
            "scipy.linalg.lu_factor can be batched for square matrices only",
            "For a rectangular system use qr or lstsq.",
        )
    require_square(a, ValueError)
    if not a.size:
        return a, wrap(np.empty(a.shape[:-1], np.int32))
    factors, _, swaps = LU.of(a)
    return factors, cast(swaps, np.int32)


def _row_order(swaps: Matrix) -> Matrix:
    """The permutation that LAPACK's successive swaps amount to."""
    n = swaps.shape[-1]
    fail_if((swaps < 0) | (swaps >= n), ValueError, "a pivot index is out of range")
    # Follow each row of the result back through the swaps, to where it began.
    order: Matrix = wrap(np.arange(n))
    for k in reversed(range(n)):
        other = swaps[..., k : k + 1]
        order = np.where(order == k, other, np.where(order == other, k, order))
    return order


@implements("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any,
    b: Any,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Matrix:
    factors, swaps = lu_and_piv
    if check_finite:
        require_finite(as_matrix(b))
    factors, b = scipy_operands(factors, b, check_finite=False)
    require_square(factors, ValueError)
    swaps = cast(swaps, np.int64)
    order, code = _row_order(swaps), _transposition(trans)

    def solve_transposed(columns: Matrix) -> Matrix:
        flipped = factors.mT if code == 1 else adjoint(factors)
        y = triangular_solve(flipped, columns, lower=True)
        x = triangular_solve(flipped, y, lower=False, unit=True)
        return take_rows(x, np.argsort(order, axis=-1))

    solver = solve_transposed if code else LU(factors, order, swaps).solve
    return on_columns(solver, factors, b)


def _structured_solve(
    a: Matrix, b: Matrix, assume_a: str | None, lower: bool
) -> Matrix:
    """Reads only the part of `a` that `assume_a` names."""
    if assume_a in ("pos", "positive definite"):
        return cholesky_solve(cholesky_factor(a, lower=lower), b, lower=lower)
    if assume_a in ("upper triangular", "lower triangular"):
        require_nonsingular(a)
        return triangular_solve(a, b, lower=assume_a == "lower triangular")
    if assume_a == "diagonal":
        require_nonsingular(a)
        return b / diagonal(a)[..., None]
    if assume_a in ("sym", "symmetric"):
        a = np.where(np.tri(a.shape[-1], dtype=bool) == lower, a, a.mT)
    elif assume_a in ("her", "hermitian"):
        a = hermitian_from(a, lower)
    elif assume_a == "tridiagonal":
        a = np.tril(np.triu(a, -1), 1)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return solvers.general_solve(a, b)


_TRANSPOSED = {
    "upper triangular": "lower triangular",
    "lower triangular": "upper triangular",
}


@implements("scipy.linalg.solve")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Matrix:
    a, b = np.atleast_2d(as_matrix(a)), np.atleast_1d(as_matrix(b))
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = inexact_operands(cast(a, dtype), cast(b, dtype))
    a, b = scipy_operands(a, b, check_finite=check_finite)
    require_square(a, ValueError)
    if transposed:
        if a.dtype.kind == "c":
            raise NotImplementedError("transposed=True needs a real matrix")
        a, lower, assume_a = a.mT, not lower, _TRANSPOSED.get(assume_a or "", assume_a)
    if a.size == 1:
        fail_if(a == 0, LinAlgError, "Singular matrix")
        return b / (a[..., 0] if b.ndim == 1 else a)
    return on_columns(lambda x: _structured_solve(a, x, assume_a, bool(lower)), a, b)


@implements("scipy.linalg.inv")
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Matrix:
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_square(a, ValueError)
    if assume_a in (None, "gen", "general"):
        return solvers.inv(a)
    return _structured_solve(a, identity_like(a), assume_a, bool(lower))


@implements("scipy.linalg.det")
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Matrix:
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_square(a, ValueError)
    return solvers.determinant_in_double(a)
