"""Powers and chains of matrices."""

import operator
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._library.numpy.linalg.operands import (
    Matrix,
    identity_like,
    require_square,
)
from batchify._library.numpy.linalg.solvers import inv
from batchify._tracing import as_matrix, implements, static_value


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Matrix:
    a = as_matrix(a)
    require_square(a)
    try:
        n = operator.index(static_value(n, "the exponent of matrix_power"))
    except TypeError as error:
        raise TypeError("exponent must be an integer") from error
    if n == 0:
        return identity_like(a)
    base = inv(a) if n < 0 else a
    result = base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return result


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Matrix:
    chain: list[Matrix] = [as_matrix(x) for x in arrays]
    if len(chain) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(chain) == 2:
        return np.dot(*chain)
    ends, middle = (chain[0], chain[-1]), chain[1:-1]
    if any(x.ndim not in (1, 2) for x in ends) or any(x.ndim != 2 for x in middle):
        raise LinAlgError("Array must be two-dimensional")
    first, last = (
        x.shape[k] if x.ndim == 2 else 1 for x, k in zip(ends, (0, 1), strict=True)
    )
    sizes = [first, *(len(x) for x in chain[1:]), last]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of ``chain[start:stop]``, and where to split it."""
        ends = sizes[start] * sizes[stop]
        splits = (
            (cheapest(start, k)[0] + cheapest(k, stop)[0] + ends * sizes[k], k)
            for k in range(start + 1, stop)
        )
        return min(splits, default=(0, start))

    def product(start: int, stop: int) -> Matrix:
        if stop - start == 1:
            return chain[start]
        _, split = cheapest(start, stop)
        return product(start, split) @ product(split, stop)

    return product(0, len(chain))
