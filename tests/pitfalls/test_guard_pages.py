"""No kernel leaves its operands, at the edge of a tile or for a wild index."""

import os

import numpy as np
import pytest

from batchify import Batched, scan
from tests.support import ENGINES, assert_same
from tests.support.guard_pages import guarded

_, FUSED, CUDA_HOST = ENGINES[:3]
WILD = [0, -1, 2**31, -(2**31) - 1, 2**62, -(2**63), 2**63 - 1]


def pick(a, flags, table, i):
    """Item 0 fails, and others hold a wild index that they never use."""
    b = a @ a.T
    if flags[0]:
        b[i] = table[i : i + 2].sum() + a[:, i]
    _, walk = scan(lambda s, row: (s + row, s), a[0], b)
    return b, walk, flags[::-1].copy()


@pytest.mark.parametrize(
    ("engine", "team_size", "n"),
    [
        (FUSED, 1, 3),
        (FUSED, 1, 17),
        (CUDA_HOST, 1, 2),
        (CUDA_HOST, 1, 3),
        (CUDA_HOST, 4, 8),
        (CUDA_HOST, 6, 7),
        (CUDA_HOST, 64, 17),
    ],
    ids=lambda value: getattr(value, "name", None),
    indirect=["engine"],
)
def test_counts_around_each_tile(engine, force, team_size, n):
    force(team_size)
    function, rng = engine.batched(pick, on_error="mask"), np.random.default_rng(0)
    table = np.arange(601, dtype=np.float32)
    edges = {tile + step for tile in (2, 5, 8, 16, 32, 128) for step in (-1, 0, 1)}
    for count in sorted(edge for edge in edges if edge * team_size < 600):
        a = rng.integers(-9, 9, (count, n, n)).astype(np.float32)
        flags = rng.random((count, 3)) < 0.5
        i = np.where(flags[:, 0], rng.integers(0, n, count), rng.choice(WILD, count))
        flags[0, 0], i[0] = True, rng.choice(WILD[2:])
        expected = [pick(a[k], flags[k], table, i[k]) for k in range(1, count)]
        for side in ("start", "end"):
            a_, flags_, i_, *out = (
                Batched.from_arrays(guarded(x, side))
                for x in (a, flags, i, a, a, flags)
            )
            _, ok = function.into(tuple(out), a_, flags_, guarded(table, side), i_)
            assert ok.tolist() == [False] + [True] * (count - 1)
            assert_same(list(zip(*out, strict=True))[1:], expected, tol=0)


@pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
def test_the_guard_is_real(run_python):
    script = """if True:
        import ctypes, os, numpy as np
        from tests.support.guard_pages import guarded
        x = guarded(np.ones(3))
        if not os.fork():
            ctypes.string_at(x.ctypes.data + x.nbytes, 1)[0]
            os._exit(0)
        print(os.WIFSIGNALED(os.wait()[1]))
    """
    assert run_python("-W", "ignore", "-c", script).strip() == "True"
