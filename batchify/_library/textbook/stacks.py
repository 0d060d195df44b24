"""Applies a function of matrices to stacks of them, as SciPy's solvers do."""

import math
from collections.abc import Callable

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix


def for_each_matrix(f: Callable[..., Matrix], *arrays: Matrix) -> Matrix:
    """The axes before the last two broadcast."""
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in arrays])
    count = math.prod(stack)
    flat = [
        np.broadcast_to(x, stack + x.shape[-2:]).reshape(count, *x.shape[-2:])
        for x in arrays
    ]
    results = []
    for k in range(count):
        results.append(f(*[x[k] for x in flat]))
    return np.array(results).reshape(stack + results[0].shape)
