"""``scipy.linalg``: orthogonal decompositions, and what is built on them.

``overwrite_*``, ``lwork`` and the choice of a driver change no result, and are ignored.
"""

from typing import Any

import numpy as np

from batchify._ir import real_dtype
from batchify._library.derivatives import derivative_order, differentiate_as, stopped
from batchify._library.numpy.linalg.decompositions import (
    hermitian_eigen,
    householder_qr,
    singular_triplets,
)
from batchify._library.numpy.linalg.factors import cholesky_factor, triangular_solve
from batchify._library.numpy.linalg.least_squares import (
    minimum_norm_solution,
    residual_sums,
    truncated_inverse,
)
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    hermitian_from,
    require_matrices,
    require_square,
    scipy_operands,
)
from batchify._tracing import cast, fail_if, implements, refuse, static_value
from batchify._tracing.registry import imported


@implements("scipy.linalg.qr")
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Matrix, ...]:
    if pivoting or mode == "raw":
        refuse(
            "scipy.linalg.qr cannot be batched with pivoting=True or mode='raw'",
            "Use the mode 'full', 'economic' or 'r'. To reveal the rank, use svd.",
        )
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError(
            "Mode argument should be one of ['full', 'r', 'economic', 'raw']"
        )
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_matrices(a, ValueError)
    q, r = householder_qr(a, complete=mode != "economic")
    return (r,) if mode == "r" else (q, r)


@implements("scipy.linalg.rq")
def rq(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    check_finite: bool = True,
) -> Any:
    """QR, from the last row and column to the first."""
    if mode not in ("full", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic']")
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_matrices(a, ValueError)
    factors = householder_qr(adjoint(a[..., ::-1, ::-1]), complete=mode != "economic")
    q, r = (adjoint(x[..., ::-1, ::-1]).copy() for x in factors)
    return r if mode == "r" else (r, q)


def _generalised_eigen(a: Matrix, b: Matrix, kind: int, lower: bool) -> list[Matrix]:
    """Solve ``a x = w b x`` (kind 1), ``a b x = w x`` (2) or ``b a x = w x`` (3)."""
    require_square(b, ValueError)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"wrong b dimensions {b.shape}, should be {a.shape}")
    a = hermitian_from(a, lower)
    root = cholesky_factor(b if lower else adjoint(b), lower=True)
    if kind == 1:
        half = triangular_solve(root, a, lower=True)
        reduced = triangular_solve(root, adjoint(half), lower=True)
    else:
        reduced = adjoint(root) @ a @ root
    values, vectors = hermitian_eigen(reduced)
    if kind == 3:
        return [values, root @ vectors]
    return [values, triangular_solve(adjoint(root), vectors, lower=False)]


@implements("scipy.linalg.eigh")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    if subset_by_value is not None:
        refuse(
            "how many eigenvalues subset_by_value selects differs from item to item",
            "Use subset_by_index, or take them all and select with np.where.",
        )
    if type not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    given = [a] if b is None else [a, b]
    a, *metric = scipy_operands(*given, check_finite=check_finite)
    require_square(a, ValueError)
    if metric:
        values, vectors = _generalised_eigen(a, metric[0], type, bool(lower))
    else:
        values, vectors = hermitian_eigen(a if lower else adjoint(a))
    if subset_by_index is not None:
        first, last = static_value(subset_by_index, "subset_by_index")
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError("Requested eigenvalue indices are not valid.")
        values, vectors = values[..., first : last + 1], vectors[..., first : last + 1]
    return values if eigvals_only else (values, vectors)


@implements("scipy.linalg.eigvalsh")
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Matrix:
    return eigh(a, b, eigvals_only=True, **options)


@implements("scipy.linalg.svd")
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_matrices(a, ValueError)
    u, s, vh = singular_triplets(
        a,
        complete=bool(full_matrices and compute_uv),
        on_nan=None if check_finite else ValueError,
    )
    return (u, s, vh) if compute_uv else s


@implements("scipy.linalg.svdvals")
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Matrix:
    return svd(a, compute_uv=False, check_finite=check_finite)


@implements("scipy.linalg.pinv")
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = scipy_operands(a, check_finite=False)
    u, s, vh = svd(a, full_matrices=False, check_finite=check_finite)
    atol = 0.0 if atol is None else atol
    if rtol is None:
        rtol = max(u.shape[-2], vh.shape[-1]) * np.finfo(s.dtype).eps
    fail_if(
        (atol < 0) | (rtol < 0), ValueError, "atol and rtol values must be positive."
    )
    kept = s > atol + rtol * s[..., :1]
    inverse = truncated_inverse(a, u, s, vh, kept)
    return (inverse, np.sum(kept, axis=-1)) if return_rank else inverse


@implements("scipy.linalg.lstsq")
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Matrix, ...]:
    a, b = scipy_operands(a, b, check_finite=check_finite)
    require_matrices(a, ValueError)
    if a.ndim > 2 or b.ndim > 2 or lapack_driver == "gelsy":
        refuse(
            "scipy.linalg.lstsq cannot be batched on stacks or with the driver 'gelsy'",
            "Call it for each matrix of the stack, with the default driver.",
        )
    cond = np.finfo(a.dtype).eps if cond is None else cond
    x, misfit, rank, s = minimum_norm_solution(a, b, cond)
    misfit, (rows, columns) = cast(misfit, real_dtype(a.dtype)), a.shape
    # From version 1.18, a deficient rank gives NaN residuals, and not an empty array.
    if not imported("scipy.linalg.lstsq")(np.zeros((2, 1)), np.zeros(2))[1].size:
        return x, residual_sums(misfit, a, rank), rank.item(), s
    misfit = np.where(rank < columns, np.nan, misfit)
    sums = misfit if rows > columns else residual_sums(misfit, a, rank)
    return x, sums, cast(rank, np.int64)[()], s


@implements("scipy.linalg.polar")
def polar(a: Any, side: str = "right") -> tuple[Matrix, Matrix]:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    (a,) = scipy_operands(a, check_finite=False)
    u, s, vh = svd(a, full_matrices=False)
    axes = adjoint(vh) if side == "right" else u
    rotation = differentiate_as(u @ vh, lambda: _refined_rotation(a, u, s, vh))
    stretch = differentiate_as(
        (axes * s[..., None, :]) @ adjoint(axes),
        lambda: adjoint(rotation) @ a if side == "right" else a @ adjoint(rotation),
    )
    return rotation, stretch


def _refined_rotation(a: Matrix, u: Matrix, s: Matrix, vh: Matrix) -> Matrix:
    """The polar factor Q, in a form whose derivatives allow equal singular values.

    Q is defined by ``Q' Q = I``, ``Q' a = a' Q`` and ``Q Q' a = a``. Starting from the
    constant solution, each Newton step on these makes one more derivative exact. In the
    basis of singular vectors, a step divides by sums of singular values only.
    """
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_refined_rotation(adjoint(a), adjoint(vh), s, adjoint(u)))
    u, s, vh = map(stopped, (u, s, vh))
    s_i, s_j, eye = s[..., :, None], s[..., None, :], np.eye(s.shape[-1], dtype=bool)
    b, q = a @ adjoint(vh), u  # These are `a` and Q, each times V.
    for _ in range(derivative_order()):
        inner, excess = adjoint(q) @ b, adjoint(q) @ q - eye
        skew = (inner - adjoint(inner) + (s_i - s_j) * excess / 2) / (s_i + s_j)
        skew = skew if a.dtype.kind == "c" else np.where(eye, 0, skew)
        step = u @ (skew - excess / 2)  # It turns, and keeps the columns orthonormal.
        if a.shape[-2] > a.shape[-1]:
            outside = (b - q @ inner) / s_j
            step = step + outside - u @ (adjoint(u) @ outside)
        q = q + step
    return q @ vh
