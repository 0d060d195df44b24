"""The derivatives of a determinant, which exist for singular matrices too.

The first is the matrix of cofactors. The usual ``det(a) * inv(a).T`` for it fails at a
singular matrix, and its own derivative cancels badly near one.
"""

from collections.abc import Callable

import numpy as np

from batchify._ir import working_eps
from batchify._library.derivatives import differentiate_as, with_rule
from batchify._library.numpy.linalg.factors import LU
from batchify._library.numpy.linalg.operands import Matrix, diagonal, in_double

Determinant = Callable[[Matrix], Matrix]

_LARGEST_EXPANDED = 3


def as_determinant(value: Matrix, a: Matrix, det: Determinant) -> Matrix:
    """`value`, which is ``det(a)``, with the right derivatives of every order."""
    if a.shape[-1] <= _LARGEST_EXPANDED:
        return differentiate_as(value, lambda: _expanded(in_double(a)))

    def rule(_: Matrix, da: Matrix) -> Matrix:
        cofactors = differentiate_as(_cofactors(a), lambda: _signed_minors(a, det))
        return np.sum(cofactors * da, axis=(-2, -1))

    return with_rule(value, [a], rule)


def _expanded(a: Matrix) -> Matrix:
    """Laplace's expansion along the first row."""

    def minor(row: int, columns: list[int]) -> Matrix:
        if len(columns) == 1:
            return a[..., row, columns[0]]
        terms = [
            a[..., row, j] * minor(row + 1, [k for k in columns if k != j])
            for j in columns
        ]
        return sum(terms[2::2], terms[0]) - terms[1]

    return minor(0, list(range(a.shape[-1])))


def _cofactors(a: Matrix) -> Matrix:
    """Those of a matrix within rounding of `a`, whose pivots are not zero.

    Small pivots do no harm, since the same ones are multiplied and divided by.
    """
    factors, order, swaps = LU.of(a)
    factors, n = in_double(factors), a.shape[-1]
    sizes = np.abs(np.triu(factors))
    # Far below the pivot's column, so that it changes no cofactor by more than
    # rounding.
    columns = np.max(sizes, axis=-2)
    scale = np.where(columns > 0, columns, np.max(columns, axis=-1, keepdims=True))
    is_zero, eye = diagonal(factors) == 0, np.eye(n, dtype=bool)
    tiny = np.where(scale > 0, scale, 1) * working_eps() ** 2
    pivots = np.where(is_zero, tiny, diagonal(factors))
    inverse = LU(np.where(eye, pivots[..., None], factors), order, swaps).inverse()
    determinant = np.prod(np.where(swaps == np.arange(n), pivots, -pivots), axis=-1)
    return determinant[..., None, None] * inverse.mT


def _signed_minors(a: Matrix, det: Determinant) -> Matrix:
    n = a.shape[-1]
    others = np.array([np.delete(np.arange(n), i) for i in range(n)])
    minors = a[..., others[:, None, :, None], others[None, :, None, :]]
    return det(minors) * (-1.0) ** np.add.outer(np.arange(n), np.arange(n))
