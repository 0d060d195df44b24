"""The structural primitives on contents that are either traced or concrete.

Concrete operands give concrete results, and an operation that would change nothing
emits nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._ir import (
    Path,
    Shape,
    Value,
    as_slices,
    chosen_precision,
    follow,
    is_single,
    is_supported,
    native,
    number_kind,
    within_float32,
    working_dtype,
)
from batchify._tracing.trace import Data, current_trace, refuse


def require_supported(dtype: np.dtype[Any]) -> None:
    if not is_supported(dtype):
        refuse(
            f"this needs the dtype {dtype}, which cannot be batched",
            "Use bool, an integer, a float of up to 64 bits, complex64 or complex128.",
        )


def to_value(x: Data) -> Value:
    """`x` in the graph being built. A constant is stored without its repetitions."""
    builder = current_trace().builder
    if chosen_precision() is not None:
        x = cast(x, x.dtype)
    if isinstance(x, Value):
        return builder.local(x)
    require_supported(native(x.dtype))
    if x.size > 1:
        distinct = x[tuple(slice(None if step else 1) for step in x.strides)]
        first = distinct.reshape(-1)[:1]
        if distinct.tobytes() == first.tobytes() * distinct.size:
            distinct = first.reshape(())
        if distinct.size < x.size:
            return builder.emit("broadcast", builder.constant(distinct), shape=x.shape)
    return builder.constant(x)


def emit(op: str, *operands: Data, **attrs: Any) -> Value:
    return current_trace().builder.emit(op, *map(to_value, operands), **attrs)


def reshape(x: Data, shape: Shape) -> Data:
    if x.shape == shape:
        return x
    return emit("reshape", x, shape=shape) if isinstance(x, Value) else x.reshape(shape)


def transpose(x: Data, axes: Shape) -> Data:
    if list(axes) == sorted(axes):
        return x
    return (
        emit("transpose", x, axes=axes) if isinstance(x, Value) else x.transpose(axes)
    )


def broadcast(x: Data, shape: Shape) -> Data:
    if x.shape == shape:
        return x
    if isinstance(x, Value):
        return emit("broadcast", x, shape=shape)
    return np.broadcast_to(x, shape)


def take_ranges(x: Data, ranges: tuple[range, ...]) -> Data:
    if ranges == tuple(map(range, x.shape)):
        return x
    if isinstance(x, Value):
        return emit("slice", x, ranges=ranges)
    return x[as_slices(ranges)]


def concatenate(parts: Sequence[Data], axis: int) -> Data:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if len(concrete := [p for p in parts if not isinstance(p, Value)]) == len(parts):
        return np.concatenate(concrete, axis)
    return emit("concatenate", *parts, axis=axis)


def gather(x: Data, indices: Data) -> Data:
    """``x[indices]``, with indices clipped to the first axis."""
    if indices.size == 0 or x.size == 0:
        return np.zeros(indices.shape + x.shape[1:], x.dtype)
    if isinstance(x, Value) and takes_all_rows(indices, x.shape[0]):
        return reshape(x, indices.shape + x.shape[1:])
    if isinstance(x, Value) or isinstance(indices, Value):
        return emit("gather", x, indices)
    return np.asarray(x.take(indices, 0, mode="clip"))


def takes_all_rows(indices: Data, count: int) -> bool:
    """Whether these are known to be 0, 1, 2 and so on, up to `count`."""
    if isinstance(indices, Value) or indices.size != count:
        return False
    return np.array_equal(indices.ravel(), np.arange(count))


def update(x: Data, part: Data, indices: Sequence[Data], path: Path) -> Data:
    """`x` with `part` in the place of what `path` reads from it."""
    if not path:
        return part
    if isinstance(x, Value) or any(isinstance(y, Value) for y in (part, *indices)):
        return emit("update", x, part, *indices, path=path)
    changed = x.copy()
    if len(path) == 1 and path[0].op == "slice":
        changed[as_slices(path[0].argument)] = part
    else:
        numbered = np.arange(x.size).reshape(x.shape)
        positions: Any = follow(path, _take_step, numbered, indices)
        changed.flat[positions] = part
    return changed


def _take_step(op: str, *operands: Data, **attrs: Any) -> Any:
    steps: dict[str, Any] = {
        "slice": take_ranges,
        "reshape": reshape,
        "transpose": transpose,
        "gather": gather,
    }
    return steps[op](*operands, **attrs)


def select(flag: Data, yes: Data, no: Data) -> Data:
    if yes is no:
        return yes
    flag = broadcast(flag, yes.shape)
    inner = yes.made_by("select") if isinstance(yes, Value) else None
    if inner and inner.inputs[0] is flag:  # As after ``x[mask] += 1``.
        yes = inner.inputs[1]
    return emit("select", flag, yes, no)


def cast(x: Data, dtype: np.dtype[Any]) -> Data:
    """``x.astype(dtype)`` under the chosen precision, without NumPy's warnings."""
    dtype = working_dtype(dtype)
    if x.dtype == dtype:
        return x
    require_supported(dtype)
    if x.dtype.kind == "c" and dtype.kind == "b":
        zero = np.zeros(x.shape, x.dtype)
        return emit("not_equal", x, zero) if isinstance(x, Value) else x.astype(bool)
    if x.dtype.kind == "c" and dtype.kind != "c":
        return cast(complex_part(x, "real"), dtype)
    if isinstance(x, Value):
        if (
            number_kind(x.dtype) == "f"
            and number_kind(dtype) in "iu"
            and dtype.itemsize < 4
        ):
            # C leaves 300.0 as uint8 undefined, but NumPy's users see it wrap around.
            x = emit("cast", x, dtype=np.dtype(np.int32))
        if number_kind(dtype) in "fc":  # `emit` would first cast it to the precision.
            return current_trace().builder.emit("cast", x, dtype=dtype)
        return emit("cast", x, dtype=dtype)
    if x.dtype == np.float64 and dtype == np.float32 and not x.shape and is_single():
        x = np.array(within_float32(float(x)))
    with np.errstate(all="ignore"):
        return x.astype(dtype)


def complex_part(x: Data, part: str) -> Data:
    return emit(part, x) if isinstance(x, Value) else np.asarray(getattr(x, part))
