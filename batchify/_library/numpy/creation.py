"""Making arrays from traced values, and asking about their types."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from batchify._ir import NUMPY_DTYPES, number_kind, working_dtype
from batchify._library.numpy.define import Array, astype, defines, make, zeros
from batchify._library.numpy.indexing import assignable, warn_of_lost_imaginary_part
from batchify._library.numpy.shapes import diagonal, diagonal_view, reshaped
from batchify._tracing import (
    BatchedMatrix,
    Function,
    call_concretely,
    call_numpy,
    data,
    fail_if,
    implements,
    map_matrices,
    stand_in,
    static_value,
)
from batchify._tracing.convert import hollow_stand_in, map_arguments, stack_nested
from batchify._tracing.registry import register_substitute
from batchify._tracing.views import layout_like


def _convert(
    function: Function, obj: Any = None, /, *args: Any, **kwargs: Any
) -> Array:
    """``np.array`` and its relatives, which differ only in when they copy."""
    if obj is None:
        obj = kwargs.pop("object" if "object" in kwargs else "a")
    is_array = isinstance(obj, BatchedMatrix) and obj._kind == "array"
    if is_array and function in (np.asarray, np.asanyarray) and not (args or kwargs):
        return obj
    real = map_matrices(stand_in, obj)
    kwargs.pop("like", None)
    with np.errstate(all="ignore"):
        model = function(real, *args, **kwargs)
    data.require_supported(model.dtype)
    if is_array and _is_same_float(obj, model.dtype):
        model = function(real := real.astype(model.dtype), *args, **kwargs)
    if isinstance(real, np.ndarray) and np.may_share_memory(model, real):
        return obj if model is real else reshaped(obj, model.shape)
    contents = stack_nested(obj, lambda x: assignable(x, model.dtype, warn=False))
    return make(data.reshape(contents, model.shape), "array", layout_like(model))


def _is_same_float(x: BatchedMatrix, dtype: np.dtype[Any]) -> bool:
    """Under a chosen precision, ``np.asarray(x, float)`` is `x`, as for a float64.

    Not for an argument, whose copy the function may go on to write to.
    """
    return x.dtype == working_dtype(dtype) != dtype and not x._view.buffer.frozen


_function: Function
for _function in (
    *(np.array, np.asarray, np.asanyarray, np.copy),
    *(np.ascontiguousarray, np.asfortranarray, np.require),
):
    implements(_function)(partial(_convert, _function))


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    a = _convert(np.asarray, a, dtype, order)
    fail_if(~np.isfinite(a), ValueError, "array must not contain infs or NaNs")
    return a


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Array:
    elements = list(islice(iter, None if count < 0 else count))
    if len(elements) < count:
        raise ValueError("iterator too short")
    return call_numpy(np.array, elements, np.dtype(dtype).base)


@implements(np.astype, np.ndarray.astype)
def astype_(x: Array, dtype: Any, *args: Any, **kwargs: Any) -> Array:
    kwargs.pop("device", None)
    real = np.asarray(stand_in(x))
    data.require_supported(np.dtype(dtype))
    if x.dtype.kind == "c" and np.dtype(dtype).kind not in "bc":
        warn_of_lost_imaginary_part()
        real = real.real
    if _is_same_float(x, np.dtype(dtype)):
        dtype = x.dtype
    model = real.astype(dtype, *args, **kwargs)
    if model is real and x.dtype == model.dtype:
        return x
    kind: Any = "array" if x._kind == "array" else "scalar"
    return make(data.cast(x._read(), model.dtype), kind, layout_like(model))


def _construct_scalar(dtype: np.dtype[Any], x: Any) -> Array:
    data.require_supported(dtype)
    if isinstance(x, BatchedMatrix) and x._kind != "python":
        return astype_(x, dtype)[()]
    return _convert(np.array, x, dtype)[()]


for _dtype in sorted(NUMPY_DTYPES, key=str):
    implements(_dtype.type)(partial(_construct_scalar, _dtype))
implements("ml_dtypes.bfloat16")(lambda x: _construct_scalar(np.dtype("bfloat16"), x))


_LIKE = np.zeros_like, np.ones_like, np.empty_like


def _on_stand_ins(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For functions that read shapes and dtypes, and no values."""
    for name in kwargs.keys() & {"shape", "k", "axis"}:
        kwargs[name] = static_value(
            kwargs[name], f"the {name} of np.{function.__name__}"
        )
    if function is not np.result_type and function is not np.common_type:
        args = (
            *args[:1],
            *static_value(args[1:], f"an argument of np.{function.__name__}"),
        )
    keeps_layout = function in _LIKE
    model = stand_in if keeps_layout else hollow_stand_in
    args, kwargs = map_arguments(model, args, kwargs)
    return call_numpy(function, *args, **kwargs)


for _function in (
    *_LIKE,
    *(np.shape, np.ndim, np.size),
    *(np.iscomplexobj, np.isrealobj, np.result_type, np.common_type, np.can_cast),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
):
    implements(_function)(partial(_on_stand_ins, _function))


@defines(np.full, np.full_like, arrays="a", operands="fill_value", ignore="shape order")
def full(result: Array, fill_value: Array, a: Array = None) -> Array:
    return np.broadcast_to(fill_value, result.shape)


@defines(np.linspace, arrays="start stop")
def linspace(
    result: Any,
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    axis: int = 0,
) -> Any:
    dtype = (result[0] if retstep else result).dtype
    inexact = dtype if number_kind(dtype) in "fc" else np.dtype(float)
    start, stop = np.broadcast_arrays(astype(start, inexact), astype(stop, inexact))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    counts = np.arange(num, dtype=inexact).reshape(-1, *[1] * start.ndim)
    points = counts * step + start
    if endpoint and num > 1:
        points[-1] = stop
    points = np.moveaxis(points if dtype == inexact else np.floor(points), 0, axis)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@defines(np.logspace, weak="start stop base")
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
) -> Array:
    if np.ndim(base):
        base = np.expand_dims(base, 0)
        start, stop = (x + np.zeros(base.shape[1:], base.dtype) for x in (start, stop))
    return np.power(base, call_numpy(np.linspace, start, stop, num, endpoint))


@defines(np.geomspace, arrays="start stop", integers=1)
def geomspace(
    result: Array, start: Array, stop: Array, num: int = 50, endpoint: bool = True
) -> Array:
    inexact = np.result_type(start, stop, result, 1.0)
    start, stop = astype(start, inexact), astype(stop, inexact)
    problem = "Geometric sequence cannot include zero"
    fail_if((start == 0) | (stop == 0), ValueError, problem)
    sign = np.sign(start)
    ends = np.log10(start / sign), np.log10(stop / sign)
    points = sign * 10 ** np.linspace(*ends, num, endpoint)
    points[0] = start
    if endpoint and num > 1:
        points[-1] = stop
    return points


@defines(np.meshgrid, arrays="*xi", ignore="copy sparse")
def meshgrid(result: Any, xi: list[Array], indexing: str = "xy") -> list[Array]:
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    return [
        np.broadcast_to(
            x.reshape([-1 if i == axis else 1 for i in range(len(xi))]), like.shape
        )
        for x, axis, like in zip(xi, axes, result, strict=True)
    ]


@defines(np.diag, arrays="v", views=True)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, k)
    if k == 0:
        return np.where(np.eye(len(v), dtype=bool), v, v.dtype.type(0))
    square = zeros((len(v) + abs(k),) * 2, v.dtype)
    diagonal_view(square, k, 0, 1, writeable=True)[:] = v
    return square


@defines(np.diagflat, arrays="v")
def diagflat(v: Array, k: int = 0) -> Array:
    return diag(v.ravel(), k)


def _below(matrix: Array, diagonal: int) -> Array:
    return np.tri(matrix.shape[-2], matrix.shape[-1], diagonal, bool)


@defines(np.tril, arrays="m")
def tril(result: Array, m: Array, k: int = 0) -> Array:
    return np.where(_below(result, k), m, m.dtype.type(0))


@defines(np.triu, arrays="m")
def triu(result: Array, m: Array, k: int = 0) -> Array:
    return np.where(_below(result, k - 1), m.dtype.type(0), m)


@defines(np.vander, operands="x", ignore="N")
def vander(result: Array, x: Array, increasing: bool = False) -> Array:
    powers = [np.ones_like(x)]
    for _ in range(result.shape[1] - 1):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], axis=1)


class _Grid:
    """``np.mgrid`` or ``np.ogrid``, whose results traced values may index and fill."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Any:
        return call_concretely(
            self._real.__getitem__, static_value(key, "a grid's range")
        )


register_substitute("mgrid", _Grid(np.mgrid))
register_substitute("ogrid", _Grid(np.ogrid))
