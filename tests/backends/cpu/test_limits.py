import numpy as np
import pytest

from batchify import Batched, batched
from batchify._backends.cpu import CpuExecutable
from batchify._backends.executable import CannotFuseError
from tests.backends.cpu.graphs import build, product


def eigenvalues(n):
    return build(lambda g, a: g.emit_all("eigh", a, vectors=False), ((n, n), float))


def test_only_large_matrices_are_left_to_the_libraries():
    assert "matmul of 400 by 400" in CpuExecutable(product(400)).slower_than_replay
    assert "eigh of 80 by 80" in CpuExecutable(eigenvalues(80)).slower_than_replay
    types = ((400, 400), float), ((400, 1), float)
    times_vector = build(lambda g, a, x: [g.emit("matmul", a, x)], *types)
    for graph in (product(0), product(64), eigenvalues(9), times_vector):
        assert CpuExecutable(graph).slower_than_replay is None


def test_an_item_too_large_to_index_is_refused():
    graph = build(lambda g, x: [g.emit("invert", x)], ((1 << 31,), np.uint8))
    with pytest.raises(CannotFuseError, match="billion"):
        CpuExecutable(graph)


def test_the_code_for_gcd_does_not_grow_with_the_width_of_the_integers():
    def lines(dtype):
        batch = Batched.from_arrays(np.ones((9, 20), dtype))
        return batched(np.gcd, engine="fused").explain(batch, batch).source.count("\n")

    assert lines(np.int64) < 2 * lines(np.int8)
