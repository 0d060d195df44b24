"""A linear filter, in the transposed direct form II."""

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix


def run_filter(
    b: Matrix, a: Matrix | None, x: Matrix, state: Matrix
) -> tuple[Matrix, Matrix]:
    """Along the first axis of `x`. ``a[0]`` is 1, and without `a` nothing is fed back.

    Row k of the `state` is what the past adds to the output k steps from now.
    """
    y, nothing = np.zeros_like(x), np.zeros_like(state[:1])
    for k in range(len(x)):
        output = state[0] + b[0] * x[k]
        state = np.concatenate([state[1:], nothing]) + b[1:] * x[k]
        if a is not None:
            state = state - a[1:] * output
        y[k] = output
    return y, state
