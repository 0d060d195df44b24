"""Adding into a target by arrays of indices, which may name an element twice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._ir import Value
from batchify._library.numpy.define import Array, as_array
from batchify._tracing import (
    BatchedMatrix,
    Data,
    contents_of,
    data,
    is_concrete,
    known_value,
    value_of,
)
from batchify._tracing.targets import (
    add_by_writing,
    refuse_dtype,
    refuse_write,
    scatter,
)
from batchify._tracing.trace import Target

Indices = Sequence[tuple[Array, int]]
"""The arrays in a key, each with the length of the axis that it indexes."""

_KINDS = {
    np.add: "add",
    np.subtract: "add",
    np.maximum: "maximum",
    np.minimum: "minimum",
}


def target_behind(x: BatchedMatrix) -> Target | None:
    return x._view.buffer if isinstance(x._view.buffer, Target) else None


def combine_at(target: Target, ufunc: np.ufunc, place: Array, b: Any) -> None:
    """``ufunc.at``, where `place` is what its indices read. Every repeat counts."""
    if ufunc not in _KINDS or (place.dtype.kind == "c" and _KINDS[ufunc] != "add"):
        refuse_write(target)
    if b is None:
        raise ValueError("second operand needed for ufunc")
    b = np.broadcast_to(as_array(b), place.shape)
    # A sum may wrap around as it does in NumPy. An extreme that did would be lost.
    wraps = _KINDS[ufunc] == "add" and {b.dtype.kind, place.dtype.kind} <= {"i", "u"}
    rule: Any = "same_kind" if place.dtype.kind in "fc" else "safe"
    if place.dtype == bool or not (
        wraps or np.can_cast(b.dtype, place.dtype, rule) or _fits(b, place.dtype)
    ):
        refuse_dtype(target, b.dtype)
    if place.size:
        part = as_array(b).astype(place.dtype)
        part = -part if ufunc is np.subtract else part
        scatter(target, _KINDS[ufunc], value_of(place), value_of(part))


def _fits(b: Array, dtype: np.dtype[Any]) -> bool:
    known = known_value(b) if is_concrete(b) and b.dtype.kind != "c" else None
    return known is not None and bool((known.astype(dtype) == known).all())


def assign_rows(view: Array, rows: Data, new: Data, indices: Indices) -> None:
    """``view[rows] = new``. Of the writes to one row, only the last stays."""
    target = target_behind(view)
    assert target is not None
    counts: Any = np.ones((1,) * rows.ndim, bool)
    for group in _broadcasting_groups(indices, rows.ndim):
        counts = counts & _is_last(group)
    counts = counts.reshape(counts.shape + (1,) * (view.ndim - 1))
    has_repeats = not is_concrete(counts) or not counts.all()
    place = data.gather(view._read(), rows)
    add_by_writing(target, place, new, contents_of(counts) if has_repeats else None)


def _broadcasting_groups(indices: Indices, ndim: int) -> list[Indices]:
    """Those that vary along other axes, as from ``np.ix_``, repeat independently."""
    groups: list[tuple[set[int], Indices]] = []
    for index, length in indices:
        axes = {ndim - index.ndim + i for i, n in enumerate(index.shape) if n > 1}
        joined = [group for group in groups if group[0] & axes]
        groups = [group for group in groups if not group[0] & axes]
        members = [(index, length), *(x for _, each in joined for x in each)]
        groups.append((axes.union(*(own for own, _ in joined)), members))
    return [members for axes, members in groups if axes]


def _is_last(indices: Indices) -> Any:
    """For each element of the broadcast indices, whether no later one is equal."""
    if len(indices) == 1 and _is_a_stencil(*indices[0]):
        return True
    keys: Any = 0
    for index, length in indices:
        keys = keys * length + index.astype(np.int64) % length
    flat, order = keys.ravel(), np.arange(keys.size)
    if is_concrete(keys):
        _, from_the_end = np.unique(known_value(flat)[::-1], return_index=True)
        return np.isin(order, keys.size - 1 - from_the_end).reshape(keys.shape)
    order = as_array(order)
    repeats = (flat[:, None] == flat) & (order[:, None] < order)
    return ~repeats.any(axis=1).reshape(keys.shape)


def _is_a_stencil(index: Array, length: int) -> bool:
    """Whether it is one number plus distinct constants, as ``i + np.arange(3)`` is."""
    contents = contents_of(index)
    total = contents.made_by("add") if isinstance(contents, Value) else None
    for start, offsets in (total.inputs, total.inputs[::-1]) if total else ():
        spread, table = start.made_by("broadcast"), offsets.made_by("constant")
        if spread and spread.inputs[0].size == 1 and table:
            steps = table.attrs["value"]
            return bool(len(np.unique(steps % np.int64(length))) == steps.size)
    return False
