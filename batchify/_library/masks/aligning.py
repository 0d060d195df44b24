"""Lines up the axes of arrays that are used together.

Axes under one mask line up as they are. Otherwise the selected elements are moved, and
an item fails where the counts do not fit, as it would in NumPy.

*Labels* say which axes meet, as in ``einsum``: for ``a @ b`` they might be
``["row", "sum"]`` and ``["sum", "column"]``. An axis's *bound* is its length in the
whole.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from batchify._library.numpy.define import Array
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    length_of,
    masks_of,
    positions,
    prefix,
    ranks,
    selected,
    selections_in,
    take_along,
    whole_of,
)
from batchify._tracing import call_numpy, fail_if

Labels = Sequence[Hashable]
_MISFIT = "the lengths of arrays that are used together do not match"


def operand(x: Any) -> Array:
    """`x` as an array, also if it is a list of selections."""
    if isinstance(x, list | tuple) and next(selections_in(x), None) is not None:
        return call_numpy(np.stack, list(map(operand, x)))
    return x if isinstance(x, Selection) else whole_of(x)


def move_axis(
    x: Array,
    axis: int,
    mask: Mask,
    bound: int,
    *,
    broadcasts: bool,
    error: type[Exception] = ValueError,
) -> Array:
    """`x`, with the elements along `axis` laid under `mask` on an axis of `bound`."""
    whole, masks = whole_of(x), masks_of(x)
    own, own_bound = masks[axis], whole.shape[axis]
    if own is mask and own_bound == bound:
        return x
    if own is None and own_bound == 1 and broadcasts:
        return x
    length = length_of(own, own_bound)
    misfit = length != length_of(mask, bound)
    fail_if(misfit & (length != 1) if broadcasts else misfit, error, _MISFIT)
    taken = np.arange(bound) if mask is None else ranks(mask)
    if own is not None:
        taken = np.where(length == 1, 0, taken) if broadcasts else taken
        taken = take_along(positions(own), 0, taken)
    masks[axis] = mask
    if not own_bound:  # There is nothing to take, and nothing is selected.
        shape = (*whole.shape[:axis], bound, *whole.shape[axis + 1 :])
        return selected(np.zeros(shape, whole.dtype), masks)
    return selected(take_along(whole, axis, taken), masks)


def conform(
    x: Array,
    masks: Sequence[Mask],
    bounds: Sequence[int],
    *,
    broadcasts: bool,
    error: type[Exception] = ValueError,
) -> Array:
    """The whole of `x`, lined up with the last axes of another whole."""
    for axis in range(-min(x.ndim, len(masks)), 0):
        x = move_axis(
            x,
            axis % x.ndim,
            masks[axis],
            bounds[axis],
            broadcasts=broadcasts,
            error=error,
        )
    for axis in range(x.ndim - len(masks)):  # As in ``y[:] = x[None]``.
        x = move_axis(x, axis, None, 1, broadcasts=False, error=error)
    return whole_of(x)


def align(
    arrays: Sequence[Array],
    labels: Sequence[Labels],
    *,
    broadcasting: Container[Hashable] = (),
    error: type[Exception] = ValueError,
) -> tuple[list[Array], defaultdict[Hashable, Mask]]:
    """The arrays with one mask on all axes of one label, and the mask of each label."""
    arrays = list(arrays)
    places: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    for i, each in enumerate(labels):
        for axis, label in enumerate(each):
            places[label].append((i, axis))
    common: defaultdict[Hashable, Mask] = defaultdict(lambda: None)
    for label, members in places.items():
        axes = [
            (masks_of(arrays[i])[k], whole_of(arrays[i]).shape[k]) for i, k in members
        ]
        if any(mask for mask, _ in axes):
            broadcasts = label in broadcasting
            common[label], bound = _common_axis(axes, broadcasts)
            for i, axis in members:
                arrays[i] = move_axis(
                    arrays[i],
                    axis,
                    common[label],
                    bound,
                    broadcasts=broadcasts,
                    error=error,
                )
    return arrays, common


def _common_axis(axes: list[tuple[Mask, int]], broadcasts: bool) -> tuple[Mask, int]:
    """The mask and the bound to move all to: of a plain axis, or else the shortest."""
    axes = [x for x in dict.fromkeys(axes) if not (broadcasts and x == (None, 1))]
    if fixed := [x for x in axes if x[0] is None]:
        return fixed[0]
    if len(axes) == 1 or not broadcasts:
        return min(axes, key=lambda x: x[1])
    # Any of them may have the length 1 in some item, and then takes another's.
    lengths = (length_of(mask) for mask, _ in axes)
    length = reduce(lambda a, b: np.where(a == 1, b, a), lengths)
    bound = max(bound for _, bound in axes)
    return prefix(length, bound), bound


def from_the_end(ndim: int) -> range:
    """Labels under which axes meet as they do in broadcasting."""
    return range(-ndim, 0)


def broadcast(
    arrays: Sequence[Array], error: type[Exception] = ValueError
) -> tuple[list[Array], list[Mask]]:
    """The arrays lined up as operands of a ufunc, and the masks of its result."""
    every = from_the_end(max(x.ndim for x in arrays))
    labels = [from_the_end(x.ndim) for x in arrays]
    arrays, common = align(arrays, labels, broadcasting=every, error=error)
    return arrays, [common[label] for label in every]
