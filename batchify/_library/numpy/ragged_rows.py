"""Applies a function to the one row that stands for all rows of a ragged array.

NumPy itself says where the ragged axis ends up, when run on real arrays of two lengths.
"""

import operator
import warnings
from functools import partial
from typing import Any

import numpy as np

from batchify._ir import Value, is_half
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_numpy,
    current_trace,
    matrices_in,
    name_of,
    stand_in,
    value_of,
    wrap,
)
from batchify._tracing.convert import map_arguments
from batchify._tracing.ragged import (
    Extent,
    RaggedArray,
    at_position,
    common_extent,
    refuse_ragged,
)

_PROBED_LENGTHS = (2, 3)


def by_row(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a NumPy function of which each row of the result needs only the same row."""
    axis = _ragged_axis_of_result(function, args, kwargs)
    if axis is None:
        refuse_ragged(f"this use of {name_of(function)}")
    if function not in (operator.getitem, operator.setitem):
        function = partial(call_numpy, function)
    return _on_rows(function, args, kwargs, axis)


def elementwise_by_row(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`by_row` for a function of ours that broadcasts all its arguments."""
    axis = _ragged_axis_of_result(np.broadcast_arrays, (*args, *kwargs.values()), {})
    assert axis is not None
    return _on_rows(function, args, kwargs, axis)


def product(function: Function, a: Any, b: Any) -> Any:
    """``a @ b`` and its kin. Along the ragged axis, that is a sum over the rows."""
    if (axis := _ragged_axis_of_result(function, (a, b), {})) is not None:
        return _on_rows(partial(call_numpy, function), (a, b), {}, axis)
    operands: list[Any] = [as_matrix(a), as_matrix(b)]
    dtype = function(*(np.ones(1, x.dtype) for x in operands)).dtype
    if is_half(dtype):
        operands = [x.astype(np.float32) for x in operands]
    terms = _on_rows(lambda a, b: call_numpy(function, a, b)[None], operands, {}, 0)
    return np.sum(terms, axis=0).astype(dtype)


def _ragged_axis_of_result(
    function: Function, args: Any, kwargs: dict[str, Any]
) -> int | None:
    """None if the result has the same shape for any length.

    Any other outcome is refused, such as two ragged axes, or one of twice the length.
    """
    shapes = []
    for length in _PROBED_LENGTHS:

        def real(x: BatchedMatrix, length: int = length) -> Any:
            if not isinstance(x, RaggedArray):
                return stand_in(x)
            return np.ones([n if type(n) is int else length for n in x.shape], x.dtype)

        given, named = map_arguments(real, args, kwargs)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = function(*given, **named)
        except ValueError:
            refuse_ragged(f"{name_of(function)} with these shapes")
        result = given[0] if result is None else result
        shapes.append(np.shape(result[0] if isinstance(result, tuple) else result))
    lengths = list(zip(*shapes, strict=True))
    varying = [axis for axis, (short, long) in enumerate(lengths) if short != long]
    if not varying:
        return None
    if len(varying) > 1 or lengths[varying[0]] != _PROBED_LENGTHS:
        refuse_ragged(f"this use of {name_of(function)}")
    return varying[0]


def _on_rows(function: Function, args: Any, kwargs: dict[str, Any], axis: int) -> Any:
    found = matrices_in((*args, *kwargs.values()))
    ragged = [x for x in found if isinstance(x, RaggedArray)]
    extent, trace = common_extent(ragged), current_trace()
    args, kwargs = map_arguments(lambda x: getattr(x, "_row", x), args, kwargs)
    with trace.deferring_checks() as checks:
        result = function(*args, **kwargs)
    for flag, failure in checks:
        trace.check(_in_any_row(flag, extent), failure)

    def whole(row: Any) -> Any:
        if as_matrix(row)._is_ragged:
            refuse_ragged("a mask that differs from item to item")
        same = (x for x in ragged if x._row is row)  # As with out=x.
        return next(same, RaggedArray(as_matrix(row), extent, axis))

    if isinstance(result, tuple):
        return tuple(map(whole, result))
    return None if result is None else whole(result)


def _in_any_row(flag: Value, extent: Extent) -> Value:
    is_same_for_all_rows = at_position(flag, extent.length) is flag
    if is_same_for_all_rows:
        return flag
    return value_of(np.any(RaggedArray(wrap(flag)[None], extent)))
