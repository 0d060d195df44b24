"""What relates a ragged array's rows to one another: slices, `diff` and `cumsum`."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from batchify._ir import MAX_ROWS, ArrayType, Value, arithmetic_dtype
from batchify._ir.cuts import Cut
from batchify._library.numpy.define import astype
from batchify._library.numpy.ragged_rows import by_row
from batchify._tracing import (
    BatchedMatrix,
    Function,
    Scope,
    as_matrix,
    known_value,
    name_of,
    static_value,
    value_of,
    wrap,
)
from batchify._tracing.ragged import (
    RaggedArray,
    cut_rows,
    refuse_ragged,
    row_at,
    shift_rows,
    trace_rows,
)

_COMBINING = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin),
    *(np.logical_and, np.logical_or, np.logaddexp),
)
RUNNING: dict[Function, np.ufunc] = {
    np.cumsum: np.add,
    np.cumprod: np.multiply,
    **{ufunc.accumulate: ufunc for ufunc in _COMBINING},
}
_PAST_ANY_END = MAX_ROWS + 1  # Larger bounds mean the same, and could overflow.


def sliced(x: RaggedArray, key: slice, frozen: str | None = None) -> RaggedArray:
    """A copy of ``x[key]`` along the ragged axis."""
    step = static_value(key.step, "the step of a slice of a ragged array")
    step = 1 if step is None else operator.index(step)
    if not step:
        raise ValueError("slice step cannot be zero")
    start, stop = (_bound(x, bound, step < 0) for bound in (key.start, key.stop))
    cut = Cut(0 if start is None else start, stop, min(abs(step), _PAST_ANY_END))
    return cut_rows(x, cut, backwards=step < 0, frozen=frozen)


def _bound(x: RaggedArray, bound: Any, backwards: bool) -> int | Value | None:
    """A bound for a `Cut`. Backwards, row ``i`` of `x` is row ``~i`` of its reverse."""
    if bound is None:
        return None
    if (known := known_value(bound)) is not None:
        index = max(-_PAST_ANY_END, min(operator.index(known), _PAST_ANY_END))
        return ~index if backwards else index
    is_python_bool = bound._kind == "python" and bound.dtype == bool
    if bound.shape or not (is_python_bool or bound.dtype.kind in "iu"):
        raise TypeError("slice indices must be integers or None")
    if bound.dtype == np.uint64:
        bound = np.minimum(bound, _PAST_ANY_END)
    at = astype(bound, np.int64)
    at = ~at if backwards else at
    return value_of(np.where(at < 0, np.maximum(at + x._length, 0), at))


def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None
) -> Any:
    if not isinstance(a, RaggedArray):
        refuse_ragged("np.diff with a ragged prepend or append")
    given = {"prepend": prepend, "append": append}
    ends = {name: end for name, end in given.items() if end is not None}
    n, axis = static_value((n, axis), "an argument of np.diff")
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    if normalize_axis_index(axis, a.ndim) != a._axis:
        return by_row(np.diff, a, n, axis, **ends)
    if len(ends) > 1:
        refuse_ragged("np.diff with both prepend and append")
    for end in ends.values():
        a, row = _in_common_dtype(a, end)
        if append is None:
            a = _difference(a, shift_rows(a, -1, row))
        else:
            a = _difference(shift_rows(a, 1, row), a)
    for _ in range(n - len(ends)):
        a = _difference(sliced(a, slice(1, None)), sliced(a, slice(-1)))
    return a


def _difference(later: Any, earlier: Any) -> Any:
    return later != earlier if later.dtype == bool else later - earlier


def _in_common_dtype(a: Any, row: Any) -> tuple[RaggedArray, BatchedMatrix]:
    """Both in the dtype that they would have if they were joined."""
    row = as_matrix(row)
    if isinstance(row, RaggedArray) or row.shape not in ((), a._row.shape):
        refuse_ragged("np.diff with a prepend or append other than a number or one row")
    dtype = np.promote_types(a.dtype, row.dtype)
    return a.astype(dtype), astype(row, dtype)


def accumulate(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    """One of `RUNNING`. Its rows are stored, since each needs all before it."""
    options = dict(zip(("axis", "dtype", "out"), args, strict=False)) | kwargs
    if options.pop("out", None) is not None or not isinstance(a, RaggedArray):
        refuse_ragged(f"{name_of(function)} with out")
    options = {k: static_value(v, f"the {k}") for k, v in options.items()}
    dtype = function(np.ones(a._row.shape, a.dtype), **options).dtype
    axis = options.get("axis", None if function in (np.cumsum, np.cumprod) else 0)
    if axis is None and a.ndim > 1:
        refuse_ragged(f"{name_of(function)} of several axes as one")
    if normalize_axis_index(axis or 0, a.ndim) != a._axis:
        return by_row(function, a, **options)
    shape, working = a._row_shape, arithmetic_dtype(dtype)

    def step(scope: Scope, at: Value) -> tuple[list[Value], list[Value]]:
        before = wrap(scope.input(ArrayType(shape, working), batched=True))
        row = astype(row_at(a, at), working)
        # An identity to start from would turn -0.0 into 0.0, and inf+0j into NaN.
        total = value_of(np.where(wrap(at) == 0, row, RUNNING[function](before, row)))
        return [total], [value_of(astype(total, dtype))]

    loop = trace_rows(a._extent, step)
    assert loop is not None
    _, (totals,) = loop.emit([value_of(np.zeros(shape, working))])
    return by_row(np.moveaxis, totals, 0, a._axis) if a._axis else totals
