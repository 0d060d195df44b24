"""A model of shared memory: how many cycles it takes to serve one warp's access."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from batchify._backends.cuda.mapping import WARP

ROW_BYTES = 128  # One word from each of the 32 banks.


class Access(NamedTuple):
    """One instruction of a warp, in bytes from the start of each thread's own item."""

    offsets: tuple[int, ...]  # One for each thread of an item, or of a warp if fewer.
    width: int
    is_store: bool


def total_cycles(accesses: Mapping[Access, float], stride: int) -> float:
    """For accesses with their counts, when items are `stride` bytes apart."""
    return sum(_cycles(access, stride) * count for access, count in accesses.items())


@functools.lru_cache(maxsize=4096)
def _cycles(access: Access, stride: int) -> int:
    offsets, width, is_store = access
    width = max(4, width)
    items = range(WARP // len(offsets))
    units = [(item * stride + offset) // width for item in items for offset in offsets]
    banks = ROW_BYTES // width
    together = banks * 2 if not is_store and _come_in_pairs(units) else banks
    groups = (set(units[i : i + together]) for i in range(0, len(units), together))
    return sum(max(Counter(u % banks for u in group).values()) for group in groups)


def _come_in_pairs(units: list[int]) -> bool:
    return any(
        all(
            unit == units[i ^ bit]
            for i, unit in enumerate(units)
            if i ^ bit < len(units)
        )
        for bit in (1, 2)
    )
