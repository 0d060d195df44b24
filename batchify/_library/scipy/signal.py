"""``scipy.signal``: filters that feed their output back."""

from typing import Any

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.numpy.linalg.per_item import implements_per_item
from batchify._library.textbook.filters import run_filter
from batchify._tracing import (
    as_matrix,
    cast,
    current_trace,
    fail_if,
    stand_in,
    static_value,
    wrap,
)
from batchify._tracing.registry import imported


@implements_per_item("scipy.signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    given = [as_matrix(each) for each in (b, a, x, *([] if zi is None else [zi]))]
    axis = static_value(axis, "the axis of lfilter")
    # SciPy finds the dtype, and any mistake in the shapes.
    models = [stand_in(each, integer=1) for each in given]
    model = imported("scipy.signal.lfilter")(*models[:3], axis, *models[3:])
    dtype = (model if zi is None else model[0]).dtype
    b, a, x, *initial = (np.atleast_1d(cast(each, dtype)) for each in given)
    x, length = np.moveaxis(x, axis, 0), max(a.size, b.size)
    if a.size > 1:
        fail_if(a[0] == 0, ValueError, "lfilter needs an a[0] that is not zero")
    feeds_back, shape = a.size > 1, (length, *[1] * (x.ndim - 1))
    b, a = (c.reshape(shape) for c in _normalised(b, a))

    state: Matrix = wrap(np.zeros((length - 1, *x.shape[1:]), dtype))
    if initial:
        state = np.broadcast_to(np.moveaxis(initial[0], axis, 0), state.shape).copy()
    if length == 1:
        y = b * x
    else:
        run = current_trace().enter(run_filter)
        y, state = run(b, a if feeds_back else None, x, state)
    y, state = np.moveaxis(y, 0, axis), np.moveaxis(state, 0, axis)
    return y if zi is None else (y, state)


@implements_per_item("scipy.signal.lfilter_zi")
def lfilter_zi(b: Any, a: Any) -> Matrix:
    """The state once a constant input of 1 has settled."""
    b, a = (np.atleast_1d(as_matrix(each)) for each in (b, a))
    model = imported("scipy.signal.lfilter_zi")(*(stand_in(c, 1) for c in (b, a)))
    fail_if(a[0] == 0, ValueError, "lfilter_zi needs an a[0] that is not zero")
    b, a = _normalised(cast(b, model.dtype), cast(a, model.dtype))
    fail_if(
        np.sum(a) == 0, np.linalg.LinAlgError, "a filter with a pole at 1 never settles"
    )
    terms = b - a * (np.sum(b) / np.sum(a))
    return np.cumsum(terms[:0:-1])[::-1].copy()


def _normalised(b: Matrix, a: Matrix) -> list[Matrix]:
    """Of one length, and divided by ``a[0]``."""
    length = max(a.size, b.size)
    return [
        np.concatenate([c / a[0], np.zeros(length - c.size, c.dtype)]) for c in (b, a)
    ]
