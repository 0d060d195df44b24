"""``x[key]`` and ``x[key] = value``, where the array or the key holds a mask.

A mask in a key becomes the positions of all its elements, selected by that mask. The
key is then translated into one for the whole, which is indexed as any array is.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import SCALAR_OPS, PathStep, Shape, Value
from batchify._library.masks.aligning import broadcast, conform, operand
from batchify._library.masks.rules import rule
from batchify._library.numpy.accumulation import assign_rows, target_behind
from batchify._library.numpy.define import Array, as_array, astype
from batchify._library.numpy.indexing import assignable, fit, locate
from batchify._library.numpy.keys import are_adjacent, axes_used, is_basic, is_integer
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    all_of,
    extreme,
    length_of,
    masks_of,
    numbers_under,
    positions,
    selected,
    take_along,
    whole_of,
)
from batchify._tracing import (
    Data,
    Function,
    call_numpy,
    contents_of,
    data,
    fail_if,
    is_concrete,
    known_value,
    map_matrices,
    static_value,
    value_of,
    wrap,
)

_DEEPEST = 32  # How far `_in_shape` follows a chain of operations.


class _Translation(NamedTuple):
    """``x[key]`` is ``selected(whole[entries], masks)``.

    Attributes:
        picked: The masks of the axes that the arrays among `entries` give.
    """

    whole: Array
    entries: list[Any]
    masks: list[Mask]
    picked: list[Mask]


def _translate(x: Array, key: Any) -> _Translation:
    whole, masks = whole_of(x), masks_of(x)
    given = [
        entry if is_basic(entry) or is_integer(entry) else operand(entry)
        for entry in (key if isinstance(key, tuple) else (key,))
    ]
    unnamed = whole.ndim - sum(map(axes_used, given))
    if unnamed < 0:
        raise IndexError(f"too many indices for array: it is {whole.ndim}-dimensional")
    entries: list[Any] = []
    kept: list[Mask] = []
    axis, first_pick = 0, None
    for entry in given:
        if first_pick is None and not is_basic(entry):
            first_pick = len(kept)
        used = unnamed if entry is ... else axes_used(entry)
        if entry is None or entry is ...:
            entries.append(entry)
            kept += [None] if entry is None else masks[axis : axis + used]
        elif isinstance(entry, slice):
            entry, mask = _sliced(entry, masks[axis], whole.shape[axis])
            entries.append(entry)
            kept.append(mask)
        elif is_integer(entry) or entry.dtype != bool:
            entries.append(_position(entry, masks[axis], whole.shape[axis], axis))
        else:
            if not used:  # A single bool adds an axis, of length 1 or 0.
                whole, entry, used = np.expand_dims(whole, axis), entry[None], 1
                masks.insert(axis, None)
            span = slice(axis, axis + used)
            entries += _true_positions(entry, masks[span], whole.shape[span])
        axis += used
    kept += masks[axis:]
    places = [i for i, e in enumerate(entries) if not is_basic(e) and not is_integer(e)]
    if not places:
        return _Translation(whole, entries, kept, [])
    indices, picked = broadcast([entries[i] for i in places], IndexError)
    for i, index in zip(places, indices, strict=True):
        entries[i] = whole_of(index)
    at = first_pick if are_adjacent(entries) else 0
    return _Translation(whole, entries, [*kept[:at], *picked, *kept[at:]], picked)


def _true_positions(flags: Array, masks: list[Mask], shape: Any) -> list[Array]:
    if not isinstance(flags, Selection) and not any(masks) and flags.shape != shape:
        raise IndexError(
            f"boolean index of shape {flags.shape} did not match axes of shape {shape}"
        )
    flags = conform(flags, masks, shape, broadcasts=False, error=IndexError)
    flags = flags & all_of(masks) if any(masks) else flags
    mask = data.to_value(data.reshape(contents_of(flags), (flags.size,)))
    return [selected(grid.ravel(), [mask]) for grid in np.indices(shape)]


def _position(index: Any, mask: Mask, bound: int, axis: int) -> Any:
    """Where in the whole the elements lie that `index` asks for."""
    if mask is None and not isinstance(index, Selection):
        return index
    is_single, index = is_integer(index), operand(index)
    if index.dtype.kind not in "iu" and whole_of(index).size:
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    whole, length = astype(whole_of(index), np.int64), length_of(mask, bound)
    if mask is None and is_concrete(whole):
        known = known_value(whole)
        if known.min(initial=0) >= 0 and known.max(initial=0) < bound:
            return index
    outside = ((whole < -length) | (whole >= length)) & all_of(masks_of(index))
    fail_if(outside, IndexError, f"an index is out of bounds for axis {axis}")
    whole = call_numpy(np.where, whole < 0, whole + length, whole)
    if mask is None:
        whole = np.clip(whole, 0, max(bound - 1, 0))
    else:
        whole = as_array(take_along(positions(mask), 0, whole))
    return whole[()] if is_single else selected(whole, masks_of(index))


def _sliced(taken: slice, mask: Mask, bound: int) -> tuple[slice, Mask]:
    """A slice for the whole, and the mask of what that gives."""
    step = static_value(taken.step, "the step of a slice")
    start, stop = taken.start, taken.stop
    step = 1 if step is None else operator.index(step)
    given_ends = [x for x in (start, stop) if x is not None]
    if mask is None and all(known_value(x) is not None for x in given_ends):
        return map_matrices(known_value, taken), None
    if not step:
        raise ValueError("slice step cannot be zero")
    length, backwards = length_of(mask, bound), step < 0
    chosen: Array = np.True_ if mask is None else wrap(mask)
    if start is not None or stop is not None or abs(step) > 1:
        rank = numbers_under(mask, bound)
        ends = (length - 1, -1) if backwards else (0, length)
        start, stop = (
            end if x is None else _within(x, length, backwards)
            for x, end in zip((start, stop), ends, strict=True)
        )
        ahead = start - rank if backwards else rank - start
        chosen = chosen & (ahead >= 0) & (rank > stop if backwards else rank < stop)
        if abs(step) > 1:
            chosen = chosen & (ahead % abs(step) == 0)
    way = slice(None, None, -1 if backwards else None)
    return way, value_of(chosen[way])


def _within(end: Any, length: Any, backwards: bool) -> Any:
    """An end of a slice as Python takes it, counted from the front and clipped."""
    if as_array(end).dtype.kind not in "biu" or as_array(end).ndim:
        raise TypeError("slice indices must be integers or None")
    end = astype(end, np.int64)
    end = call_numpy(np.where, end < 0, end + length, end)
    return np.clip(end, -1, length - 1) if backwards else np.clip(end, 0, length)


@rule("operator", "getitem")
def getitem(_: Function, x: Array, key: Any) -> Array:
    whole, entries, masks, _picked = _translate(x, key)
    return selected(whole[tuple(entries)], masks)


@rule("operator", "setitem")
def setitem(_: Function, x: Array, key: Any, value: Any) -> None:
    x._view.require_writeable()
    whole, entries, masks, picked = _translate(x, key)
    old = as_array(whole[tuple(entries)])
    if (array := operand(value)).ndim:
        value = conform(array, masks, old.shape, broadcasts=True)
    value = wrap(fit(assignable(value, whole.dtype), old.shape))
    new = contents_of(np.where(all_of(masks), value, old))
    place = locate(whole, [known_value(e) if is_concrete(e) else e for e in entries])
    view, rows = place.view._view, place.rows
    if rows is None:
        return view.write(new)
    new = data.transpose(new, tuple(np.argsort(place.order).tolist()))
    if data.takes_all_rows(rows, len(place.view)):
        if isinstance(new, Value) and new.size == whole.size and new.ndim < whole.ndim:
            new = _in_shape(new, whole.shape, {})
        return view.write(data.reshape(new, place.view.shape))
    if target_behind(whole):  # A position that is left out repeats none that is not.
        flags = [
            (all_of([mask, *[None] * later]), 2)
            for later, mask in enumerate(reversed(picked))
            if mask
        ]
        return assign_rows(place.view, rows, new, [*place.indices, *flags])
    if not any(picked) or _are_distinct(rows):
        return view.write(new, rows)
    return view.write(_scattered(view.read(), rows, new, all_of(picked)))


def _are_distinct(rows: Data) -> bool:
    return not isinstance(rows, Value) and np.unique(rows).size == rows.size


def _in_shape(x: Value, shape: Shape, done: dict[Value, Data], depth: int = 0) -> Data:
    """``x.reshape(shape)``, with the elementwise work before it done in that shape.

    A mask of several axes flattens them, and a kernel is faster without the reshapes.
    """
    if x not in done:
        node = x.node if depth < _DEEPEST else None
        if node and node.op == "reshape":
            done[x] = data.reshape(node.inputs[0], shape)
        elif node and node.op == "broadcast" and not node.inputs[0].shape:
            done[x] = data.broadcast(node.inputs[0], shape)
        elif node and (node.op in SCALAR_OPS or node.op in ("select", "cast")):
            inputs = [_in_shape(each, shape, done, depth + 1) for each in node.inputs]
            done[x] = data.emit(node.op, *inputs, **node.attrs)
        else:
            done[x] = data.reshape(x, shape)
    return done[x]


def _scattered(target: Data, rows: Data, new: Data, is_selected: Array) -> Data:
    """A position that is left out may equal a selected one, so it gets a spare row."""
    count, *rest = target.shape
    rows = contents_of(np.where(is_selected, wrap(rows), count))
    roomy = data.concatenate([target, np.zeros((1, *rest), target.dtype)], 0)
    written = data.update(
        roomy,
        data.reshape(new, (rows.size, *rest)),
        [data.reshape(rows, (rows.size,))],
        (PathStep("gather"),),
    )
    return data.take_ranges(written, tuple(map(range, target.shape)))


@rule("numpy", "take")
def take(_: Function, a: Any, indices: Any, axis: Any = None) -> Array:
    a, indices = operand(a), operand(indices)
    if axis is None:
        a, axis = a.flatten(), 0
    indices = indices.astype(np.int64, copy=False) if indices.dtype == bool else indices
    return a[(slice(None),) * range(a.ndim)[axis] + (indices,)]


_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


@rule("numpy", "add.at subtract.at multiply.at divide.at maximum.at minimum.at")
def at(function: Any, a: Array, indices: Any, b: Any, /) -> Any:
    """What is left out is applied too, with a value that changes nothing."""
    if isinstance(a, Selection):
        return NotImplemented
    whole, entries, masks, _picked = _translate(a, indices)
    if whole is not a:
        return NotImplemented
    blank = wrap(np.broadcast_to(False, whole.shape))
    b = operand(b)
    b = conform(b, masks, blank[tuple(entries)].shape, broadcasts=True)
    name = function.__self__.__name__
    neutral = (
        _NEUTRAL[name] if name in _NEUTRAL else extreme(b.dtype, name == "minimum")
    )
    b = np.where(all_of(masks), b, np.array(neutral, b.dtype))
    return call_numpy(function, whole, tuple(entries), b)


@rule("numpy", "take_along_axis")
def take_along_axis(_: Function, arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, indices = operand(arr), operand(indices)
    if axis is None or arr.ndim != indices.ndim:
        return NotImplemented
    key = list(call_numpy(np.ix_, *(call_numpy(np.arange, n) for n in arr.shape)))
    key[axis] = indices
    return arr[tuple(key)]
