"""Copies between PyOpenCL arrays of one context. PyOpenCL itself needs them dense."""

import functools
import math
from importlib import resources
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from batchify._devices.opencl.launching import constant_buffer, launch

_WIDEST_WORD = 8


def wait_for(array: Any) -> None:
    """For whatever the user has queued. Our own work is never left running."""
    array.finish()
    array.queue.finish()


def copy(source: Any, target: Any, rows: NDArray[np.int64] | None = None) -> None:
    """Both have one shape and dtype, and lie apart.

    Args:
        rows: Bytes to add to the offset of each of the source's rows.
    """
    if not target.size:
        return
    wait_for(source)
    wait_for(target)
    if rows is None and source.flags.c_contiguous and target.flags.c_contiguous:
        cl.enqueue_copy(
            target.queue,
            target.base_data,
            source.base_data,
            byte_count=target.nbytes,
            src_offset=source.offset,
            dst_offset=target.offset,
        ).wait()
        return
    size = target.dtype.itemsize
    axes = [*zip(target.shape, source.strides, target.strides, strict=True)]
    width = min(target.dtype.alignment, _WIDEST_WORD)
    if width < size:  # A complex number is two words.
        axes.append((size // width, width, width))
    plan = np.array([source.offset, target.offset, *np.ravel(axes[::-1])], np.int64)
    if rows is not None:
        plan = np.concatenate([plan, rows])
    count = math.prod(length for length, _, _ in axes)
    numbers = np.int64(count), *np.array([len(axes), width, rows is not None], np.int32)
    buffers = constant_buffer(target.queue, plan), source.base_data, target.base_data
    launch(_kernel(target.context), target.queue, count, [*numbers, *buffers]).wait()


@functools.lru_cache(maxsize=8)
def _kernel(context: Any) -> Any:
    source = resources.files(__package__).joinpath("copying.cl").read_text("ascii")
    return cl.Kernel(cl.Program(context, source).build(), "copy")
