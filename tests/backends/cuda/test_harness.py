"""The host harness notices the faults that would show on a GPU."""

import re

import numpy as np
import pytest

from batchify._backends.cuda import executable
from batchify._backends.cuda.emitter import emit
from batchify._ir import ArrayType, GraphBuilder
from tests.support.cuda_host import HostCudaExecutable


def run_with(monkeypatch, pattern, replacement):
    """Cubes matrices on eight threads each, with the source edited."""
    monkeypatch.setattr(
        executable, "emit", lambda *args: re.sub(pattern, replacement, emit(*args))
    )
    builder = GraphBuilder()
    x = builder.input(ArrayType((8, 8), np.dtype(float)), batched=True)
    graph = builder.finish([builder.emit("matmul", builder.emit("matmul", x, x), x)])
    stack = np.random.default_rng(0).normal(size=(40, 8, 8))
    cubes = np.empty_like(stack)
    HostCudaExecutable(graph, team_size=8).run(len(stack), [stack], [cubes])
    np.testing.assert_allclose(cubes, stack @ stack @ stack, atol=1e-10)


def test_sound_source_passes(monkeypatch):
    run_with(monkeypatch, "^$", "")


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"__syncwarp\(0x\w+\);", "", "Not equal"),
        (r"__syncwarp\(\);", "if (thread) __syncwarp();", "deadlock"),
        (r"tiles = memory", "tiles = 2048 + memory", "past shared memory"),
    ],
)
def test_planted_fault_is_caught(monkeypatch, pattern, replacement, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_with(monkeypatch, pattern, replacement)
