"""Whether and how arrays share memory, on any device and through mapped files."""

import types
from typing import Any, NamedTuple

import numpy as np

from batchify._devices import Array, address_of, is_opencl
from batchify._ir import Shape
from batchify._runtime.mappings import Mapping, mapping_of

_MAX_SEARCH: Any = 100_000
_ORIGIN = 4096  # NumPy takes the address 0 to mean that there is no data.


def allocation(array: Array) -> int | None:
    """A number for the allocation that holds `array`, or None if that is not known."""
    if isinstance(array, np.ndarray):
        base = array if array.base is None else array.base
        return id(base) if isinstance(base, np.ndarray) and base.flags.owndata else None
    if is_opencl(array):
        return int(array.base_data.int_ptr) if array.size else id(array)
    memory = array.data.mem
    return int(memory.ptr) if type(memory).__name__ == "PooledMemory" else None


class Region(NamedTuple):
    """The bytes of an array. CUDA gives the host and all GPUs one range of addresses.

    Where two regions are compared, this is the one that is written.

    Attributes:
        buffer: On OpenCL, the `allocation` from whose start the address counts. Else 0.
    """

    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    buffer: int
    mapping: Mapping | None

    def may_overlap(self, other: "Region") -> bool:
        """Whether a write here may change `other`. If that cannot be known, it may."""
        pair = self._in_one_space(other)
        return pair is None or pair[0]._intersects(pair[1])

    def overlaps(self, other: "Region") -> bool:
        """Whether a write here is known to change `other`."""
        pair = self._in_one_space(other)
        return pair is not None and pair[0]._intersects(pair[1])

    def is_same_view(self, other: "Region") -> bool:
        """Whether both hold the same values in the same order, whatever is written."""
        if self._coincides(other):
            return True
        pairs = self._in_one_space(other), other._in_one_space(self)
        return all(pair and pair[0]._coincides(pair[1]) for pair in pairs)

    def _in_one_space(self, other: "Region") -> "tuple[Region, Region] | None":
        """Both, at addresses that are equal where their bytes are the same."""
        if not self.mapping or not other.mapping or self.mapping is other.mapping:
            return self, other
        mine = self.mapping.backing
        if mine and not mine.writes_through:
            return self, other
        theirs = other.mapping.backing
        if theirs and (theirs.file is None or (mine and mine.file != theirs.file)):
            return self, other
        if mine and theirs:
            return self._in_file(mine.shift), other._in_file(theirs.shift)
        # Regions whose addresses meet lie in one map, whatever it is of.
        return (self, other) if self._spans_meet(other) else None

    def _in_file(self, shift: int) -> "Region":
        return self._replace(address=_ORIGIN + self.address + shift)

    def _coincides(self, other: "Region") -> bool:
        return self[:-1] == other[:-1]  # All but the mapping.

    def _spans_meet(self, other: "Region") -> bool:
        (low, high), (other_low, other_high) = self._span(0), other._span(0)
        return self.buffer == other.buffer and other_low < high and low < other_high

    def _intersects(self, other: "Region") -> bool:
        if not self._spans_meet(other):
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
        if not (pair := self._in_one_space(other)):
            return False
        mine, theirs = pair
        if mine._coincides(theirs):
            return True
        if mine.strides[:ndim] != theirs.strides[:ndim]:
            return False
        lows, highs = zip(mine._span(ndim), theirs._span(ndim), strict=True)
        both = mine._replace(
            shape=(*mine.shape[:ndim], max(highs) - min(lows)),
            strides=(*mine.strides[:ndim], 1),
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
    pairs = zip(array.shape, array.strides, strict=True)
    strides = tuple(stride if length > 1 else 0 for length, stride in pairs)
    owner, layout = allocation(array), (array.shape, strides, array.dtype)
    if owner and is_opencl(array):
        return Region(_ORIGIN + address_of(array), *layout, owner, None)
    return Region(address_of(array), *layout, 0, None if owner else mapping_of(array))
