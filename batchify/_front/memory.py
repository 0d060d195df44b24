"""Allocates a result, or refuses one that cannot fit before any work is done."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from batchify._batch.devices import CPU, Array, array_module
from batchify._batch.display import format_bytes
from batchify._ir import ArrayType

_ALWAYS_TRIED_BYTES = 256 << 20  # Asking the system costs more than it could save.


def result_bytes(types: Sequence[ArrayType], shape: tuple[int, ...]) -> int:
    return sum(math.prod(shape + item) * dtype.itemsize for item, dtype in types)


def allocate(
    types: Sequence[ArrayType], shape: tuple[int, ...], device: str
) -> list[Array]:
    size = result_bytes(types, shape)
    # A GPU refuses at once. A host promises any amount, and ends the process later.
    if device != CPU or size < _ALWAYS_TRIED_BYTES or size <= available_host_bytes():
        with contextlib.suppress(MemoryError):
            empty = array_module(device).empty
            return [empty(shape + item, dtype) for item, dtype in types]
    raise MemoryError(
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
    with contextlib.suppress(
        OSError, ValueError
    ):  # No container, or one without limit.
        group = Path("/sys/fs/cgroup")
        held = _field((group / "memory.stat").read_text(), "anon")
        free = min(free, int((group / "memory.max").read_text()) - held)
    return free + _field(table, "SwapFree") * 1024


def _field(table: str, name: str) -> int:
    found = re.search(rf"^{name}:? +([0-9]+)", table, re.MULTILINE)
    return int(found[1]) if found else 0
