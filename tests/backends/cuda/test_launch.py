"""Staging, arguments and the grid: every way that an operand can reach a kernel."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from batchify import Batched, BatchError, TraceError, batched
from tests.backends.cuda import cuda_source
from tests.support import Each, to_numpy
from tests.support.cuda_host import DEFAULT_DEVICE


def affine(a, shift, flags):
    return a @ a.T + shift, flags[::-1] & (shift > 0)


def affine_of_stacks(a, shift, flags):
    return a @ a.mT + shift[:, None, None], flags[:, ::-1] & (shift[:, None] > 0)


def operands(count, n):
    rng = np.random.default_rng(count)
    a = rng.normal(size=(count, n, n)).astype(np.float32)
    return a, rng.normal(size=count).astype(np.float32), rng.random((count, 3)) < 0.5


def assert_affine(function, arrays):
    got = function(*map(Batched.from_arrays, arrays))
    for result, expected in zip(
        got, affine_of_stacks(*map(to_numpy, arrays)), strict=True
    ):
        np.testing.assert_allclose(to_numpy(result.arrays), expected, atol=1e-4)


SHAPES = pytest.mark.parametrize(("n", "team_size"), [(2, 1), (3, 1), (8, 4), (7, 5)])


@SHAPES
@cuda_source
def test_any_count_and_strides(engine, force, n, team_size):
    force(team_size)
    function = engine.batched(affine)
    for count in (1, 5, 6, 7, 31, 32, 33, 127, 128, 129, 511, 512, 513):
        assert_affine(function, [engine.array(x) for x in operands(count, n)])
    a, shift, flags = (engine.array(x) for x in operands(201, n))
    for rows in (slice(1, None), slice(None, None, 3), slice(None, None, -1)):
        assert_affine(function, [a[rows], shift[rows], flags[rows]])
    assert_affine(function, [a.transpose(0, 2, 1), shift, flags[:, ::-1]])
    assert_affine(function, [a.copy(order="F"), shift, flags])


@SHAPES
@cuda_source
def test_writes_only_its_own_items(engine, force, n, team_size):
    force(team_size)
    a = operands(77, n)[0]
    buffer = engine.array(np.full((80, n, n), 5, np.float32))
    square = engine.batched(lambda x: x @ x)
    square.into(Batched.from_arrays(buffer[1:78]), engine.wrap(a))
    np.testing.assert_allclose(to_numpy(buffer[1:78]), a @ a, atol=1e-4)
    assert (to_numpy(buffer)[[0, 78, 79]] == 5).all()


@pytest.mark.parametrize("team_size", [1, 8])
@cuda_source
def test_shared_operands_from_host_or_device(engine, force, team_size):
    force(team_size)
    rng = np.random.default_rng(0)
    small, odd, large = (rng.normal(size=s) for s in [(4, 4), (3,), (90, 4)])

    def mix(x, small, odd, large, scale):
        return (small @ x * scale)[:3] + odd, large @ x

    items = Each(rng.normal(size=(70, 4)))
    on_host = engine.assert_matches_loop(mix, items, small, odd, large, 0.5)
    unaligned = engine.array(np.r_[0, small.ravel()])[1:].reshape(4, 4)
    shared = unaligned, engine.array(odd), engine.array(large.T.copy()).T
    on_device = engine.batched(mix)(engine.pack(items), *shared, 0.5)
    for got, expected in zip(on_device, on_host, strict=True):
        np.testing.assert_array_equal(to_numpy(got.arrays), to_numpy(expected.arrays))


@cuda_source
def test_waits_only_to_raise(engine):
    if engine.device == "cuda":
        pytest.skip("counted on the host")
    items = engine.wrap(np.tile(np.eye(2), (3, 1, 1)))
    before = DEFAULT_DEVICE.waits
    engine.batched(lambda a: a @ a)(items)
    engine.batched(np.linalg.cholesky, on_error="mask")(items)
    assert DEFAULT_DEVICE.waits == before
    engine.batched(np.linalg.cholesky)(items)
    assert DEFAULT_DEVICE.waits == before + 1


def test_too_many_operands_for_one_launch():
    batch = Batched.from_list([[np.ones(2)] * 300])
    plan = batched(lambda xs: [x + 1 for x in xs]).explain(batch, device="cuda")
    assert plan.engine == "replay"
    assert "300 inputs" in plan.reason
    with pytest.raises(TraceError, match="Stack like arrays"):
        batched(lambda xs: [x + 1 for x in xs], engine="fused").explain(
            batch, device="cuda"
        )


@pytest.mark.gpu
def test_follows_the_current_stream_without_waiting():
    import cupy

    function = batched(np.linalg.cholesky, engine="fused", on_error="mask")
    stack = cupy.tile(cupy.eye(2), (1000, 1, 1))
    batch = Batched.from_arrays(stack)
    function(batch)
    stack *= 1
    busy = cupy.ones((8192, 8192))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(5):
            busy @ busy
        stack *= 4
        factors, ok = function(batch)
        assert not stream.done
        assert ok.all()
        assert (factors.arrays == 2 * cupy.eye(2)).all()


@pytest.mark.gpu
def test_each_thread_hears_of_its_own_failures():
    function = batched(np.linalg.cholesky, engine="fused")

    def fails(sign):
        try:
            function(Batched.from_list([sign * np.eye(2)] * 99, device="cuda"))
        except BatchError:
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fails, [1, -1] * 50)) == [False, True] * 50


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2, 16])
def test_more_than_two_to_the_31_elements(n):
    import cupy

    count = 2**31 // n**2 + 77
    if cupy.cuda.Device().mem_info[0] < 20 << 30:
        pytest.skip("needs 20 GB of device memory")
    stack = cupy.zeros((count, n, n), np.float32)
    stack[-1] = 3
    result = batched(lambda a: a @ a + 1, engine="fused")(Batched.from_arrays(stack))
    assert (result[count - 1] == 9 * n + 1).all()
    assert (result[count - 2] == 1).all()
    del stack, result
    cupy.get_default_memory_pool().free_all_blocks()
