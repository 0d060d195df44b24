"""Allocates a result, or refuses one that cannot fit before any work is done."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from batchify._data.display import format_bytes
from batchify._devices import CPU, Array, array_module
from batchify._ir import ArrayType, Shape
from batchify._runtime import pages

_ALWAYS_TRIED_BYTES = 256 << 20  # Asking the system costs more than it could save.


class Allocator:
    """Makes one stacked array for each of some item types."""

    def __init__(self, types: Sequence[ArrayType]) -> None:
        self._types = types
        self.item_bytes = sum(math.prod(item) * dtype.itemsize for item, dtype in types)

    def __call__(self, shape: Shape, device: str) -> list[Array]:
        size = math.prod(shape) * self.item_bytes
        empty: Any = np.empty
        if device != CPU:
            empty = array_module(device).empty
        elif size >= pages.SMALLEST_BYTES:
            empty = pages.empty
            # A GPU refuses at once. A host promises anything, then ends the process.
            if size >= _ALWAYS_TRIED_BYTES and size > available_host_bytes():
                raise _too_large(shape, size, device)
        try:
            return [empty(shape + item, dtype) for item, dtype in self._types]
        except MemoryError:
            raise _too_large(shape, size, device) from None


def _too_large(shape: tuple[int, ...], size: int, device: str) -> MemoryError:
    return MemoryError(
        f"The result for {math.prod(shape):,} items needs {format_bytes(size)}, more "
        f"than is free on {device}. Call the function on slices of the batch, return "
        "less, or write to np.memmap arrays with f.into(out, ...)."
    )


def available_host_bytes() -> int:
    """What the system could give this process, counting swap and any container."""
    try:
        table = Path("/proc/meminfo").read_text()
    except OSError:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return sys.maxsize
    free = (_field(table, "MemAvailable") or _field(table, "MemTotal")) * 1024
    # There may be no container, or one without a limit.
    with contextlib.suppress(OSError, ValueError):
        group = Path("/sys/fs/cgroup")
        held = _field((group / "memory.stat").read_text(), "anon")
        free = min(free, int((group / "memory.max").read_text()) - held)
    return free + _field(table, "SwapFree") * 1024


def _field(table: str, name: str) -> int:
    found = re.search(rf"^{name}:? +([0-9]+)", table, re.MULTILINE)
    return int(found[1]) if found else 0
