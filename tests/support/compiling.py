"""NVRTC needs no card, so it can say anywhere whether a kernel would compile."""

import pytest

from batchify import batched
from batchify._backends.cuda import nvrtc


def assert_compiles_for_cuda(f, *args):
    """`f` becomes one kernel on these batches, and the compiler takes it."""
    pytest.importorskip("cuda.bindings.nvrtc")
    plan = batched(f, engine="fused").explain(*args, device="cuda")
    assert plan.kernels == 1
    assert nvrtc.compile_source(plan.source, "sm_90").cubin.startswith(b"\x7fELF")
