"""Which of NumPy's functions and indices take a ragged array."""

import math
import operator
from typing import Any

import numpy as np

from batchify._library.numpy.ragged_reductions import REDUCTIONS
from batchify._library.numpy.ragged_rows import by_row, product
from batchify._library.numpy.ragged_series import RUNNING, accumulate, diff, sliced
from batchify._library.numpy.selection import selections_in
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_numpy,
    cast,
    contents_of,
    fail_if,
    implements,
    lookup,
    matrices_in,
    name_of,
    static_value,
    value_of,
)
from batchify._tracing.ragged import RaggedArray, refuse_ragged, row_at


def _named(owner: Any, names: str) -> set[Function]:
    return {getattr(owner, name) for name in names.split()}


# Each row of their result needs only the same row of the arguments.
_ELEMENTWISE = _named(np.ndarray, "astype") | _named(
    np,
    """where clip round around isclose nan_to_num real imag angle sinc isposinf isneginf
    astype full_like""",
)
# Likewise, and all their arguments but the first must be the same for every item.
_REARRANGING = {np.dtype(code).type for code in "?bhilBHILefdFD"} | _named(
    np,
    """asarray asanyarray array copy zeros_like ones_like empty_like atleast_1d
    transpose matrix_transpose swapaxes moveaxis expand_dims stack hstack column_stack
    concatenate""",
)
_ABOUT_THE_TYPE = _named(np, "result_type iscomplexobj isrealobj isscalar iterable")
_PRODUCTS = _named(np, "matmul dot inner vecdot")
# These only call other functions.
_FORWARDING = _named(
    np.ndarray,
    """sum prod mean var std max min any all argmax argmin dot round clip conj conjugate
    copy transpose swapaxes reshape cumsum cumprod""",
)


@implements(RaggedArray)
def call_ragged(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`function`, of which some argument is a ragged array."""
    if next(selections_in((*args, *kwargs.values())), None) is not None:
        refuse_ragged("a mask that differs from item to item")
    is_operator = (
        getattr(function, "__module__", "") == "_operator" or function is divmod
    )
    if function in (operator.getitem, operator.setitem):
        return _index(function, *args)
    if is_operator or function in _FORWARDING:
        return lookup(function)(*args, **kwargs)  # type: ignore[misc]
    if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
        return getattr(args[0], function.__name__)
    if reduction := REDUCTIONS.get(function):
        return reduction(*args, **kwargs)
    if function is np.diff:
        return diff(*args, **kwargs)
    if function in RUNNING:
        return accumulate(function, *args, **kwargs)
    if function in _ABOUT_THE_TYPE:
        return call_numpy(function, *(getattr(x, "_row", x) for x in args), **kwargs)
    if function in _REARRANGING and args:
        what = f"an argument of {name_of(function)}"
        options = {name: static_value(x, what) for name, x in kwargs.items()}
        return by_row(function, args[0], *static_value(args[1:], what), **options)
    if function is np.reshape and len(args) == 2 and not kwargs:
        return _reshape(*args)
    if function in _PRODUCTS and len(args) == 2 and not kwargs:
        return product(function, *args)
    if function is np.where and len(args) == 1:
        refuse_ragged("finding the true positions")
    if function in _ELEMENTWISE or (
        isinstance(function, np.ufunc) and not function.signature
    ):
        return by_row(function, *args, **kwargs)
    refuse_ragged(name_of(function))


def _reshape(x: Any, shape: Any) -> Any:
    """Only that of each row: the ragged axis stays first, as -1 or as its length."""
    first, *rest = shape if isinstance(shape, tuple | list) else [shape]
    if isinstance(x, RaggedArray) and not x._axis:
        is_length = contents_of(first) is x._extent.length
        if is_length or static_value(first, "the shape") == -1:
            sizes = static_value(rest, "the shape")
            if math.prod(sizes) == x._row.size:
                return RaggedArray(x._row.reshape(1, *sizes), x._extent)
    refuse_ragged("this reshape")


def _index(function: Function, x: Any, key: Any, *value: Any) -> Any:
    """``x[key]``, or ``x[key] = value`` if there is a value."""
    entries = key if isinstance(key, tuple) else (key,)
    used = [entry for entry in entries if entry is not None]
    if used and entries[0] is ... and len(used) == np.ndim(x) + 1:
        return _index(function, x, entries[1:], *value)  # It stands for no axes.
    if not isinstance(x, RaggedArray) or x._axis or not used:
        refuse_ragged("this index")
    if _any_ragged(entries):
        is_mask = isinstance(key, RaggedArray) and key.dtype == bool and not key._axis
        if not (is_mask and value) or _any_ragged(value):
            refuse_ragged("this index")
        return by_row(function, x, key, *value)  # As in ``x[x < 0] = 0``.

    first = used[0]  # The entry for the ragged axis.
    is_colon = (
        isinstance(first, slice) and first.start is first.stop is first.step is None
    )
    if is_colon or (first is ... and len(used) <= x.ndim):
        return by_row(function, x, key, *value)
    if isinstance(first, slice):
        if value:
            refuse_ragged("writing to a slice")
        part = sliced(x, first, "a slice of a ragged array")
        _freeze(x, "a slice")
        at = next(i for i, entry in enumerate(entries) if entry is first)
        return by_row(function, part, (*entries[:at], slice(None), *entries[at + 1 :]))
    if value or not _is_integer(entries[0]):
        refuse_ragged("this index")
    return _one_row(x, as_matrix(first), entries[1:])


def _any_ragged(objects: Any) -> bool:
    return any(isinstance(x, RaggedArray) for x in matrices_in(objects))


def _is_integer(entry: Any) -> bool:
    if isinstance(entry, BatchedMatrix | np.generic):
        return not entry.shape and entry.dtype.kind in "iu"
    return type(entry) is int


def _one_row(x: RaggedArray, index: BatchedMatrix, rest: tuple[Any, ...]) -> Any:
    outside = (index >= x._length) | (index < -x._length)
    fail_if(outside, IndexError, "the index is out of bounds for the ragged axis")
    index = cast(index, np.int64)
    position = call_numpy(np.where, index < 0, index + x._length, index)
    row = row_at(x, value_of(position), "a row of a ragged array")
    result = row[None][0, *rest]
    if result._kind == "array":
        _freeze(x, "a row")
    return result


def _freeze(x: RaggedArray, part: str) -> None:
    """Our `part` is a copy. NumPy's is a view, which would see a later write."""
    buffer = x._row._view.buffer
    buffer.frozen = buffer.frozen or f"a ragged array of which {part} was taken"
