"""The methods of arrays and numbers, in terms of the functions."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from batchify._ir import number_kind
from batchify._library.numpy.define import Array, as_array, store
from batchify._library.numpy.operators import as_python
from batchify._library.numpy.shapes import reshaped
from batchify._tracing import (
    BatchedMatrix,
    as_matrix,
    call_concretely,
    call_numpy,
    implements,
    is_concrete,
    may_alias,
    refuse_argument,
    wrap,
)
from batchify._tracing.matrix import PYTHON_TYPES, TracedArray
from batchify._tracing.registry import register_substitute
from batchify._tracing.subarray import Subarray, instance_of
from batchify._tracing.trace import Buffer

for _name in (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "cumprod"),
    *("cumsum", "diagonal", "dot", "max", "mean", "min", "prod", "put", "ravel"),
    *("repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take"),
    *("trace", "var"),
):
    implements(getattr(np.ndarray, _name), views=True)(
        partial(call_numpy, getattr(np, _name))
    )


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


@implements(np.ndarray.reshape, views=True)
def reshape(x: Array, /, *shape: Any, **options: Any) -> Array:
    return np.reshape(x, _one_or_many(shape), **options)


@implements(np.ndarray.transpose, views=True)
def transpose(x: Array, /, *axes: Any) -> Array:
    return np.transpose(x, _one_or_many(axes) if axes else None)


@implements(np.ndarray.copy)
def copy(x: Array, /, order: Any = "C") -> Array:
    return np.copy(x, order) if x._kind == "array" else x


@implements(np.ndarray.flatten)
def flatten(x: Array, /, order: Any = "C") -> Array:
    return np.ravel(x, order).copy()


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(x: Array, /) -> Array:
    if x.dtype.kind in "biuf":
        return +x if x._kind == "python" else x  # A bool becomes an int.
    return as_python(np.conjugate(x)) if x._kind == "python" else np.conjugate(x)


@implements(np.ndarray.clip)
def clip(
    x: Array, /, min: Any = None, max: Any = None, out: Any = None, **options: Any
) -> Array:
    return np.clip(x, min, max, out, **options)


@implements(np.ndarray.choose)
def choose(x: Array, /, *choices: Any, **options: Any) -> Array:
    return call_numpy(np.choose, x, _one_or_many(choices), **options)


@implements(np.ndarray.compress)
def compress(x: Array, /, condition: Any, axis: Any = None, out: Any = None) -> Array:
    return np.compress(condition, x, axis, out)


@implements(np.ndarray.sort)
def sort(x: Array, /, axis: int = -1, *args: Any, **options: Any) -> None:
    store(x, np.sort(x, axis, *args, **options))


@implements(np.ndarray.partition)
def partition(x: Array, /, kth: Any, axis: int = -1) -> None:
    store(x, np.partition(x, kth, axis))


@implements(np.ndarray.fill)
def fill(x: Array, /, value: Any) -> None:
    if as_matrix(value).ndim:
        raise ValueError("setting an array element with a sequence.")
    x[...] = value


@implements(np.ndarray.item)
def item(x: Array, /, *position: Any) -> Array:
    if not position and x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    key = _one_or_many(position) if position else 0
    return tolist(as_array((x if isinstance(key, tuple) else np.ravel(x))[key]))


@implements(np.ndarray.tolist)
def tolist(x: Array, /) -> Any:
    if x.ndim:
        return [tolist(as_array(row)) for row in x]
    return as_python(
        x if x.dtype == np.uint64 else x.astype(PYTHON_TYPES[number_kind(x.dtype)])
    )


@implements(float.is_integer)
def is_integer(x: Array, /) -> Array:
    return as_python(np.isfinite(x) & (np.floor(x) == x))


@implements(np.ndarray.view, views=True)
def view(x: Array, /, dtype: Any = None, type: Any = None) -> Array:
    """Not as another dtype."""
    dtype, type = (getattr(each, "__wrapped__", each) for each in (dtype, type))
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray | Subarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        if issubclass(type, Subarray):
            return instance_of(type, as_array(view(x, dtype)), x)
        if not is_concrete(x):
            refuse_argument(np.ndarray.view, f"the class {type.__name__}")
        return call_concretely(np.ndarray.view, x, dtype or x.dtype, type)
    if dtype is not None and np.dtype(dtype) != x.dtype:
        if is_concrete(x):
            return call_concretely(np.ndarray.view, x, dtype)
        refuse_argument(np.ndarray.view, "another dtype")
    return reshaped(x, x.shape) if x._kind == "array" else x


@implements(np.ndarray.setflags, views=True)
def setflags(x: Array, /, write: bool | None = None) -> None:
    if write is not None:
        x._view = replace(x._view, writeable=bool(write))


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return isinstance(element, BatchedMatrix) and element._kind != "array"


@implements(np.iterable)
def iterable(y: Any) -> bool:
    # The real one needs no values: it only tries ``iter(y)``.
    return np.iterable(y)


@implements(np.flatiter)
class Flat(TracedArray):
    """``x.flat``: the elements in C order, to read or write by position."""

    __slots__ = ("_elements",)

    def __init__(self, x: Array) -> None:
        self._elements = reshaped(x, (x.size,))
        super().__init__(self._elements._view, (x.size,), x.dtype)

    def _specimen(self) -> Any:
        return super()._specimen().flat

    def __getitem__(self, key: Any) -> Array:
        return self._elements.copy()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if as_matrix(value).ndim:  # Values repeat, instead of broadcasting.
            value = np.resize(as_matrix(value), np.shape(self._elements[key]))
        self._elements[key] = value


def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    arr = as_array(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


register_substitute("ndenumerate", ndenumerate)


@implements(np.shares_memory, np.may_share_memory, views=True)
def shares_memory(a: Any, b: Any, /) -> bool:
    """Both are exact."""
    a, b = as_array(a), as_array(b)
    if not may_alias(a, b):
        return False
    whole = a._view.buffer.data
    positions = Buffer(np.arange(whole.size).reshape(whole.shape))
    reached = (wrap(replace(x._view, buffer=positions).read(), "array") for x in (a, b))
    return bool(call_numpy(np.isin, *reached).any())
