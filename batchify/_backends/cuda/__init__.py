"""The fused engine on NVIDIA GPUs: CUDA C++, compiled by NVRTC, launched by CuPy."""

from batchify._backends.cuda.executable import CudaExecutable

__all__ = ["CudaExecutable"]
