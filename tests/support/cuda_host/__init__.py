"""Runs the generated CUDA source on the host, through the real launch code."""

import atexit
import ctypes
import functools
import hashlib
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from batchify._backends.cuda import CudaExecutable
from batchify._backends.cuda.arguments import KERNEL_NAME, Flags
from batchify._backends.cuda.device import DEFAULT_SHARED_LIMIT, LoadedKernel
from batchify._backends.cuda.planner import make_plan
from batchify._kernel import verify_kernel
from batchify._kernel.tiling import VECTOR_BYTES
from tests.support.guard_pages import guarded

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
PROBLEMS = [None, "deadlock", "write past shared memory", "thread outside its mask"]
ENTRY = f"""
extern "C" const unsigned argument_bytes = sizeof(Arguments);
extern "C" void enter(const void* a) {{ {KERNEL_NAME}(*(const Arguments*)a); }}
"""
# What would be a fault on a GPU: a wide access must be aligned to its whole size.
ALIGNMENT_CHECK = ["-fsanitize=alignment", "-fno-sanitize-recover"]

_one_launch_at_a_time = threading.Lock()


def require_harness():
    """Skips the test where the harness cannot be built."""
    if sys.platform != "linux":
        pytest.skip("the CUDA source runs on the host only under Linux")
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed; it runs the CUDA source on the host")


def _compile(*arguments):
    done = subprocess.run(["g++", *FLAGS, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


@functools.cache
def _runtime():
    require_harness()
    folder = Path(tempfile.mkdtemp(prefix="batchify-cuda-host-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    library = folder / "runtime.so"
    shutil.copy(HERE / "runtime.h", folder)
    _compile("-shared", HERE / "runtime.cpp", "-o", library)
    _compile("-x", "c++-header", folder / "runtime.h", *ALIGNMENT_CHECK)
    return folder, ctypes.CDLL(str(library))


@functools.cache
def _build(source):
    folder, _ = _runtime()
    path = folder / f"{hashlib.sha256(source.encode()).hexdigest()}.cpp"
    path.write_text(f'#include "runtime.h"\n{source}{ENTRY}')
    library = path.with_suffix(".so")
    _compile("-shared", *ALIGNMENT_CHECK, path, folder / "runtime.so", "-o", library)
    return ctypes.CDLL(str(library))


class HostDevice:
    """A small GPU, so that persistent blocks really loop."""

    def __init__(self, shared_limit=DEFAULT_SHARED_LIMIT):
        self.shared_limit = shared_limit
        self.waits = 0
        self._local = threading.local()

    def load(self, source, threads, shared_bytes):
        assert 0 < threads <= 1024 and threads % 32 == 0
        assert shared_bytes <= self.shared_limit
        with _one_launch_at_a_time:
            kernel, (_, runtime) = _build(source), _runtime()

        def launch(blocks, arguments):
            assert 0 < blocks < 2**31
            declared = ctypes.c_uint.in_dll(kernel, "argument_bytes").value
            assert len(arguments) == declared <= 4096
            with _one_launch_at_a_time:
                outcome = runtime.launch(
                    kernel.enter, blocks, threads, shared_bytes, arguments
                )
            assert not outcome, PROBLEMS[outcome]

        return LoadedKernel(launch, resident_blocks=2)

    def address(self, array):
        return array.ctypes.data

    def copy(self, array):
        native = np.asarray(array, array.dtype.newbyteorder("="))
        return guarded(native, alignment=VECTOR_BYTES)

    def allocate(self, nbytes):
        return self.copy(np.full(nbytes, 0xFF, np.uint8))

    def wait(self, *, interruptible):
        self.waits += 1

    def flags(self):
        return vars(self._local).setdefault("flags", Flags())

    def stop(self):
        vars(self._local).pop("flags").stop = 1


DEFAULT_DEVICE = HostDevice()


class HostCudaExecutable(CudaExecutable):
    """Takes NumPy arrays. `team_size` overrides the choice of threads per item."""

    def __init__(self, graph, team_size=None, device=DEFAULT_DEVICE):
        super().__init__(graph)
        self.team_size, self.device = team_size, device

    def _device(self):
        return self.device

    def _choose_plan(self, limit):
        plan = (
            make_plan(self.graph, self.team_size, limit)
            if self.team_size
            else super()._choose_plan(limit)
        )
        verify_kernel(plan.kernel)
        return plan
