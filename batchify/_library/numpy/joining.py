"""Functions that build an array from pieces or copies of others."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from batchify._library.numpy.define import Array, as_array, astype, defines
from batchify._library.numpy.selection import refuse_varying, selections_in
from batchify._library.numpy.shapes import along, reshaped
from batchify._tracing import (
    BatchedMatrix,
    as_matrix,
    call_numpy,
    contents_of,
    data,
    map_matrices,
    refuse_argument,
    stand_in,
    static_value,
    wrap,
)
from batchify._tracing.registry import register_substitute


@defines(np.concatenate, operands="*arrays")
def concatenate(arrays: list[Array], axis: int | None = 0, out: None = None) -> Array:
    if axis is None:
        arrays, axis = [np.ravel(a) for a in arrays], 0
    return wrap(data.concatenate(list(map(contents_of, arrays)), axis % arrays[0].ndim))


@defines(np.stack, operands="*arrays")
def stack(arrays: list[Array], axis: int = 0) -> Array:
    shape = list(arrays[0].shape)
    shape.insert(axis % (len(shape) + 1), 1)
    return concatenate([reshaped(a, tuple(shape)) for a in arrays], axis)


@defines(np.hstack, operands="*tup")
def hstack(tup: list[Array]) -> Array:
    return concatenate([_with_rank(a, 1) for a in tup], int(tup[0].ndim > 1))


@defines(np.vstack, operands="*tup")
def vstack(tup: list[Array]) -> Array:
    return concatenate([_with_rank(a, 2) for a in tup], 0)


@defines(np.dstack, operands="*tup")
def dstack(tup: list[Array]) -> Array:
    return concatenate([np.atleast_3d(a) for a in tup], 2)


@defines(np.column_stack, operands="*tup")
def column_stack(tup: list[Array]) -> Array:
    return concatenate([a if a.ndim > 1 else reshaped(a, (a.size, 1)) for a in tup], 1)


def _with_rank(a: Array, ndim: int) -> Array:
    return reshaped(a, (1,) * (ndim - a.ndim) + a.shape)


@defines(np.block, nested="arrays")
def block(result: Array, arrays: Any) -> Array:
    def depth(piece: Any) -> int:
        return 1 + depth(piece[0]) if isinstance(piece, list) else 0

    def join(piece: Any) -> Array:
        if isinstance(piece, list):
            return concatenate(list(map(join, piece)), -depth(piece))
        return _with_rank(astype(piece, result.dtype), result.ndim)

    return join(arrays)


@defines(np.append, operands="arr values")
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def positions_in(a: Array, start: int = 0) -> Any:
    return np.arange(start, start + a.size).reshape(a.shape)


@defines(np.insert, operands="arr values")
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    picks = np.insert(positions_in(arr), obj, positions_in(values, arr.size), axis)
    return concatenate([arr, values], None)[picks]


def delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    """``np.delete``, where each item loses equally many."""
    arr, axis = as_array(arr), static_value(axis, "the axis of numpy.delete")
    if axis is None:
        arr, axis = arr.ravel(), 0
    axis = normalize_axis_index(axis, arr.ndim)
    length, order = arr.shape[axis], "F" if arr.flags.fnc else "C"
    if isinstance(obj, BatchedMatrix) and obj.size == 1 and obj.dtype != bool:
        kept = np.arange(length - 1)
        gone = as_array(np.arange(length))[as_array(obj).reshape(())]
        return along(arr, axis, kept + (kept >= gone)).copy(order)
    gone = static_value(obj, "what np.delete removes")
    rest = along(arr, axis, np.delete(np.arange(length), gone))
    return rest.copy(order) if np.size(gone) == 1 else rest  # As NumPy lays it out.


@defines(np.tile, arrays="A")
def tile(result: Array, A: Array, reps: Any) -> Array:
    lengths = _with_rank(A, result.ndim).shape
    once = reshaped(A, tuple(n for length in lengths for n in (1, length)))
    pairs = zip(result.shape, lengths, strict=True)
    return np.broadcast_to(once, [n for total, m in pairs for n in (total // m, m)])


@defines(np.repeat, arrays="a")
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    if axis is None or not a.ndim:
        a, axis = a.ravel(), 0
    if np.size(repeats) > 1:
        return along(a, axis, np.repeat(np.arange(a.shape[axis]), repeats))
    after = axis % a.ndim + 1
    shape = (*a.shape[:after], int(np.ravel(repeats)[0]), *a.shape[after:])
    return np.broadcast_to(np.expand_dims(a, after), shape)


@defines(np.resize, arrays="a", ignore="new_shape")
def resize(result: Array, a: Array) -> Array:
    return a.ravel()[np.arange(result.size) % a.size] if a.size else result


@defines(np.roll, arrays="a shift")
def roll(a: Array, shift: Array, axis: Any = None) -> Array:
    if axis is None:
        a, axis = a.ravel(), 0
    shifts, axes = np.broadcast_arrays(shift, axis)
    for step, along_axis in zip(shifts.ravel(), np.asarray(axes).flat, strict=True):
        length = a.shape[along_axis]
        if isinstance(step, np.generic):
            cut = -int(step) % length
            parts = [along(a, along_axis, s) for s in (slice(cut, None), slice(cut))]
            a = concatenate(parts, int(along_axis))
        else:
            taken = (np.arange(length) - astype(step, np.int64)) % length
            a = np.take(a, taken, along_axis, mode="clip")
    return a


@defines(np.pad, arrays="array", operands="constant_values")
def pad(
    array: Array, pad_width: Any, mode: Any = "constant", constant_values: Array = 0
) -> Array:
    """Modes: constant, edge, reflect, symmetric and wrap."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        refuse_argument(np.pad, f"mode={mode!r}")
    if isinstance(pad_width, dict):
        by_axis = {axis % array.ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(i, 0), 2) for i in range(array.ndim)]
    fills = np.broadcast_to(astype(constant_values, array.dtype), (array.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2))):
        if mode == "constant":
            before, after = (
                np.broadcast_to(
                    as_array(fill), (*array.shape[:axis], n, *array.shape[axis + 1 :])
                )
                for fill, n in zip(fills[axis], widths, strict=True)
            )
            array = concatenate([before, array, after], axis)
        else:
            array = along(
                array, axis, np.pad(np.arange(array.shape[axis]), widths, mode)
            )
    return array


class _Concatenator:
    """``np.r_`` or ``np.c_``. The real one, run on positions, says what goes where."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Array:
        if next(selections_in(key), None) is not None:
            return self._join_selections(key if isinstance(key, tuple) else (key,))
        pieces = [
            static_value(piece, "a range in np.r_")
            if isinstance(piece, slice)
            else piece
            for piece in (key if isinstance(key, tuple) else (key,))
        ]
        model = self._real[map_matrices(stand_in, tuple(pieces))]
        as_matrix(model)  # Refuses np.matrix.
        directives = [piece for piece in pieces if isinstance(piece, str)]
        arrays = [
            astype(np.r_[piece] if isinstance(piece, slice) else piece, model.dtype)
            for piece in pieces[len(directives) :]
        ]
        starts = np.cumsum([0, *(a.size for a in arrays)])
        picks = self._real[(*directives, *map(positions_in, arrays, starts))]
        flat = concatenate(arrays, None)
        in_order = np.array_equal(picks.ravel(), np.arange(picks.size))
        return call_numpy(
            np.copy, flat.reshape(picks.shape) if in_order else flat[picks]
        )

    def _join_selections(self, pieces: tuple[Any, ...]) -> Array:
        if any(isinstance(piece, str | slice) for piece in pieces):
            refuse_varying("a range or a directive in np.r_ or np.c_")
        # As in NumPy, a Python number takes the dtype of the arrays.
        arrays: list[Array] = list(map(as_matrix, pieces))
        dtype = np.result_type(
            *(stand_in(x) if x._kind == "python" else x.dtype for x in arrays)
        )
        arrays = [np.atleast_1d(as_array(x)).astype(dtype) for x in arrays]
        return (np.concatenate if self._real is np.r_ else np.column_stack)(arrays)


register_substitute("r_", _Concatenator(np.r_))
register_substitute("c_", _Concatenator(np.c_))
