"""Hands ragged rows to an engine, as an address and a length for each item.

OpenCL has no addresses, so there they are offsets into a buffer.
"""

import weakref
from typing import Any

import numpy as np

from batchify._backends.executable import Offsets
from batchify._data.ragged import Ragged
from batchify._devices import (
    Array,
    address_of,
    array_module,
    device_of,
    fresh_copy,
    is_cupy,
    is_opencl,
    on_device,
)
from batchify._ir import INT64, ArrayType, ceil_div
from batchify._ir.cuts import Cut, length_after
from batchify._runtime.memory import Allocator


def readable(leaf: Ragged) -> Ragged:
    """`leaf`, or a copy if its rows are not native, aligned and in C order."""
    data = leaf.data
    is_plain = data.flags.c_contiguous and data.dtype.isnative
    if is_plain and not address_of(data) % data.dtype.alignment:
        return leaf
    return leaf.converted(fresh_copy)


class NewRows:
    """Rows for a loop to write, as many in each item as `cuts` leave of `like`.

    Unless they are kept for the result, they exist for one block of items at a time.
    """

    def __init__(self, like: Ragged, row: ArrayType, cuts: tuple[Cut, ...]) -> None:
        self._like = _with_lengths_after(cuts, like) if cuts else like
        self._allocate = Allocator([row])
        self._kept: Ragged | None = None

    @property
    def nbytes(self) -> int:
        return self._like.total * self._allocate.item_bytes

    @property
    def temporary_bytes(self) -> int:
        return 0 if self._kept else self.nbytes

    def keep(self) -> Ragged:
        if self._kept is None:
            like = self._like
            (data,) = self._allocate((like.total,), device_of(like.data))
            self._kept = Ragged.from_lengths(data, like.lengths)
        return self._kept

    def addresses(self, index: tuple[Any, ...]) -> Array:
        if self._kept:
            return spans_at(self._kept, index)[:, 0]
        like, size = self._like, self._allocate.item_bytes
        lengths = like.lengths[index].ravel()
        count, xp = len(lengths), array_module(device_of(like.data))
        total = like.total if count == like.lengths.size else int(lengths.sum())
        if is_opencl(like.data):
            rows = xp.empty(total * size, np.uint8)
            return Offsets((lengths.cumsum() - lengths) * size, rows)
        # One allocation, so that whoever holds the addresses keeps the rows alive.
        memory = xp.empty(count + ceil_div(total * size, INT64.itemsize), INT64)
        start = address_of(memory) + count * INT64.itemsize
        memory[:count] = (lengths.cumsum() - lengths) * size + start
        return memory[:count]


def _with_lengths_after(cuts: tuple[Cut, ...], leaf: Ragged) -> Ragged:
    device = device_of(leaf.spans)
    xp = array_module(device)
    with on_device(device):
        spans = leaf.spans.copy()
        spans[..., 1] = length_after(
            cuts, leaf.lengths, lambda op, a, b: getattr(xp, op)(a, b)
        )
    return Ragged(leaf.data, spans)


def spans_at(leaf: Ragged, index: tuple[Any, ...]) -> Array:
    """The address and the length of each item in a box."""
    spans = leaf.spans[index].copy()
    spans[..., 0] *= leaf.row_bytes
    if is_opencl(leaf.data):
        return Offsets(spans.reshape(-1, 2), leaf.data)
    spans[..., 0] += address_of(leaf.data)
    if not is_cupy(spans):
        # After Ctrl-C a thread may outlive the call, holding nothing but addresses.
        weakref.finalize(spans, id, leaf.data)
    return spans.reshape(-1, 2)
