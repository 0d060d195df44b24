"""Arrays next to unreadable memory, so that a stray access crashes the test."""

import ctypes
import mmap
import os

import numpy as np


def guarded(values, side="end", alignment=1):
    """A copy that touches such a page at its start or, if aligned, at its end."""
    if os.name != "posix":
        return values.copy()
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    spare = 0 if side == "start" else room - values.nbytes
    start = page + spare - spare % alignment
    copy = np.ndarray(values.shape, values.dtype, memory, start)
    copy[...] = values
    return copy
