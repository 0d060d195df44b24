"""``x[key]`` and ``x[key] = value``: basic, fancy, masked and traced."""

import math
import operator
import warnings
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import Value
from batchify._numpy_api.define import Array, as_array, astype, make, store
from batchify._numpy_api.operators import require_integer
from batchify._numpy_api.selection import Selection
from batchify._tracing import (
    BatchedMatrix,
    as_matrix,
    data,
    fail_if,
    implements,
    is_concrete,
    known_value,
    refuse,
    user_source,
    value_of,
    wrap,
)
from batchify._tracing.convert import contents_of, map_matrices, matrices_in, stand_in
from batchify._tracing.matrix import view_of
from batchify._tracing.trace import Data
from batchify._tracing.views import Gather, Reshape, Slice, Step, Transpose


class _Place(NamedTuple):
    """What a key picks: `view`, then the rows `rows` of it if the key is fancy."""

    view: BatchedMatrix
    rows: Data | None = None
    position: int = 0  # Where the axes of `rows` go in the result.

    @property
    def order(self) -> data.Shape:
        """The result's axes, as axes of the gathered rows."""
        assert self.rows is not None
        own = self.rows.ndim
        rest = range(own, own + self.view.ndim - 1)
        return (*rest[: self.position], *range(own), *rest[self.position :])


@implements(operator.getitem)
def getitem(x: BatchedMatrix, key: Any) -> Array:
    entries = _entries(key, resolve_masks=True)
    if any(map(_is_traced_mask, entries)):
        view, mask, trailing = _masked(x, entries)
        whole = wrap(value_of(view), "array")
        return Selection(whole, mask, trailing, user_source())
    model = _rehearse(x, entries)
    place = _locate(x, entries)
    if place.rows is not None:
        rows = data.gather(place.view._read(), place.rows)
        kind: Any = "array" if isinstance(model, np.ndarray) else "scalar"
        return make(data.transpose(rows, place.order), kind)
    return place.view if isinstance(model, np.ndarray) else make(place.view._read())


@implements(operator.setitem)
def setitem(x: BatchedMatrix, key: Any, value: Any) -> None:
    x._view.require_writeable()
    entries = _entries(key, resolve_masks=False)
    if any(map(_is_traced_mask, entries)) and _fits_any_length(x, entries, value):
        view, mask, trailing = _masked(x, entries)
        selection = Selection(view, mask, trailing, user_source())
        new = _fit(assignable(selection._align(value), x.dtype), view.shape)
        store(view, np.where(selection._spread_mask(), wrap(new), view))
        return
    entries = _entries(tuple(entries), resolve_masks=True)
    model = _rehearse(x, entries)
    if not isinstance(model, np.ndarray):
        np.empty(1, x.dtype)[0] = map_matrices(stand_in, value)
    new = _fit(assignable(value, x.dtype), np.shape(model))
    place = _locate(x, entries)
    if place.rows is not None:
        gathered = data.transpose(new, tuple(np.argsort(place.order).tolist()))
        new = data.scatter(place.view._read(), place.rows, gathered)
    place.view._view.write(new)


def assignable(value: Any, dtype: np.dtype[Any], *, warn: bool = True) -> Data:
    """`value` in `dtype`. Arrays wrap around silently, but numbers must fit."""
    if all(map(is_concrete, matrices_in(value))):
        real = map_matrices(known_value, value)
        converted = np.empty(np.shape(real), dtype)
        converted[...] = real
        return converted
    x = as_matrix(value)
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        if x._kind == "python":
            raise TypeError(f"a complex number cannot be assigned to {dtype}")
        if warn:
            warn_of_lost_imaginary_part()
    is_checked = x._kind == "python" or (x._kind == "scalar" and dtype.kind == "i")
    if is_checked and dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        require_integer(x.real, dtype)
    return data.cast(x._read(), dtype)


def warn_of_lost_imaginary_part() -> None:
    file, line, _ = user_source() or ("<unknown>", 0, "")
    message = "Casting complex values to real discards the imaginary part"
    warnings.warn_explicit(message, np.exceptions.ComplexWarning, file, line)


def _fit(value: Data, shape: data.Shape) -> Data:
    """Broadcast as assignment does, which also drops leading axes of length one."""
    spare = max(value.ndim - len(shape), 0)
    kept = value.shape[spare:]
    pairs = zip(reversed(kept), reversed(shape), strict=False)
    if math.prod(value.shape[:spare]) != 1 or any(n not in (1, m) for n, m in pairs):
        raise ValueError(
            f"could not broadcast input array from shape {value.shape} into shape {shape}"
        )
    return data.broadcast(data.reshape(value, kept), shape)


def _entries(key: Any, *, resolve_masks: bool) -> list[Any]:
    """One entry for each part of the key: real where it is known, else traced."""
    entries = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, slice):
            entry = map_matrices(_slice_bound, entry)
        elif next(matrices_in(entry), None) is not None:
            entry = as_matrix(entry)
            if is_concrete(entry) or (entry.dtype == bool and resolve_masks):
                known = known_value(entry)
                entry = entry if known is None else known
        entries.append(entry)
    return entries


def _slice_bound(bound: BatchedMatrix) -> Any:
    known = known_value(bound)
    if known is None:
        refuse(
            "the bounds of this slice differ from item to item",
            "For a fixed length use x[start + np.arange(length)]; otherwise mask: "
            "np.where(np.arange(len(x)) < stop, x, 0.0).",
        )
    return known


def _is_traced_mask(entry: Any) -> bool:
    return isinstance(entry, BatchedMatrix) and entry.dtype == bool


def _rehearse(x: BatchedMatrix, entries: list[Any]) -> Any:
    """Index a real array of this shape, for NumPy's own errors and result."""
    blank = np.ndarray(x.shape, bool, b"\0", strides=(0,) * x.ndim)
    return blank[map_matrices(stand_in, tuple(entries))]


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice)


def _is_integer(entry: Any) -> bool:
    if isinstance(entry, BatchedMatrix):
        return entry._kind != "array" and entry.dtype != bool
    return hasattr(entry, "__index__") and not isinstance(
        entry, bool | np.bool_ | np.ndarray
    )


def _fits_any_length(x: BatchedMatrix, entries: list[Any], value: Any) -> bool:
    """Whether an assignment can leave its mask traced. If not, the mask must be shared."""
    masks = list(filter(_is_traced_mask, entries))
    if any(value_of(mask).batched for mask in masks):
        return True
    simple = all(_is_basic(e) or e is masks[0] for e in entries)
    return simple and not as_matrix(value).shape


def _masked(x: BatchedMatrix, entries: list[Any]) -> tuple[Array, Value, int]:
    """The view that a traced mask picks from, the mask, and the axes after its own."""
    at = next(i for i, entry in enumerate(entries) if _is_traced_mask(entry))
    mask = entries[at]
    picking = [i for i, entry in enumerate(entries) if not _is_basic(entry)]
    alone = all(_is_integer(entries[i]) for i in picking if i != at)
    if not alone or picking[-1] - picking[0] >= len(picking):
        refuse(
            "the length of x[mask] differs from item to item",
            "Keep the shape and select instead: np.where(mask, x, 0.0).",
        )
    _rehearse(x, entries)
    spelled = _spell_out(x, entries)
    at = next(i for i, entry in enumerate(spelled) if entry is mask)
    trailing = sum(map(_is_basic, spelled[at + 1 :]))
    spelled[at : at + 1] = [slice(None)] * mask.ndim
    return _locate(x, spelled).view, value_of(mask), trailing


def _spell_out(x: BatchedMatrix, entries: list[Any]) -> list[Any]:
    """The entries with a slice for each axis that they leave out."""

    def axes_used(entry: Any) -> int:
        if entry is None or entry is ...:
            return 0
        if isinstance(entry, slice) or _is_integer(entry):
            return 1
        array = as_matrix(entry)
        return array.ndim if array.dtype == bool else 1

    at = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    missing = x.ndim - sum(map(axes_used, entries))
    return [*entries[:at], *[slice(None)] * missing, *entries[at + 1 :]]


def _locate(x: BatchedMatrix, entries: list[Any]) -> _Place:
    ranges: list[range] = []
    shape: list[int] = []
    indices: dict[int, Array] = {}  # By the axis of `shape` that they index.
    picked_at: list[int] = []
    is_fancy = False
    for entry in _spell_out(x, entries):
        axis = len(ranges)
        if not _is_basic(entry):
            picked_at.append(len(shape))
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice):
            ranges.append(range(x.shape[axis])[entry])
            shape.append(len(ranges[-1]))
        elif _is_integer(entry) and is_concrete(entry):
            at = range(x.shape[axis])[entry]
            ranges.append(range(at, at + 1))
        elif (index := as_matrix(entry)).dtype == bool:
            is_fancy = True
            ranges += map(range, index.shape)
            mask = np.atleast_1d(known_value(index))
            for length, taken in zip(mask.shape, mask.nonzero(), strict=True):
                indices[len(shape)] = taken
                shape.append(length)
        else:
            is_fancy |= not _is_integer(entry)
            indices[len(shape)] = checked_index(index, x.shape[axis], axis)
            ranges.append(range(x.shape[axis]))
            shape.append(x.shape[axis])
    steps: list[Step] = [Slice(tuple(ranges)), Reshape(tuple(shape))]
    if not indices:
        return _Place(view_of(x, tuple(shape), *steps))

    others = [axis for axis in range(len(shape)) if axis not in indices]
    rest = tuple(shape[axis] for axis in others)
    length = math.prod(shape[axis] for axis in indices)
    steps += [Transpose((*indices, *others)), Reshape((length, *rest))]
    rows = None
    for axis, index in indices.items():
        rows = index if rows is None else rows * shape[axis] + index
    if not is_fancy:
        return _Place(view_of(x, rest, *steps, Gather(contents_of(rows))))
    picking = [i for i, entry in enumerate(entries) if not _is_basic(entry)]
    adjacent = picking[-1] - picking[0] < len(picking)
    view = view_of(x, (length, *rest), *steps)
    return _Place(view, contents_of(rows), picked_at[0] if adjacent else 0)


def checked_index(index: Any, length: int, axis: int = 0) -> Array:
    """Positions from 0 to `length`. Negative ones wrap; others outside fail the item."""
    index = as_array(index)
    if _is_position(contents_of(index), length):
        return index
    outside = (index < -length) | (index >= length)
    problem = f"an index is out of bounds for axis {axis} with size {length}"
    fail_if(outside, IndexError, problem)
    index = astype(index, np.int64)
    return np.where(index < 0, index + length, index)


def _is_position(index: Data, length: int) -> bool:
    """Whether `index` comes from an ``argmax`` or ``argmin`` that must be in range."""
    node = index.node if isinstance(index, Value) else None
    if node is None or node.op != "reduce" or not node.attrs["kind"].startswith("arg"):
        return False
    return bool(node.inputs[0].shape[node.attrs["axes"][0]] <= length)
