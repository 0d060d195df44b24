"""Wrong numbers that users of other tools have reported."""

import math

import numpy as np
import pytest

from batchify import Batched, batched
from tests.support import Each, assert_same, to_numpy


def test_constants_are_exact_and_never_merged(engine):
    def f(one, single):
        zeros = 1 / (one * 0.0), 1 / (one * -0.0), 1 / (-0.0 * one + 0.0)
        table = 1 / (one * np.array([0.0, -0.0]))
        return *zeros, table, one * math.pi, single * (1 / 3), single * 16777217

    items = Each([np.float64(1)]), Each([np.float32(1)])
    engine.assert_matches_loop(f, *items, tol=0)


@pytest.mark.parametrize("n", [1, 17])
def test_products_lose_no_bits(engine, n):
    def f(short, long, single):
        eye = np.eye(n, dtype=np.uint16)
        return short @ (327 * eye), long @ (3 * eye), single @ (single > 0).astype("f4")

    values = np.uint16(51307), np.int64(2**60 + 1), np.float32(1024.5)
    items = (Each([x * np.eye(n, dtype=x.dtype)] * 3) for x in values)
    short, _, single = engine.assert_matches_loop(f, *items, tol=0)
    assert (short[2][0, 0], single[2][0, 0]) == (173, 1024.5)


def test_subnormal_numbers_are_not_flushed(engine):
    def f(x, two):
        return x / 2, x / two, x * x.dtype.type(0.25), (x / 2) @ np.diag(two), x / 2 > 0

    tiny = np.full(2, np.finfo(np.float32).tiny)
    engine.assert_matches_loop(f, Each([tiny]), Each([np.float32([2, 2])]), tol=0)


@pytest.mark.parametrize("count", [65_536, 70_001])
def test_more_items_than_a_grid_has_rows(engine, count):
    a = np.random.default_rng(0).normal(size=(count, 2, 2)) + 9 * np.eye(2)
    got = engine.batched(lambda a: np.linalg.solve(a, a @ a))(engine.wrap(a))
    assert_same(to_numpy(got.arrays), a)


@pytest.mark.parametrize("n", [3, 17])
def test_an_item_has_the_same_bits_alone_and_among_others(engine, n):
    if not engine.is_fused:
        pytest.skip("libraries choose their method by the size of the batch")

    def f(a):
        return np.linalg.cholesky(a @ a.T + np.eye(n, dtype="f4")), np.sin(a).sum()

    count = 1_000_003 // n**2 if engine.name != "cuda-host" else 301
    a = np.random.default_rng(0).standard_normal((count, n, n), np.float32)
    function = engine.batched(f)
    together = function(engine.wrap(a))
    for i in (0, 37, count - 1):
        for alone, whole in zip(function(engine.wrap(a[[i]])), together, strict=True):
            assert alone[0].tobytes() == whole[i].tobytes()


def test_iterations_end_on_nan_and_spare_the_other_items(engine):
    def f(a):
        return np.linalg.svdvals(a), np.linalg.eigvalsh(a)

    function = engine.batched(f, on_error="mask")
    matrices = [np.diag([x, 1.0]) for x in (np.nan, 2, np.inf)]
    (values, _), ok = function(engine.pack(matrices))
    assert to_numpy(ok).tolist()[:2] == [False, True]
    assert_same(np.asarray(values), np.array([[np.nan] * 2, [2, 1], [np.nan] * 2]))


def test_only_a_singular_item_fails_cholesky(engine):
    matrices = Each([np.eye(2), np.ones((2, 2)), np.array([[1.0, 2], [2, 1]])])
    engine.assert_matches_loop(np.linalg.cholesky, matrices, fails=True)


@pytest.mark.parametrize("n", [3, 17])
def test_adding_the_transpose_in_place(engine, n):
    def symmetrise(x):
        x = x.copy()
        x += x.T
        return x

    stack = np.arange(5.0 * n * n).reshape(5, n, n)
    batch = engine.wrap(stack.copy())
    engine.batched(symmetrise).into(batch, batch)
    assert_same(np.asarray(batch), stack + stack.mT, tol=0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("n", [9, 27])
def test_eigh_is_real_loops(device, n):
    function = batched(np.linalg.eigh, engine="fused")
    plan = function.explain(Batched.from_list([np.eye(n)]), device=device)
    assert plan.source.count("\n") < 12_000
