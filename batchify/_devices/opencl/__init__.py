"""OpenCL's devices and arrays. Importing this loads PyOpenCL.

It stands where ``numpy`` or ``cupy`` would, for the few functions that batchify needs.
They make their arrays on the current device.
"""

from batchify._devices.opencl.arrays import Array, adopt, empty, upload
from batchify._devices.opencl.creation import (
    arange,
    asarray,
    broadcast_to,
    concatenate,
    full,
    stack,
    zeros,
)
from batchify._devices.opencl.queues import current_queue, name_of, resolve, using

__all__ = [
    "Array",
    "adopt",
    "arange",
    "asarray",
    "broadcast_to",
    "concatenate",
    "current_queue",
    "empty",
    "full",
    "name_of",
    "resolve",
    "stack",
    "upload",
    "using",
    "zeros",
]
