"""Takes the key of ``x[key]`` apart, into one entry for each thing between commas."""

from typing import Any, NoReturn

import numpy as np

from batchify._ir import Value, fixed_difference
from batchify._library.numpy.define import Array, as_array, astype
from batchify._library.numpy.selection import may_vary
from batchify._library.numpy.shapes import moveaxis
from batchify._tracing import (
    BatchedMatrix,
    as_matrix,
    contents_of,
    current_trace,
    fail_if,
    is_concrete,
    known_value,
    map_matrices,
    matrices_in,
    refuse,
    stand_in,
    value_of,
    view_of,
    wrap,
)
from batchify._tracing.views import Gather


def parse_key(
    x: BatchedMatrix, key: Any, *, resolve_masks: bool
) -> tuple[BatchedMatrix, list[Any]]:
    """The array to index and the entries: real where they are known, else traced.

    A window that starts at a traced position has already been taken from that array.
    """
    given = key if isinstance(key, tuple) else (key,)
    entries = [_simplified(entry, resolve_masks) for entry in given]
    for i, entry in enumerate(entries):
        if isinstance(entry, slice) and next(matrices_in(entry), None) is not None:
            rehearse(x, [slice(None) if isinstance(e, slice) else e for e in entries])
            if (window := _window(x, _first_axis(x, entries, i), entry)) is not None:
                x, entries[i] = window, slice(None)
            elif not all(may_vary(end, "this slice") for end in matrices_in(entry)):
                _refuse_slice()
    return x, entries


def _first_axis(x: BatchedMatrix, entries: list[Any], position: int) -> int:
    """The first axis of `x` that the entry at `position` indexes."""
    if any(entry is ... for entry in entries[:position]):
        return x.ndim - sum(map(axes_used, entries[position:]))
    return sum(map(axes_used, entries[:position]))


def _simplified(entry: Any, resolve_masks: bool) -> Any:
    if isinstance(entry, slice):
        return map_matrices(_slice_bound, entry)
    if next(matrices_in(entry), None) is None:
        return entry
    entry = as_matrix(entry)
    if is_concrete(entry) or (entry.dtype == bool and resolve_masks):
        known = known_value(entry)
        return entry if known is None else known
    return entry


def _slice_bound(bound: BatchedMatrix) -> Any:
    if bound.dtype.kind not in "biu" or bound.shape:
        raise TypeError("slice indices must be integers or None")
    known = known_value(bound)
    return bound if known is None else known


def _window(x: BatchedMatrix, axis: int, taken: slice) -> Array:
    """The view ``x[i : i + length]`` on `axis`, for a traced ``i``, or else None."""
    start, stop, step = taken.start, taken.stop, 1 if taken.step is None else taken.step
    if start is None or stop is None or not is_concrete(step) or step < 1:
        return None
    length, size = _slice_length(value_of(start), value_of(stop)), x.shape[axis]
    if length is None or not 0 <= length <= size:
        return None
    start, stop = astype(start, np.int64), astype(stop, np.int64)
    low, high = current_trace().ranges.bounds(value_of(start))
    if low < 0 or high > size - length:
        current_trace().prefer_known(value_of(start), "a slice may be cut short")
    overhangs = (start < -size) | (start > size - length)
    stops_at_front = (start < 0) & (start >= -length)  # As ``x[-2:0]``, which is empty.
    overflowed = stop - start != length
    cut_short = overhangs | stops_at_front | overflowed
    problem = f"a slice of length {length} does not fit in axis {axis} with size {size}"
    fail_if(cut_short, IndexError, problem)
    rows = np.where(start < 0, start + size, start) + np.arange(0, length, step)
    x = moveaxis(x, axis, 0)
    window = Gather(contents_of(rows), x._view.layout()[:length:step])
    return moveaxis(view_of(x, window.layout.shape, window), 0, axis)


def _slice_length(start: Value, stop: Value) -> int | None:
    """Reads shared values only if they matter, since the trace then depends on them."""

    def constant(value: Value) -> int | None:
        node = value.made_by("constant")
        return int(node.attrs["value"]) if node else None

    def shared(value: Value) -> int | None:
        known = known_value(wrap(value))
        return None if known is None else int(known)

    length = fixed_difference(stop, start, constant)
    return fixed_difference(stop, start, shared) if length is None else length


def _refuse_slice() -> NoReturn:
    refuse(
        "the length of this slice differs from item to item",
        "For a fixed length use x[start + np.arange(length)]; otherwise mask: "
        "np.where(np.arange(len(x)) < stop, x, 0.0).",
    )


def rehearse(x: BatchedMatrix, entries: list[Any]) -> Any:
    """Index a real array of this shape, for NumPy's own errors and result."""
    blank = np.ndarray(x.shape, bool, b"\0", strides=(0,) * x.ndim)
    return blank[map_matrices(stand_in, tuple(entries))]


def varies_in_length(entry: Any) -> bool:
    """Whether it is a traced mask, or a slice that is no window."""
    if isinstance(entry, slice):
        return next(matrices_in(entry), None) is not None
    return isinstance(entry, BatchedMatrix) and entry.dtype == bool


def is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice)


def is_integer(entry: Any) -> bool:
    if isinstance(entry, BatchedMatrix):
        return entry._kind != "array" and entry.dtype != bool
    is_array = isinstance(entry, bool | np.bool_ | np.ndarray)
    return hasattr(entry, "__index__") and not is_array


def are_adjacent(entries: list[Any]) -> bool:
    """Whether no slice, None or ellipsis lies between the other entries."""
    picking = [i for i, entry in enumerate(entries) if not is_basic(entry)]
    return picking[-1] - picking[0] < len(picking)


def axes_used(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    if isinstance(entry, slice) or is_integer(entry):
        return 1
    array = as_matrix(entry)
    return array.ndim if array.dtype == bool else 1


def spell_out(x: BatchedMatrix, entries: list[Any]) -> list[Any]:
    """The entries with a slice for each axis that they leave out."""
    at = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    missing = x.ndim - sum(map(axes_used, entries))
    return [*entries[:at], *[slice(None)] * missing, *entries[at + 1 :]]


def checked_index(index: Any, length: int, axis: int = 0) -> Array:
    """Positions from 0 to `length`. Negative ones wrap; the rest fail the item."""
    index = as_array(index)
    contents = contents_of(index)
    if isinstance(contents, Value):
        low, high = current_trace().ranges.bounds(contents)
        if low >= 0 and high < length:
            return astype(index, np.int64)
    elif not contents.size or 0 <= contents.min() <= contents.max() < length:
        return astype(index, np.int64)
    outside = (index < -length) | (index >= length)
    problem = f"an index is out of bounds for axis {axis} with size {length}"
    fail_if(outside, IndexError, problem)
    index = astype(index, np.int64)
    return np.where(index < 0, index + length, index)
