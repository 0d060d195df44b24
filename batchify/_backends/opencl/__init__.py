"""The fused engine on any OpenCL device: one work-item runs one item.

Only `launches.py` needs PyOpenCL, so a kernel's source can be had without it.
"""

from batchify._backends.opencl.executable import OpenCLExecutable

__all__ = ["OpenCLExecutable"]
