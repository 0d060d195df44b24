"""NumPy's indexing, applied to the batch axes alone and checked on every device."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._data.item_type import LeafType
from batchify._data.ragged import Ragged
from batchify._data.storage import Storage
from batchify._devices import (
    CPU,
    Array,
    adopt,
    arithmetic_device,
    array_module,
    fresh_copy,
    is_opencl,
    move,
    on_device,
)
from batchify._ir import Shape


def select(storage: Storage, index: tuple[Any, ...]) -> tuple[Storage, bool]:
    """The chosen items, and whether they are a view of the same memory."""
    item_type, leaves, shape, device = storage
    home = arithmetic_device(device) if leaves else CPU
    with on_device(home):
        steps = checked_steps(index, shape, home)
        is_view = not any(map(_is_array, steps))
        if leaves:
            leaves = tuple(_take(leaf, steps) for leaf in leaves)
            if not is_view:
                leaves = tuple(
                    x.converted(fresh_copy) if isinstance(x, Ragged) else x
                    for x in leaves
                )
            shape = leaves[0].shape[: leaves[0].ndim - len(item_type.types[0].shape)]
        else:
            shape = _take(np.broadcast_to(False, shape), steps).shape
    return Storage(item_type, leaves, shape, device), is_view


def unpack(stack: Array, type: LeafType) -> list[Any]:
    """Each item's own copy of its row of a stack, on the host."""
    if isinstance(stack, Ragged):
        return stack.unpack()
    stack = move(stack, CPU)
    if type.kind == "python":
        return list(stack.tolist())
    if type.kind == "scalar":
        return list(stack)
    if not type.shape:  # To iterate would give scalars.
        return [np.array(number, type.dtype) for number in stack]
    return list(map(np.ndarray.copy, stack.astype(type.dtype, copy=False)))


def _take(leaf: Array, steps: list[Any]) -> Array:
    if isinstance(leaf, Ragged) or is_opencl(leaf):
        return leaf[(*steps, ...)]
    if len(steps) == 1 and _is_array(steps[0]) and leaf.flags.c_contiguous:
        return leaf.take(steps[0], axis=0)  # Several times faster than leaf[steps].
    return leaf[(*steps, ...)]


def _is_array(step: Any) -> bool:
    return hasattr(step, "dtype")


def _as_step(step: Any) -> Any:
    """None, ``...``, a slice, an int, or an array of integers or bools."""
    if step is None or step is ... or isinstance(step, slice):
        return step
    array = adopt(step, "the index")
    if array is not None and is_opencl(array) and array.dtype == np.int8:
        raise IndexError(
            "The index is a PyOpenCL array of int8, as its comparisons give, so it "
            "could be a mask or positions. For a mask, pass its .view(bool)."
        )
    if array is None and isinstance(step, list | tuple | range):
        array = np.asarray(step, None if step else np.int64)
    elif array is None and hasattr(step, "__array__"):
        array = np.asarray(step)
    if array is None:
        if not isinstance(step, bool) and hasattr(step, "__index__"):
            return operator.index(step)
    elif array.ndim == 0 and array.dtype.kind in "iu":
        return int(array)
    elif array.ndim > 0 and array.dtype.kind in "biu":
        return array
    found = type(step).__name__ if array is None else f"{array.dtype} values"
    raise IndexError(
        "A batch is indexed by a field's name, or by integers, slices, None and arrays "
        f"of integers or bools, not by {found}."
    )


def _axes_used(step: Any) -> int:
    if step is None or step is ...:
        return 0
    return int(step.ndim) if _is_array(step) and step.dtype.kind == "b" else 1


def checked_steps(index: Sequence[Any], shape: Shape, device: str) -> list[Any]:
    """The steps with no ``...`` or mask left. CuPy would wrap a bad index around."""
    steps = list(map(_as_step, index))
    spare = len(shape) - sum(map(_axes_used, steps))
    if spare < 0:
        raise IndexError(
            f"Too many indices for a batch of shape {shape}. They choose items: to "
            "index inside the items, use .arrays or a batched function."
        )
    if sum(step is ... for step in steps) > 1:
        raise IndexError("An index can hold only one ellipsis (...).")
    checked: list[Any] = []
    axis = 0
    for step in steps:
        if step is ...:
            checked += [slice(None)] * spare
            axis += spare
        elif not _is_array(step):
            if isinstance(step, int):
                _require_inside(step, shape, axis)
            checked.append(step)
        elif step.dtype.kind == "b":
            if step.shape != shape[axis : axis + step.ndim]:
                raise IndexError(
                    f"A mask of shape {step.shape} does not fit axis {axis} of a batch "
                    f"of shape {shape}."
                )
            checked += array_module(device).nonzero(move(step, device))
        else:
            step = move(step, device)
            for extreme in (step.min(), step.max()) if step.size else ():
                _require_inside(int(extreme), shape, axis)
            checked.append(step.astype(np.int64, copy=False))
        axis += _axes_used(step)
    return checked


def _require_inside(index: int, shape: Shape, axis: int) -> None:
    if not -shape[axis] <= index < shape[axis]:
        raise IndexError(
            f"Index {index} is out of range for axis {axis} of batch shape {shape}."
        )
