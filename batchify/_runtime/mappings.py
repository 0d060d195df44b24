"""Finds the file behind an array's memory.

A file or a block of shared memory can be mapped twice. Arrays at different addresses
then hold the same bytes, which only their positions in the file reveal.
"""

import mmap
import os
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from batchify._devices import Array, bases_of
from batchify._once import once

_PROCESS_MAPS = Path("/proc/self/maps")  # Only Linux has it.


class Backing(NamedTuple):
    """What some memory is a map of.

    Attributes:
        file: The same for all maps of one file, and None for memory with no file.
        shift: An address plus this is a position in the file.
        writes_through: Whether writes reach the file, and so its other maps.
    """

    file: Hashable
    shift: int
    writes_through: bool


_NO_FILE = Backing(None, 0, False)


class Mapping:
    """The memory of an array that neither NumPy nor Python allocated."""

    def __init__(self, root: Array) -> None:
        self._root = weakref.ref(root)

    @once
    def backing(self) -> Backing | None:
        """None if it cannot be known. Asking the system is slow, so it is done once."""
        root = self._root()
        assert root is not None
        try:
            table = _PROCESS_MAPS.read_bytes()
        except OSError:
            return _backing_by_name(root)
        return _backing_in_table(table, *byte_bounds(root))


_mappings: dict[int, Mapping] = {}  # By the id of a living array.


def mapping_of(array: Array) -> Mapping | None:
    """One object for all views of an array. None if its memory has no other address."""
    if not isinstance(array, np.ndarray):
        return None
    chain = bases_of(array)
    root = next(link for link in reversed(chain) if isinstance(link, np.ndarray))
    if root.flags.owndata or isinstance(chain[-1], bytes | bytearray):
        return None
    if id(root) not in _mappings:
        _mappings[id(root)] = Mapping(root)
        weakref.finalize(root, _mappings.pop, id(root), None)
    return _mappings[id(root)]


def _backing_in_table(table: bytes, low: int, high: int) -> Backing | None:
    """A line reads ``7f20-7f40 rw-s 00001000 08:01 1234 /path``, in address order."""
    found = set()
    for line in table.splitlines():
        start, stop = (int(x, 16) for x in line[: line.index(b" ")].split(b"-"))
        if start >= high:
            break
        if stop <= low:
            continue
        _, permissions, offset, device, inode, *path = line.split()
        is_shared = permissions.endswith(b"s")
        if path and _is_driver(path[0]):
            return None
        if int(inode) or is_shared:
            found.add(Backing((device, inode), int(offset, 16) - start, is_shared))
        else:
            found.add(_NO_FILE)
    return found.pop() if len(found) == 1 else None


def _is_driver(path: bytes) -> bool:
    """A driver may give other memory for each map, as for a GPU's pinned memory."""
    return path.startswith(b"/dev/") and not path.startswith(
        (b"/dev/shm/", b"/dev/zero")
    )


def _backing_by_name(root: Any) -> Backing | None:
    """Of all that map memory, only ``np.memmap`` remembers the file and the offset."""
    is_memmap = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)
    if not is_memmap or not root.filename:
        return None
    try:
        # On Windows, `os.stat` may give no inode number for a file that is in use.
        with open(root.filename, "rb", buffering=0) as opened:
            status = os.fstat(opened.fileno())
    except OSError:
        return None
    # Hard links share an inode number. A file system that has none gives 0.
    file = status.st_dev, status.st_ino or os.path.realpath(root.filename)
    return Backing(file, root.offset - root.ctypes.data, root.mode != "c")
