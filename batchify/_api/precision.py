"""``precision=`` for a call with no batch: on one plain item, or inside a trace."""

from typing import Any

import numpy as np

from batchify._api.one_item import OnOneItem
from batchify._control import trace_inline
from batchify._control.branches import BranchingTrace
from batchify._control.numbers import is_numeric
from batchify._errors import TraceError
from batchify._ir import FLOAT32, Precision, working_in
from batchify._runtime.arguments import Args, Kwargs
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_numpy,
    cast,
    current_trace,
    data,
    kind_of,
)


def checked_precision(precision: Any) -> Precision:
    if precision is None:
        return None
    for dtype in FLOAT32, np.dtype(np.float64):
        if isinstance(precision, type | str | np.dtype) and _is_dtype(precision, dtype):
            return dtype
    raise ValueError(
        f"precision must be np.float32, np.float64 or None, not {precision!r}. To work "
        "in half precision, convert the batch with .astype instead."
    )


def _is_dtype(given: Any, dtype: np.dtype[Any]) -> bool:
    try:
        return bool(np.dtype(given) == dtype)
    except TypeError:
        return False


class PlainCalls:
    """Calls of a function on one plain item, in a chosen precision."""

    def __init__(self, f: Function, precision: Precision) -> None:
        def traced(*args: Any, **kwargs: Any) -> Any:
            return trace_inline(f, *args, **kwargs)

        self._on_one_item, self._shares = OnOneItem(traced, f, precision), False

    def __call__(self, args: Args, kwargs: Kwargs) -> Any:
        """Nothing tells an item from a shared argument here.

        As items, the arguments need one trace for all their values. As shared ones they
        can also be added into, or decide a shape.
        """
        if not self._shares:
            try:
                return self._on_one_item(args, kwargs, range(len(args)))
            except TraceError:
                pass
        result = self._on_one_item(args, kwargs, ())
        self._shares = True
        return result


def trace_in_precision(
    f: Function, precision: Precision, args: Args, kwargs: Kwargs
) -> Any:
    """Call `f` as part of a function that has another precision, or none."""
    trace = current_trace()
    assert isinstance(trace, BranchingTrace)
    before = trace.mark()
    with working_in(precision):
        result = trace_inline(f, *args, **kwargs)
        leaves, tree = trace.sandbox.flatten(result)
        converted = list(map(_converted, leaves))
    # An array of the caller's that `f` wrote to keeps its dtype.
    for buffer, old in trace.written_since(before).items():
        trace.write(buffer, data.cast(buffer.data, old.dtype))
    if all(new is old for new, old in zip(converted, leaves, strict=True)):
        return result
    return trace.sandbox.enter_arguments(
        tree.unflatten(converted), set(map(id, tree.statics))
    )


def _converted(leaf: Any) -> Any:
    """A leaf that will still have the precision when that no longer applies."""
    if not (isinstance(leaf, BatchedMatrix) or is_numeric(leaf)):
        return leaf
    x = as_matrix(leaf)
    wanted = x.dtype
    with working_in(None):
        is_weak = kind_of(x) == "python" and wanted.char in "fF"
        if x.dtype == wanted and not is_weak:
            return leaf
    return call_numpy(np.positive, x) if x._is_ragged else cast(x, wanted)
