"""No kernel leaves its memory: at the edge of a tile or a tape, or for a wild index."""

import contextlib
import itertools
import os

import numpy as np
import pytest

from batchify import Batched, config, grad, scan
from tests.support import ENGINES, assert_same, slow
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


@contextlib.contextmanager
def guarding_allocations(side):
    """Scratch memory, results and copies of targets then touch a guard page too.

    Gives the sizes that were asked for. What `np.empty` makes is full of NaNs.
    """
    sizes = []

    def guarding(allocate, is_blank):
        def allocate_guarded(*args, **kwargs):
            array = allocate(*args, **kwargs)
            if array.dtype.hasobject or not array.size:
                return array
            array = guarded(array, side)
            if is_blank:
                array.reshape(-1).view(np.uint8)[:] = 0xFF
            sizes.append(array.nbytes)
            return array

        return allocate_guarded

    with pytest.MonkeyPatch.context() as patch:
        for name in "empty", "zeros", "full":
            patch.setattr(np, name, guarding(getattr(np, name), name == "empty"))
        yield sizes


def stir(x, rate):
    return x + rate * np.sin(x[::-1] * x[0])


def counted(x, series, steps):
    """It fills a buffer, and every item takes all 300 steps."""
    path = np.zeros_like(x, shape=(301, 3))
    path[0] = x
    for k in range(300):
        path[k + 1] = stir(path[k], 0.01)
    return path[steps % 301].sum()


def open_ended(x, series, steps):
    """Half of the items hold a wild count, and never enter the loop."""
    if len(series) % 2:
        for _ in range(steps):
            x = stir(x, 0.01)
    return x.sum()


def nested(x, series, steps):
    """A ragged loop around one whose length changes."""
    for i, rate in enumerate(series):
        for _ in range(i % 3):
            x = stir(x, rate)
    return x.sum()


def complex_step(f, x, *rest):
    """The gradient of the plain function, to full precision."""
    return np.array([f(x + 1e-30j * e, *rest).imag * 1e30 for e in np.eye(len(x))])


@pytest.mark.parametrize(
    ("engine", "f", "budget"),
    [
        (FUSED, counted, 2**28),
        (FUSED, open_ended, 2**28),
        (FUSED, open_ended, 2**15),  # Segments of five steps, and no spare slot.
        (FUSED, nested, 2**15),
        (CUDA_HOST, open_ended, 2**15),
        slow(FUSED, counted, 2**15),
        slow(FUSED, nested, 2**28),
        slow(CUDA_HOST, counted, 2**28),
        slow(CUDA_HOST, open_ended, 2**28),
        slow(CUDA_HOST, nested, 2**15),
    ],
    ids=lambda value: getattr(value, "name", None),
    indirect=["engine"],
)
def test_tapes_and_checkpoints(engine, f, budget):
    config.threads, config.memory_budget = 2, budget
    rng = np.random.default_rng(0)
    edges = [513, 0, 1, -1, 4, 5, 6, 255, 256, 257, 300]  # Of tapes and of segments.
    lengths = [33, *(2 * rng.integers(0, 7, 10) + 1), *(2 * rng.integers(0, 7, 22))]
    x, series = rng.normal(size=(33, 3)), [rng.random(n) / 20 for n in lengths]
    steps = np.array([*edges, *rng.choice(WILD, 22)])
    expected = [complex_step(f, *item) for item in zip(x, series, steps, strict=True)]
    function, ragged = engine.batched(grad(f)), Batched.from_list(series, ragged=True)
    function(Batched.from_arrays(x), ragged, Batched.from_arrays(steps))  # It compiles.
    for count, side in itertools.product((1, 7, 9, 17, 33), ("start", "end")):
        x_, steps_ = (Batched.from_arrays(guarded(a[:count], side)) for a in (x, steps))
        with guarding_allocations(side) as sizes:
            series_ = Batched.from_list(series[:count], ragged=True)
            result = function(x_, series_, steps_)
        assert_same(result.to_list(), expected[:count], tol=1e-10)
        assert engine is CUDA_HOST or max(sizes) > 4 * x.nbytes  # That is the tape.


def deposit(values, i, is_used, rows, counts, peaks):
    """Items add at both ends of each target. Others hold a wild index."""
    counts[-1] += 1
    if is_used:
        rows[i] += values  # It fails the item, if that is past either end.
        np.add.at(counts, [i, -1 - i], 2)
        np.maximum.at(peaks, i, values[0])
        rows[-2:, -1] -= values[1:]


@pytest.mark.parametrize(
    ("engine", "team_size", "size", "counts"),
    [
        (FUSED, 1, 5, (1, 7, 9, 15, 17, 31, 33, 129)),
        (CUDA_HOST, 1, 5, (1, 31, 33, 129)),
        slow(CUDA_HOST, 4, 5, (1, 7, 9, 33)),
        slow(FUSED, 1, 5, (200_001,)),  # A second thread gets copies.
        slow(FUSED, 1, 1_000_001, (200_001,)),  # Both threads add atomically.
    ],
    ids=lambda value: getattr(value, "name", None),
    indirect=["engine"],
)
def test_targets(engine, force, team_size, size, counts):
    force(team_size)
    config.threads, config.memory_budget = 2, 2**23
    function, rng = engine.batched(deposit, on_error="mask"), np.random.default_rng(0)
    kinds = ((size, 3), np.float32), (size, np.int32), (size, np.float64)
    for count in counts:
        values = rng.integers(-9, 9, (count, 3)).astype(np.float32)
        i = rng.choice([size - 1, -size, size, -size - 1, *WILD], count)
        columns = values, i, rng.random(count) < 0.8
        expected, succeeds = [np.zeros(*kind) for kind in kinds], []
        for item in zip(*columns, strict=True):
            succeeds.append(not item[2] or -size <= item[1] < size)
            with contextlib.suppress(IndexError):
                deposit(*item, *expected)
        for side in ("start", "end"):
            targets = [guarded(np.zeros(*kind), side) for kind in kinds]
            items = [Batched.from_arrays(guarded(x, side)) for x in columns]
            function.explain(*items, *targets)  # It traces.
            with guarding_allocations(side):
                _, ok = function(*items, *targets)
            assert ok.tolist() == succeeds
            assert_same(targets, expected, tol=0)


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
