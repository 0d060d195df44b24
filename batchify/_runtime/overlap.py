"""Whether and how arrays share memory, on any device and through mapped files."""

import mmap
import os
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from batchify._devices import Array, address_of, device_of
from batchify._ir import Shape

_MAX_SEARCH: Any = 100_000
_FILE_ORIGIN = 4096  # NumPy takes the address 0 to mean that there is no data.


def allocation(array: Array) -> int | None:
    """A number for the allocation that holds `array`, or None if that is not known."""
    if isinstance(array, np.ndarray):
        base = array if array.base is None else array.base
        return id(base) if isinstance(base, np.ndarray) and base.flags.owndata else None
    memory = array.data.mem
    return int(memory.ptr) if type(memory).__name__ == "PooledMemory" else None


class Region(NamedTuple):
    """The bytes of an array. Two are equal if they are the same view."""

    space: Hashable  # A device, or a file.
    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    def overlaps(self, other: "Region") -> bool:
        (low, high), (other_low, other_high) = self._span(0), other._span(0)
        if self.space != other.space or high <= other_low or other_high <= low:
            return False
        try:
            ghosts = self._ghost(), other._ghost()
            return bool(np.shares_memory(*ghosts, max_work=_MAX_SEARCH))
        except np.exceptions.TooHardError:
            return True

    def overlaps_itself(self) -> bool:
        """Exact for broadcasts and windows. Stranger layouts count as overlapping."""
        reach = self.dtype.itemsize
        for stride, length in sorted(
            zip(map(abs, self.strides), self.shape, strict=True)
        ):
            if length > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (length - 1)
        return False

    def pairs_items_with(self, other: "Region", ndim: int) -> bool:
        """Whether each item here overlaps no item of `other` but its own."""
        if self == other:
            return True
        if self.strides[:ndim] != other.strides[:ndim]:
            return False
        lows, highs = zip(self._span(ndim), other._span(ndim), strict=True)
        both = self._replace(
            shape=(*self.shape[:ndim], max(highs) - min(lows)),
            strides=(*self.strides[:ndim], 1),
            dtype=np.dtype(np.uint8),
        )
        return not both.overlaps_itself()

    def _span(self, ndim: int) -> tuple[int, int]:
        """The bounds in bytes of what the first index of `ndim` axes selects."""
        axes = zip(self.shape[ndim:], self.strides[ndim:], strict=True)
        reaches = [(length - 1) * stride for length, stride in axes]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize

    def _ghost(self) -> Any:
        """An array for NumPy's overlap solver alone: reading it would crash."""
        interface = {
            "version": 3,
            "data": (self.address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
        }
        return types.SimpleNamespace(__array_interface__=interface)


def region_of(array: Array) -> Region:
    space: Hashable = device_of(array)
    address = address_of(array)
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    # One file may be mapped twice, at different addresses.
    is_mapped = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)
    if is_mapped and root.filename and root.mode != "c":
        space = os.path.realpath(root.filename)
        address += _FILE_ORIGIN + root.offset - root.ctypes.data
    pairs = zip(array.shape, array.strides, strict=True)
    strides = tuple(stride if length > 1 else 0 for length, stride in pairs)
    return Region(space, address, array.shape, strides, array.dtype)
