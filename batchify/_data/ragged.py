"""A leaf whose first axis has a length for each item: flat rows, with no padding."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify import _devices as devices
from batchify._data.casting import cast
from batchify._devices import (
    CPU,
    Array,
    arithmetic_device,
    array_module,
    device_of,
    on_device,
)
from batchify._ir import MAX_ROWS, Shape, native

_ALL = slice(None)


class Ragged:
    """Stands where a stacked array would, as if each item were one of its rows.

    Attributes:
        data: The rows, of which the items need not use all, nor in order.
        spans: Each item's first row and number of rows, on one more axis after those
            of the batch. Kernels trust them, so they are never handed out or changed.
            They lie on the `arithmetic_device` of the rows.
    """

    __slots__ = ("_total", "data", "spans")

    def __init__(self, data: Array, spans: Array, total: int | None = None) -> None:
        # A view of our own, which nobody can reshape under the spans.
        self.data, self.spans, self._total = data.view(), spans, total

    @staticmethod
    def from_lengths(data: Array, lengths: Array) -> "Ragged":
        """Items that follow one another in `data`, in C order, and use all of it."""
        device = arithmetic_device(device_of(data))
        with on_device(device):
            lengths = devices.move(lengths, device)
            starts = lengths.cumsum().reshape(lengths.shape) - lengths
            spans = array_module(device).stack([starts, lengths], -1)
        return Ragged(data, spans, len(data))

    @staticmethod
    def from_stack(stack: Array, batch_ndim: int) -> "Ragged":
        shape, (length, *row) = stack.shape[:batch_ndim], stack.shape[batch_ndim:]
        with on_device(device_of(stack)):
            data = stack.reshape(math.prod(shape) * length, *row)
        return Ragged.from_lengths(data, np.full(shape, length, np.int64))

    @property
    def shape(self) -> Shape:
        return (*self.spans.shape[:-1], *self.data.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.data.dtype
        return dtype

    @property
    def lengths(self) -> Array:
        return self.spans[..., 1]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.data.shape[1:]) * self.dtype.itemsize

    @property
    def total(self) -> int:
        """The rows of all items."""
        if self._total is None:
            with on_device(device_of(self.spans)):
                self._total = int(self.lengths.sum())
        return self._total

    @property
    def nbytes(self) -> int:
        """The rows in use, and the offsets."""
        return self.total * self.row_bytes + 8 * (int(self.lengths.size) + 1)

    def __getitem__(self, index: Any) -> "Ragged":
        """Some items, by an index for the batch axes."""
        steps = index if isinstance(index, tuple) else (index,)
        kept = (
            s is None or s is ... or (type(s) is slice and s == _ALL) for s in steps
        )
        return Ragged(self.data, self.spans[steps], self._total if all(kept) else None)

    def broadcast(self, shape: Shape) -> "Ragged":
        """The items repeated to a batch shape, without their rows."""
        if shape == self.lengths.shape:
            return self
        spans = array_module(device_of(self.spans)).broadcast_to(
            self.spans, (*shape, 2)
        )
        repeats = math.prod(shape) // max(self.lengths.size, 1)
        return Ragged(self.data, spans, self.total * repeats)

    def offsets(self) -> Array:
        """Where each item starts in `rows`, in C order, and where the last ends."""
        device = device_of(self.spans)
        with on_device(device):
            offsets = array_module(device).zeros(self.lengths.size + 1, np.int64)
            offsets[1:] = self.lengths.cumsum()
        return offsets

    def rows(self) -> Array:
        """The items' rows, end to end: a view of `data` if they lie so there."""
        device, total = device_of(self.spans), self.total
        if not total:
            return self.data[:0]
        xp, offsets = array_module(device), self.offsets()
        with on_device(device):
            shifts = self.spans[..., 0].ravel() - offsets[:-1]
            first = int(shifts[0])
            if (shifts == first).all():
                return self.data[first : first + total]
            positions = xp.arange(total)
            owners = xp.searchsorted(offsets, positions, "right") - 1
            return self.data[positions + shifts[owners]]

    def converted(self, convert: Callable[[Array], Array]) -> "Ragged":
        """The same items in ``convert(self.rows())``, perhaps on another device."""
        return Ragged.from_lengths(convert(self.rows()), self.lengths)

    def unpack(self) -> list[Any]:
        """Each item's own copy of its rows, on the host."""
        rows, dtype = devices.move(self.rows(), CPU), native(self.dtype)
        ends = devices.move(self.offsets(), CPU).tolist()
        pairs = itertools.pairwise(ends)
        return [np.array(rows[start:stop], dtype, order="C") for start, stop in pairs]


def move(leaf: Any, device: str) -> Any:
    """`devices.move` for any leaf of a batch."""
    if isinstance(leaf, Ragged):
        return leaf.converted(lambda rows: devices.move(rows, device))
    return devices.move(leaf, device)


def fresh_copy(leaf: Any, dtype: np.dtype[Any] | None = None) -> Any:
    """A native, C-contiguous copy of any leaf of a batch, perhaps in another dtype."""
    if isinstance(leaf, Ragged):
        return leaf.converted(lambda rows: fresh_copy(rows, dtype))
    return cast(leaf, dtype or native(leaf.dtype))


def from_offsets(data: Array, offsets: Any, place: str) -> Ragged:
    """Item ``i`` is ``data[offsets[i]:offsets[i + 1]]``. The offsets are copied."""
    adopted = devices.adopt(offsets, place)
    given = np.asarray(offsets) if adopted is None else devices.move(adopted, CPU)
    if given.ndim != 1 or not given.size:
        raise ValueError(
            f"{place}: shape {given.shape}, but offsets are a vector with one more "
            "entry than there are items."
        )
    if given.dtype.kind not in "iu":
        raise TypeError(f"{place}: dtype {given.dtype}, but offsets are integers.")
    if not data.ndim:
        raise ValueError(f"{place}: its data has no axis to divide among the items.")
    given = given.copy()
    if (outside := np.flatnonzero((given < 0) | (given > len(data)))).size:
        i = outside[0]
        raise ValueError(
            f"{place}: entry {i} is {given[i]}, outside the {len(data)} rows of data."
        )
    lengths = np.diff(given.astype(np.int64))
    if (falling := np.flatnonzero(lengths < 0)).size:
        i = falling[0]
        raise ValueError(
            f"{place}: entry {i + 1} is {given[i + 1]}, after {given[i]}, but offsets "
            "never decrease. For lengths, pass np.cumsum([0, *lengths])."
        )
    require_countable(lengths, place)
    return Ragged.from_lengths(data[int(given[0]) : int(given[-1])], lengths)


def require_countable(lengths: Array, place: str) -> None:
    if lengths.max(initial=0) > MAX_ROWS:
        raise ValueError(f"{place}: an item has more than {MAX_ROWS:,} rows. Split it.")
