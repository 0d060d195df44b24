"""Lowers a graph to the kernel IR, which the CPU and CUDA emitters share."""

from batchify._kernel.ir import Kernel
from batchify._kernel.lowering import lower
from batchify._kernel.schedule import Schedule
from batchify._kernel.verifier import verify_kernel

__all__ = ["Kernel", "Schedule", "lower", "verify_kernel"]
