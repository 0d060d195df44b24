"""The fused CPU engine: kernel IR to LLVM, one item in each SIMD lane."""

from batchify._backends.cpu.executable import CpuExecutable

__all__ = ["CpuExecutable"]
