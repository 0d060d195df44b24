"""What differs between operating systems. ``.ci/wine`` runs these for Windows."""

import ctypes
import os

import numpy as np
import pytest

from batchify._backends.cpu import CpuExecutable, jit, windows
from batchify._backends.cpu.target import Target
from tests.backends.cpu.graphs import build

WINDOWS = Target("x86_64-pc-windows-msvc", "sandybridge", "+avx")  # No FMA, so libm.
MACOS = Target("arm64-apple-darwin24.0.0", "apple-m1", "+neon")

# Touches the far end of a frame of 256 KiB first, which skips any guard page.
LARGE_FRAME = """
define zeroext i1 @kernel(ptr %arrays, i64 %start, i64 %stop) {
  %frame = alloca [32768 x i64]
  %place = getelementptr i64, ptr %frame, i64 %start
  store volatile i64 %stop, ptr %place
  %stored = load volatile i64, ptr %place
  %same = icmp eq i64 %stored, 7
  ret i1 %same
}
"""

WITHOUT_A_HOME = """
import os
for name in "HOME USERPROFILE HOMEPATH XDG_CACHE_HOME BATCHIFY_CACHE_DIR".split():
    os.environ.pop(name, None)
if os.name == "posix":
    import pwd
    pwd.getpwuid = {}.__getitem__  # As for a container's user with no account.
from batchify import Batched, batched
double = batched(lambda x: 2 * x, engine="fused")
print(double(Batched.from_list([1.5])).arrays, os.listdir())
"""


def object_for(target, monkeypatch):
    monkeypatch.setattr(jit, "host_target", lambda: target)
    graph = build(lambda g, x: [g.emit("hypot", x, g.emit("tan", x))], ((), np.float32))
    return jit.compile_object(CpuExecutable(graph).source, target)


def test_kernels_compile_for_macos(monkeypatch):
    assert object_for(MACOS, monkeypatch).startswith(b"\xcf\xfa\xed\xfe")  # Mach-O


def test_the_c_functions_of_a_windows_kernel_are_listed(monkeypatch):
    sections = jit._sections(object_for(WINDOWS, monkeypatch))
    wanted = set(windows._undefined_symbols(sections))
    assert {"hypotf", "tanf"} <= wanted
    assert jit.ENTRY_POINT not in wanted


@pytest.mark.skipif(os.name != "nt", reason="only Windows has two C libraries")
def test_mathematics_comes_from_pythons_c_library(monkeypatch):
    ctypes.CDLL("msvcrt")
    found = windows.c_functions(jit._sections(object_for(WINDOWS, monkeypatch)))
    wanted = ctypes.cast(ctypes.CDLL("ucrtbase").tanf, ctypes.c_void_p)
    assert found["tanf"] == wanted.value


def test_a_large_stack_frame():
    kernel = jit.NativeKernel(jit.compile_object(LARGE_FRAME, jit.host_target()))
    assert [kernel.call((), 0, stop) for stop in (7, 8)] == [True, False]


def test_with_no_home_calls_work_and_write_nothing(run_python):
    assert run_python("-c", WITHOUT_A_HOME).split() == ["[3.]", "[]"]
