"""Applies a function to the one row that stands for all rows of a ragged array.

NumPy itself says where the ragged axis ends up, when run on real arrays of two lengths.
"""

import operator
import warnings
from functools import partial
from typing import Any

import numpy as np

from batchify._ir import Value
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
    axis = _probe(function, args, kwargs)
    if axis is None:
        refuse_ragged(f"this use of {name_of(function)}")
    if function not in (operator.getitem, operator.setitem):
        function = partial(call_numpy, function)
    return _on_rows(function, args, kwargs, axis)


def elementwise_by_row(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`by_row` for a function of ours that broadcasts all its arguments."""
    axis = _probe(np.broadcast_arrays, (*args, *kwargs.values()), {})
    assert axis is not None
    return _on_rows(function, args, kwargs, axis)


def product(function: Function, a: Any, b: Any) -> Any:
    if (axis := _probe(function, (a, b), {})) is not None:
        return _on_rows(partial(call_numpy, function), (a, b), {}, axis)
    terms = _on_rows(lambda a, b: call_numpy(function, a, b)[None], (a, b), {}, 0)
    return np.sum(terms, axis=0).astype(terms.dtype)


def _probe(function: Function, args: Any, kwargs: dict[str, Any]) -> int | None:
    """Which axis of the result is ragged, if any. Refuses all other outcomes."""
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
    pairs = {i: p for i, p in enumerate(zip(*shapes, strict=True)) if p[0] != p[1]}
    if list(pairs.values()) not in ([], [_PROBED_LENGTHS]):
        refuse_ragged(f"this use of {name_of(function)}")
    return next(iter(pairs), None)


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
    if at_position(flag, extent.length) is flag:
        return flag
    return value_of(np.any(RaggedArray(wrap(flag)[None], extent)))
