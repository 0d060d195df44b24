"""Starts kernels, and makes the small buffers that tell them what to do."""

import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from batchify._ir import ceil_div

GROUP_SIZE = 64
# PoCL compiles a kernel again for a grid with a side of 65,536 work-items or more.
_WIDEST_GRID = 1 << 15

# A kernel holds its arguments from when they are set until it is queued.
_setting_arguments = threading.Lock()


def launch(
    kernel: Any,
    queue: Any,
    work_items: int,
    arguments: Sequence[Any],
    group_size: int = GROUP_SIZE,
) -> Any:
    """Queue at least so many work-items, in a grid of rows. Returns the event."""
    allowed = cl.kernel_work_group_info.WORK_GROUP_SIZE
    group_size = min(group_size, kernel.get_work_group_info(allowed, queue.device))
    rows = ceil_div(work_items, _WIDEST_GRID)
    width = ceil_div(work_items, rows * group_size) * group_size
    with _setting_arguments:
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
        return cl.enqueue_nd_range_kernel(queue, kernel, (width, rows), (group_size, 1))


def constant_buffer(queue: Any, contents: Any) -> Any:
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return cl.Buffer(queue.context, flags, hostbuf=contents)
