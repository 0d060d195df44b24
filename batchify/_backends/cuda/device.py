"""Everything that the fused engine asks of a GPU, through CuPy."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from batchify._backends.cuda.arguments import KERNEL_NAME, Flags
from batchify._backends.cuda.nvrtc import cubin_for
from batchify._devices import Array

# What a plan assumes where there is no GPU to ask: the figure of the H100 and H200.
DEFAULT_SHARED_LIMIT = 227 * 1024

_MAX_DYNAMIC_SHARED_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_NOT_READY = 600  # cudaErrorNotReady
_SPIN_SECONDS = 0.002
_LONGEST_NAP_SECONDS = 0.02


class LoadedKernel(NamedTuple):
    launch: Callable[[int, bytes], None]  # Takes the blocks and the packed arguments.
    resident_blocks: int  # How many the whole device runs at once.


class Device(Protocol):
    shared_limit: int

    def load(self, source: str, threads: int, shared_bytes: int) -> LoadedKernel: ...

    def address(self, array: Array) -> int: ...

    def copy(self, array: Array) -> Array:
        """A new C-contiguous array on the device, from there or from the host."""

    def allocate(self, nbytes: int) -> Array: ...

    def wait(self, *, interruptible: bool) -> None:
        """For all work in the current stream."""

    def flags(self) -> Flags:
        """This thread's own."""

    def stop(self) -> None:
        """Stop the kernel that has this thread's flags. The next gets new ones."""


class Gpu:
    """One CUDA device. Its methods are called while it is the current one."""

    def __init__(self, number: int) -> None:
        import cupy

        self._cupy = cupy
        device = cupy.cuda.Device(number)
        self._architecture = f"sm_{device.compute_capability}"
        self._multiprocessors: int = device.attributes["MultiProcessorCount"]
        self.shared_limit: int = device.attributes["MaxSharedMemoryPerBlockOptin"]
        self._local = threading.local()
        # Stopped kernels may still be reading these, so the memory is never freed.
        self._retired: list[Any] = []

    def load(self, source: str, threads: int, shared_bytes: int) -> LoadedKernel:
        cuda = self._cupy.cuda
        _ensure_context(cuda)
        module = cuda.Module()
        module.load(cubin_for(source, self._architecture))
        function = module.get_function(KERNEL_NAME)
        cuda.driver.funcSetAttribute(
            function.ptr, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes
        )
        resident = cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            function.ptr, threads, shared_bytes
        )

        start, stream = cuda.driver.launchKernel, cuda.get_current_stream

        def launch(blocks: int, arguments: bytes) -> None:
            _ensure_context(cuda)
            pointer = ctypes.c_char_p(arguments)
            shape = blocks, 1, 1, threads, 1, 1, shared_bytes
            start(function.ptr, *shape, stream().ptr, ctypes.addressof(pointer), 0)

        return LoadedKernel(launch, max(1, resident) * self._multiprocessors)

    def address(self, array: Array) -> int:
        address: int = array.data.ptr
        return address

    def copy(self, array: Array) -> Array:
        return self._cupy.array(array, order="C")

    def allocate(self, nbytes: int) -> Array:
        return self._cupy.empty(nbytes, np.uint8)

    def wait(self, *, interruptible: bool) -> None:
        cuda = self._cupy.cuda
        stream = cuda.get_current_stream()
        if interruptible:
            # Not `stream.done`, which stays false for ever after a kernel's fault.
            _wait_while(lambda: cuda.runtime.streamQuery(stream.ptr) == _NOT_READY)
        stream.synchronize()

    def flags(self) -> Flags:
        local = self._local
        flags: Flags | None = getattr(local, "flags", None)
        if flags is not None and not flags.stop:
            return flags
        local.memory = self._cupy.cuda.alloc_pinned_memory(ctypes.sizeof(Flags))
        flags = local.flags = Flags.from_address(local.memory.ptr)
        flags.stop = 0
        return flags

    def stop(self) -> None:
        self._retired.append(self._local.memory)
        self._local.flags.stop = 1


def _wait_while(busy: Callable[[], bool]) -> None:
    """In Python, which hears Ctrl-C. Naps grow with the wait, so they add about 2%."""
    started = time.perf_counter()
    while busy():
        if (waited := time.perf_counter() - started) > _SPIN_SECONDS:
            time.sleep(min(waited / 50, _LONGEST_NAP_SECONDS))


def current_gpu() -> Gpu:
    return _gpu(_runtime().getDevice())


def shared_limit() -> int:
    """That of the current GPU, or the default if there is none."""
    try:
        return current_gpu().shared_limit
    except (ImportError, RuntimeError):
        return DEFAULT_SHARED_LIMIT


@functools.cache
def _runtime() -> Any:
    import cupy

    return cupy.cuda.runtime


_gpu = functools.cache(Gpu)


def _ensure_context(cuda: Any) -> None:
    """A new thread has none until it first calls the runtime."""
    if not cuda.driver.ctxGetCurrent():
        cuda.runtime.free(0)
