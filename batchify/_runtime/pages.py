"""Makes large results in the memory of results that have just been dropped.

The system clears each new page on first use, which takes about as long as a small
kernel needs to fill it. Memory is kept only for a moment, and only up to a limit.
"""

import contextlib
import math
import os
import queue
import threading
import time
import tracemalloc
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import Shape

SMALLEST_BYTES = 1 << 20
KEPT_BYTES = 512 << 20
KEPT_SECONDS = 1.0

_ALIGNMENT = 64

Block = NDArray[np.uint8]


class _Spares:
    """The blocks of memory that dropped results have left.

    It takes no lock, because a finaliser can interrupt any line in any thread.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.blocks: deque[Block] = deque()
        self._last_returned = 0.0
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._watched = False

    def take(self, size: int) -> Block:
        """If none fits, as many bytes are freed first, so the peak does not rise."""
        with contextlib.suppress(IndexError):
            for _ in range(len(self.blocks)):
                if len(block := self.blocks.pop()) == size:
                    return block
                self.blocks.appendleft(block)
                del block
        self._free(size)
        if not self._watched:
            with contextlib.suppress(RuntimeError):  # With no thread, nothing is kept.
                threading.Thread(
                    target=self._watch, name="batchify", daemon=True
                ).start()
                self._watched = True
        return np.empty(size, np.uint8)

    def give_back(self, block: Block) -> None:
        if self._watched:
            self.blocks.append(block)
            self._free(sum(map(len, self.blocks.copy())) - KEPT_BYTES)
            self._last_returned = time.monotonic()
            if self._wake.empty():
                self._wake.put(None)

    def _free(self, size: float) -> None:
        with contextlib.suppress(IndexError):
            while size > 0:
                size -= len(self.blocks.popleft())

    def _watch(self) -> None:
        while True:
            self._wake.get()
            while (left := self._last_returned + KEPT_SECONDS - time.monotonic()) > 0:
                time.sleep(left)
            self._free(math.inf)


_spares = _Spares()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spares.forget)


def empty(shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like ``np.empty``. While memory is being traced, it is ``np.empty``."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALLEST_BYTES <= size <= KEPT_BYTES // 2 or tracemalloc.is_tracing():
        return np.empty(shape, dtype)
    block = _spares.take(size + _ALIGNMENT)
    start = -block.ctypes.data % _ALIGNMENT
    # Its base is no array, so every view made from this one keeps it alive.
    flat = np.frombuffer(block[start : start + size].data, dtype)
    weakref.finalize(flat, _spares.give_back, block).atexit = False
    return flat.reshape(shape)
