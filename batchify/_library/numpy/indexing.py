"""``x[key]`` and ``x[key] = value``: basic, fancy, masked and traced."""

import math
import operator
import warnings
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import Shape
from batchify._library.numpy.accumulation import Indices, assign_rows, target_behind
from batchify._library.numpy.define import Array, make
from batchify._library.numpy.keys import (
    are_adjacent,
    checked_index,
    is_basic,
    is_integer,
    parse_key,
    rehearse,
    spell_out,
    varies_in_length,
)
from batchify._library.numpy.operators import require_integer
from batchify._library.numpy.selection import call_masked, selections_in
from batchify._tracing import (
    BatchedMatrix,
    Data,
    as_matrix,
    contents_of,
    data,
    implements,
    is_concrete,
    known_value,
    map_matrices,
    matrices_in,
    stand_in,
    user_source,
    value_of,
    view_of,
)
from batchify._tracing.trace import StridedModel
from batchify._tracing.views import Gather, Reshape, Slice, Step, Transpose, layout_like


class _Place(NamedTuple):
    """What a key picks: `view`, then the rows `rows` of it if the key is fancy."""

    view: BatchedMatrix
    rows: Data | None = None
    position: int = 0  # Where the axes of `rows` go in the result.
    indices: Indices = ()  # Those that make up `rows`.

    @property
    def order(self) -> Shape:
        """The result's axes, as axes of the gathered rows."""
        assert self.rows is not None
        own = self.rows.ndim
        rest = range(own, own + self.view.ndim - 1)
        return (*rest[: self.position], *range(own), *rest[self.position :])


@implements(operator.getitem)
def getitem(x: BatchedMatrix, key: Any) -> Array:
    if _holds_selection(key):
        return call_masked(operator.getitem, x, key)
    x, entries = parse_key(x, key, resolve_masks=True)
    if any(map(varies_in_length, entries)):
        return call_masked(operator.getitem, x, tuple(entries))
    model = rehearse(x, entries)
    place = locate(x, entries)
    if place.rows is not None:
        rows = data.gather(place.view._read(), place.rows)
        if not isinstance(model, np.ndarray):
            return make(rows)
        layout = layout_like(_layout_at(x, entries))
        return make(data.transpose(rows, place.order), "array", layout)
    return place.view if isinstance(model, np.ndarray) else make(place.view._read())


@implements(operator.setitem)
def setitem(x: BatchedMatrix, key: Any, value: Any) -> Any:
    x._view.require_writeable()
    if _holds_selection((key, value)):
        return call_masked(operator.setitem, x, key, value)
    x, entries = parse_key(x, key, resolve_masks=False)
    if any(map(varies_in_length, entries)) and _fits_any_length(entries, value):
        return call_masked(operator.setitem, x, tuple(entries), value)
    x, entries = parse_key(x, tuple(entries), resolve_masks=True)
    model = rehearse(x, entries)
    if not isinstance(model, np.ndarray):  # NumPy raises if the value is no number.
        np.empty(1, x.dtype)[0] = map_matrices(stand_in, value)
    new = fit(assignable(value, x.dtype), np.shape(model))
    place = locate(x, entries)
    if place.rows is not None:
        new = data.transpose(new, tuple(np.argsort(place.order).tolist()))
        if target_behind(x):
            return assign_rows(place.view, place.rows, new, place.indices)
    return place.view._view.write(new, place.rows)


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


def fit(value: Data, shape: Shape) -> Data:
    """Broadcast as assignment does, which also drops leading axes of length one."""
    spare = max(value.ndim - len(shape), 0)
    kept = value.shape[spare:]
    pairs = zip(reversed(kept), reversed(shape), strict=False)
    if math.prod(value.shape[:spare]) != 1 or any(n not in (1, m) for n, m in pairs):
        raise ValueError(
            f"could not broadcast input array from shape {value.shape} "
            f"into shape {shape}"
        )
    return data.broadcast(data.reshape(value, kept), shape)


def _holds_selection(objects: Any) -> bool:
    return next(selections_in(objects), None) is not None


def _fits_any_length(entries: list[Any], value: Any) -> bool:
    """Whether to assign with ``np.where``, and not at the positions of a shared mask.

    Those would tie the trace to the mask's value.
    """
    masks = list(filter(varies_in_length, entries))
    if any(isinstance(x, slice) or value_of(x).batched for x in masks):
        return True
    simple = all(is_basic(e) or e is masks[0] for e in entries)
    return simple and not as_matrix(value).shape


def _layout_at(x: BatchedMatrix, entries: list[Any]) -> StridedModel:
    return np.asarray(x._view.layout()[map_matrices(stand_in, tuple(entries))])


def locate(x: BatchedMatrix, entries: list[Any]) -> _Place:
    """Slices make a view. The axes that arrays index are joined, for one gather.

    ``x[i, 1:, j]`` becomes the rows ``i * x.shape[2] + j`` of ``x[:, 1:]`` with its
    axes 0 and 2 made into one.
    """
    ranges: list[range] = []
    shape: list[int] = []
    indices: dict[int, Array] = {}  # By the axis of `shape` that they index.
    picked_at: list[int] = []  # Where in `shape` each integer or array stands.
    given: list[tuple[Array, int]] = []  # The arrays before negative indices wrap.
    is_fancy = False
    for entry in spell_out(x, entries):
        axis = len(ranges)
        if not is_basic(entry):
            picked_at.append(len(shape))
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice):
            ranges.append(range(x.shape[axis])[entry])
            shape.append(len(ranges[-1]))
        elif is_integer(entry) and is_concrete(entry):
            at = range(x.shape[axis])[entry]
            ranges.append(range(at, at + 1))
        elif (index := as_matrix(entry)).dtype == bool:
            is_fancy = True
            ranges += map(range, index.shape)
            mask = np.atleast_1d(known_value(index))
            for length, taken in zip(mask.shape, mask.nonzero(), strict=True):
                indices[len(shape)] = taken
                given.append((as_matrix(taken), length))
                shape.append(length)
        else:
            is_fancy |= not is_integer(entry)
            indices[len(shape)] = checked_index(index, x.shape[axis], axis)
            given.append((index, x.shape[axis]))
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
        row = Gather(contents_of(rows), _layout_at(x, entries))
        return _Place(view_of(x, rest, *steps, row))
    view = view_of(x, (length, *rest), *steps)
    position = picked_at[0] if are_adjacent(entries) else 0
    return _Place(view, contents_of(rows), position, given)
