"""The forward rules of the factorisations. A prime marks the conjugate transpose.

Each differentiates the equation that defines the factors, and solves for their
tangents. The factors themselves are used again, so no rule factorises anything.
"""

import numpy as np

from batchify._ir import Failure
from batchify._transforms.derivatives.expressions import Expr
from batchify._transforms.derivatives.linear import Tangent, concatenate

Tangents = list[Tangent | None]

_REPEATED = (
    "the derivative is NaN, as that of eigenvectors and singular vectors is where two "
    "values are equal. Use scipy.linalg.polar for U @ Vh, or give the whole expression "
    "a rule with batchify.custom_jvp"
)


def _lower(x: Expr | Tangent, k: int = 0) -> Expr:
    """The flags of ``np.tril(x, k)``."""
    return x.g.constant(np.tri(x.shape[-2], x.shape[-1], k, dtype=bool))


def _on_diagonal(x: Expr | Tangent) -> Expr:
    return x.g.constant(np.eye(*x.shape[-2:], dtype=bool))


def _diagonal(dx: Tangent) -> Tangent:
    *stack, n, _ = dx.shape
    return dx.reshape((*stack, n * n)).take(-1, range(0, n * n, n + 1))


def _hermitian(da: Tangent) -> Tangent:
    """The matrix that the lower triangle stands for."""
    mirrored = da.where(_lower(da), da.H)
    return da.real.astype(da.dtype).where(_on_diagonal(da), mirrored)


def _imaginary_diagonal(dx: Tangent) -> Tangent:
    return dx.imag.times_i().where(_on_diagonal(dx))


def _inverse_gaps(values: Expr) -> Expr:
    """``1 / (values[j] - values[i])`` in row i and column j.

    It is NaN where two values are equal, or so close that the terms which cancel in a
    derivative would leave mostly rounding errors. Zero would give a wrong number there.
    """
    eps, sizes = float(np.finfo(values.dtype).eps), abs(values)
    noise = 8 * eps * sizes.reduce("max", (-1,)).expand(-1)
    gaps = values.expand(-2) - values.expand(-1)
    least = eps ** (2 / 3) * (sizes.expand(-2) + sizes.expand(-1)) + noise
    inverses = (1 / gaps).where(abs(gaps) > least, np.nan)
    failure = Failure(np.linalg.LinAlgError, _REPEATED, values.g.source)
    return values.g.emit("may_fail", inverses, failure=failure)


def triangular_solve(
    a: Expr,
    b: Expr,
    x: Expr,
    da: Tangent,
    db: Tangent,
    *,
    lower: bool,
    unit_diagonal: bool,
) -> Tangents:
    """From ``a x = b``: ``a dx = db - da x``."""
    read = _lower(a, -1 if unit_diagonal else 0)
    da = da.where(read if lower else read.mT)
    return [(db - da @ x).solve(a, lower=lower, unit=unit_diagonal)]


def cholesky(a: Expr, factor: Expr, failed: Expr, da: Tangent) -> Tangents:
    """From ``a = L L'``: ``inv(L) da inv(L)' = M + M'``, with ``M = inv(L) dL``.

    M is lower triangular, so it is that triangle of the sum, with half its diagonal.
    """
    both = _hermitian(da).solve(factor, lower=True).over_upper(factor.H)
    m = (both * np.where(np.eye(a.shape[-1]), 0.5, 1)).where(_lower(a))
    return [(factor @ m).where(_lower(a)), None]


def lu(a: Expr, factors: Expr, order: Expr, swaps: Expr, da: Tangent) -> Tangents:
    """From ``P a = L U``: ``inv(L) P da inv(U) = inv(L) dL + dU inv(U)``.

    The first term is strictly lower, and the second upper.
    """
    below = _lower(a, -1)
    lower = factors.where(below, np.eye(a.shape[-1]))
    upper = factors.where(~below)
    permutation = order.expand(-1).equals(a.positions(-1)).astype(a.dtype)
    both = (permutation @ da).solve(factors, lower=True, unit=True).over_upper(upper)
    d_lower, d_upper = lower @ both.where(below), both.where(~below) @ upper
    return [d_lower.where(below, d_upper), None, None]


def qr(a: Expr, q: Expr, r: Expr, da: Tangent, *, complete: bool) -> Tangents:
    """From ``a = Q R``: ``Q' da inv(R) = Q' dQ + dR inv(R)``.

    The first term is skew, and the second upper with a real diagonal. So what lies
    below the diagonal gives the first. In a tall matrix, the part of ``da inv(R)``
    outside the span of Q adds to dQ. A wide matrix gets its Q from its leading square.
    """
    (*stack, m, n), k = a.shape, min(a.shape[-2:])
    thin, square = q.take(-1, range(k)), r.take(-2, range(k)).take(-1, range(k))
    divided = da.take(-1, range(k)).over_upper(square)
    both = thin.H @ divided
    below = both.where(_lower(both, -1))
    skew = below - below.H
    if a.dtype.kind == "c":
        skew += _imaginary_diagonal(both)
    dq = thin @ skew if m == k else divided + thin @ (skew - both)
    is_upper = _lower(both).mT
    dr = ((both - skew).where(is_upper) @ square).where(is_upper)
    if n > k:
        rest = range(k, n)
        dr_rest = q.H @ da.take(-1, rest) - skew @ r.take(-1, rest)
        dr = concatenate([dr, dr_rest], a.ndim - 1)
    if complete and m > k:
        dq = concatenate([dq, _of_complement(q, dq)], a.ndim - 1)
        zeros = Tangent(a.g, a.type._replace(shape=(*stack, m - k, n)))
        dr = concatenate([dr, zeros], a.ndim - 2)
    return [dq, dr]


def _of_complement(q: Expr, d_thin: Tangent) -> Tangent:
    """For the columns that complete a basis: they turn only to stay orthogonal."""
    k = d_thin.shape[-1]
    thin, rest = q.take(-1, range(k)), q.take(-1, range(k, q.shape[-1]))
    return -(thin @ (d_thin.H @ rest))


def eigh(a: Expr, w: Expr, v: Expr, da: Tangent, *, vectors: bool) -> Tangents:
    """From ``a V = V W``: ``V' da V = dW + C W - W C``, with ``C = V' dV`` skew.

    So the diagonal is dW, and any other element is ``C[i, j] (w[j] - w[i])``.
    """
    turned = v.H @ _hermitian(da) @ v
    skew = turned.where(~_on_diagonal(a)) * _inverse_gaps(w)
    return [_diagonal(turned).real, v @ skew]


def svd(
    a: Expr, s: Expr, u: Expr, vh: Expr, da: Tangent, *, vectors: bool, complete: bool
) -> Tangents:
    """From ``a = U S V'``: ``T = U' da V = dS + C S - S D``.

    ``C = U' dU`` and ``D = V' dV`` are skew. So, off the diagonal,

        (T + T')[i, j] = (C + D)[i, j] (s[j] - s[i])
        (T - T')[i, j] = (C - D)[i, j] (s[j] + s[i])
    """
    thin_u, thin_v = (x.take(-1, range(s.shape[-1])) for x in (u, vh.H))
    turned = thin_u.H @ da @ thin_v
    off = turned.where(~_on_diagonal(turned))
    half_sum = (off + off.H) * (0.5 * _inverse_gaps(s))
    skew = turned - turned.H if a.dtype.kind == "c" else off - off.H
    half_difference = skew * (0.5 / (s.expand(-2) + s.expand(-1)))
    du = _of_singular_vectors(u, s, half_sum + half_difference, da @ thin_v)
    dv = _of_singular_vectors(vh.H, s, half_sum - half_difference, da.H @ thin_u)
    return [_diagonal(turned).real, du, dv.H]


def _of_singular_vectors(u: Expr, s: Expr, turn: Tangent, image: Tangent) -> Tangent:
    """They `turn` within their span. ``image = da V`` also takes them out of it."""
    (m, columns), k = u.shape[-2:], s.shape[-1]
    thin = u.take(-1, range(k))
    du = thin @ turn
    if m == k:
        return du
    leaving = image / s.expand(-2)
    du += leaving - thin @ (thin.H @ leaving)
    if columns == k:
        return du
    return concatenate([du, _of_complement(u, leaving)], u.ndim - 1)
