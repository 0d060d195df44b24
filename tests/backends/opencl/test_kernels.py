"""One kernel for each kind of work. The tables of all engines have the rest."""

import numpy as np
import pytest

from batchify import Batched, BatchError, config, grad
from tests.backends.test_interrupts import ctrl_c, halve
from tests.cases.ragged import series
from tests.support import ENGINES, Each, assert_same, columns, to_numpy

pytestmark = pytest.mark.opencl

REPLAY = ENGINES[0]
RNG = np.random.default_rng(0)


def test_factorisations_and_complex_numbers(opencl):
    def f(a):
        return np.sort(abs(np.linalg.eigvals(a))), np.linalg.svdvals(a), np.exp(1j * a)

    opencl.assert_matches_loop(f, Each(RNG.normal(size=(70, 2, 2))), tol=1e-10)


def test_rounding_and_overflow_are_numpys(opencl):
    def f(a, b, i, j):
        floats = a * b - b * a, a * b + a, a / b, np.sqrt(abs(a)), a % b, a // b
        return floats, (i + j > i, i * j, abs(i), i // j, i % j, i << j, i >> j)

    a, b = RNG.normal(size=(2, 200)).astype(np.float32)
    a[:50] *= np.float32(1e-39)
    edges = np.int32([-(2**31), -1, 0, 1, 33, 2**31 - 1])
    i, j = RNG.choice(edges, (2, 200))
    opencl.assert_matches_loop(f, *map(Each, (a, b, i, j)), tol=0)


def test_half_precision_has_numpys_bits(opencl):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    bits = np.arange(0, 1 << 16, 7, dtype=np.uint16)
    x, y = bits.view(np.float16), bits.view(bfloat16)
    results = opencl.batched(lambda x, y: (x * x + x, y * y + y))(
        *map(opencl.wrap, (x, y))
    )
    with np.errstate(all="ignore"):
        for got, expected in zip(results, (x * x + x, y * y + y), strict=True):
            assert got.arrays.dtype == expected.dtype
            np.testing.assert_array_equal(
                to_numpy(got.arrays).astype("f4"), expected.astype("f4")
            )


def test_loops_that_fail_and_add_into_targets(opencl):
    def f(x, k, sums, counts, largest):
        steps = 0
        while x > 1:
            x, steps = x / 2, steps + 1
        sums[k] += steps
        counts[k] += 1
        np.maximum.at(largest, k, np.float32(x))
        return steps

    items = columns(lambda rng: (rng.uniform(0, 99), rng.integers(6)), 3000)
    targets = np.zeros(5), np.zeros(5, np.int8), np.zeros(5, np.float32)
    opencl.assert_adds_as_loop(f, items, targets, fails=True, exact_types=False)
    # The same again, into views with gaps on the device.
    views = [opencl.array(np.zeros(10, x.dtype))[::2] for x in targets]
    with pytest.raises(BatchError):
        opencl.batched(f)(*map(opencl.pack, items), *views)
    assert_same(tuple(map(to_numpy, views)), targets)


def test_random_streams_are_those_of_the_other_engines(opencl):
    def f(x, rng):
        return x + rng.normal(size=2), rng.integers(10)

    config.memory_budget = 800  # Several blocks.
    ours, theirs = (
        engine.batched(f)(engine.wrap(np.arange(300.0)), np.random.default_rng(1))
        for engine in (opencl, REPLAY)
    )
    assert_same([*map(np.asarray, ours)], [*map(np.asarray, theirs)])


def test_ragged_series_and_their_gradient(opencl):
    def smoothed(xs, weights):
        return (np.cumsum(xs) ** 2).sum() * weights.sum()

    def f(xs, weights):
        return grad(smoothed)(xs, weights), np.cumsum(weights)

    lengths = (4, 1, 9, 2)
    items = series(lengths=lengths), series(lengths=lengths[::-1], seed=1)
    got = opencl.batched(f)(*(opencl.pack(x)[::-1] for x in items))
    expected = REPLAY.batched(f)(*(REPLAY.pack(x)[::-1] for x in items))
    assert_same([x.to_list() for x in got], [x.to_list() for x in expected])


def test_a_tape_lies_in_scratch_memory_within_the_budget(opencl):
    def orbit(x):
        for _ in range(2000):
            x = x - 0.001 * x * x
        return x

    f, x = opencl.batched(grad(orbit)), RNG.uniform(size=50)
    expected = np.asarray(REPLAY.batched(grad(orbit))(Batched.from_arrays(x)))
    assert_same(np.asarray(f(opencl.wrap(x))), expected)
    config.memory_budget = 50_000  # Room for three tapes.
    assert_same(np.asarray(f(opencl.wrap(x))), expected)
    assert f.explain(opencl.wrap(x)).peak_bytes <= 50_000 + x.nbytes


@pytest.mark.parametrize("reduction", ["mean", "logsumexp", "min"])
def test_reductions_are_accurate_and_repeat(opencl, reduction):
    x = RNG.standard_normal((200_003, 2), np.float32) + np.float32(100)
    f, batch = opencl.batched(np.negative, reduce=reduction), opencl.wrap(x)
    first, second = (to_numpy(f(batch)) for _ in range(2))
    wide = -x.astype(np.float64)
    expected = {"logsumexp": np.logaddexp.reduce}.get(reduction) or getattr(
        np, reduction
    )
    assert_same(first, expected(wide, axis=0).astype(np.float32), tol=2e-7)
    assert first.tobytes() == second.tobytes()


def test_into_broadcasting_check_and_shared_arrays_on_either_side(opencl):
    f = opencl.batched(lambda a, k, table, gain: a + table[k] * gain.sum())
    a, k = RNG.normal(size=(6, 5, 3)), np.arange(5) * 100
    table, gain = RNG.normal(size=(600, 3)), np.ones(2)
    expected = a + table[k] * 2
    config.memory_budget = 300
    for place in np.asarray, opencl.array:
        out = opencl.wrap(a, batch_ndim=2)
        rest = opencl.wrap(k), place(table), place(gain)
        f.check(out, *rest)
        f.into(out[::-1], out[::-1], *rest)
        assert_same(np.asarray(out), expected)


def test_more_operands_than_a_launch_takes_by_value(opencl):
    def f(x, flags, steps):
        return [x * step if flags[i % 3] else x for i, step in enumerate(steps)]

    shared = np.array([True, False, True]), [np.float32(i) for i in range(50)]
    opencl.assert_matches_loop(f, Each(RNG.standard_normal(5, np.float32)), *shared)


def test_ctrl_c_stops_the_kernel(opencl):
    f = opencl.batched(halve)
    assert f(opencl.pack([12.0])).to_list() == [0.75]
    with ctrl_c():
        f(opencl.wrap(np.full(5000, np.inf)))
    assert f(opencl.pack([12.0])).to_list() == [0.75]


def test_a_second_process_loads_the_kernel_from_disk(run_python, tmp_path):
    code = (
        "import logging, sys, batchify;"
        "logging.basicConfig(level=logging.INFO, stream=sys.stdout);"
        "x = batchify.Batched.from_list([-2], device='opencl');"
        "print(batchify.batched(abs)(x).to_list())"
    )
    first, second = (
        run_python("-c", code, BATCHIFY_CACHE_DIR=str(tmp_path)) for _ in range(2)
    )
    assert first.count("compiled a kernel") == 1
    assert "compiled a kernel" not in second
    assert "[2]" in second
