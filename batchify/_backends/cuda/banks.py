"""A model of shared memory: how many cycles it takes to serve one warp's access.

The memory has 32 banks, and each gives one word in a cycle. Threads that want different
words from one bank must take turns, which is called a bank conflict.
"""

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
    # A wide access is served in phases, for as many threads at a time as fill a row. So
    # count in words of that width, of which a row has fewer.
    words = [(item * stride + offset) // width for item in items for offset in offsets]
    banks = ROW_BYTES // width
    threads = banks * 2 if not is_store and _come_in_pairs(words) else banks
    phases = (set(words[i : i + threads]) for i in range(0, len(words), threads))
    return sum(max(Counter(w % banks for w in phase).values()) for phase in phases)


def _come_in_pairs(words: list[int]) -> bool:
    """Whether threads load as in ``a a b b`` or ``a b a b``, to share a phase."""
    return any(
        all(
            word == words[thread ^ distance]
            for thread, word in enumerate(words)
            if thread ^ distance < len(words)
        )
        for distance in (1, 2)
    )
