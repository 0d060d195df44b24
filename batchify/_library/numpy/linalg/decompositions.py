"""``np.linalg``: QR, eigenvalues of Hermitian matrices, and singular values."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, QRResult, SVDResult

from batchify._library.derivatives import differentiate_as
from batchify._library.numpy.linalg.factors import LU
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    numpy_operands,
    require_matrices,
    require_square,
)
from batchify._tracing import bind_all, fail_if, implements, refuse, wrap


def _empty_results(function: Any, a: Matrix, *args: Any) -> list[Matrix]:
    """For an array without elements the real function can answer."""
    return [wrap(x, "array") for x in function(np.zeros(a.shape, a.dtype), *args)]


def householder_qr(a: Matrix, *, complete: bool) -> list[Matrix]:
    if not a.size:
        return _empty_results(np.linalg.qr, a, "complete" if complete else "reduced")
    complete = complete and a.shape[-2] > a.shape[-1]
    q, r = bind_all("qr", a, complete=complete)
    # One real column that completes a basis is fixed by it. More could turn freely.
    extra_columns = a.shape[-2] - a.shape[-1] if complete else 0
    if extra_columns > (0 if a.dtype.kind == "c" else 1):
        q = differentiate_as(q, lambda: _completed(q[..., : a.shape[-1]]))
    return [q, r]


def _completed(thin: Matrix) -> Matrix:
    """The square Q of the reflectors, which fix how its last columns turn together.

    ``I - Q`` has the rank of `thin`, so its first columns W give all of it:
    ``I - Q = W inv(W[:n]') W'``.
    """
    m, n = thin.shape[-2:]
    w = np.eye(m, n, dtype=thin.dtype) - thin
    top, bottom = adjoint(w[..., :n, :]), adjoint(w[..., n:, :])
    rest = np.eye(m, dtype=thin.dtype)[:, n:] - w @ LU.of(top).solve(bottom)
    return np.concatenate([thin, rest], axis=-1)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "economic", "e", "full", "f"):
        refuse(
            f"np.linalg.qr cannot be batched with mode={mode!r}",
            "Use the mode 'reduced', 'complete' or 'r'.",
        )
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    (a,) = numpy_operands(a)
    require_matrices(a)
    q, r = householder_qr(a, complete=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def hermitian_eigen(a: Matrix) -> list[Matrix]:
    """Values and vectors, from the lower triangle. Unused vectors cost nothing."""
    if not a.size:
        return _empty_results(np.linalg.eigh, a)
    return list(bind_all("eigh", a, vectors=True))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    (a,) = numpy_operands(a)
    require_square(a)
    a = a if UPLO.upper() == "L" else adjoint(a)
    n = a.shape[-1]
    if n > 2:  # LAPACK solves smaller ones by formula, and returns NaN.
        unknown = np.isnan(a) & np.tri(n, dtype=bool)
        fail_if(unknown, LinAlgError, "Eigenvalues did not converge")
    return EighResult(*hermitian_eigen(a))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Matrix:
    return eigh(a, UPLO).eigenvalues


def singular_triplets(
    a: Matrix, *, complete: bool, on_nan: type[Exception] | None = LinAlgError
) -> list[Matrix]:
    """``U``, the singular values and ``Vh``. Unused vectors cost nothing."""
    if not a.size:
        return _empty_results(np.linalg.svd, a, complete)
    if on_nan:
        fail_if(np.isnan(a), on_nan, "SVD did not converge")
    complete = complete and a.shape[-2] != a.shape[-1]
    s, u, vh = bind_all("svd", a, vectors=True, complete=complete)
    return [u, s, vh]


def _hermitian_triplets(a: Matrix) -> list[Matrix]:
    values, vectors = eigh(a)
    order = np.argsort(np.abs(values), axis=-1)[..., ::-1]
    values = np.take_along_axis(values, order, axis=-1)
    u = np.take_along_axis(vectors, order[..., None, :], axis=-1)
    return [u, np.abs(values), adjoint(u * np.copysign(1, values)[..., None, :])]


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    (a,) = numpy_operands(a)
    require_matrices(a)
    if hermitian:
        u, s, vh = _hermitian_triplets(a)
    else:
        u, s, vh = singular_triplets(a, complete=bool(full_matrices and compute_uv))
    return SVDResult(u, s, vh) if compute_uv else s


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Matrix:
    return svd(x, compute_uv=False)
