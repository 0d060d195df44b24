"""Kernels that are vectorised along the rows of one item."""

import numpy as np
import pytest
import scipy.linalg

from batchify import Batched, batched, scan, while_loop
from batchify._backends.cpu import jit, tuning
from tests.backends.cpu.graphs import product

SIZES = [4, 7, 17, 24, 33, 41]


@pytest.fixture
def along_rows(monkeypatch):
    """Whatever it costs."""

    def plan(graph, target):
        return tuning._along_rows(graph, target, target.vector_bytes // 4)[0]

    monkeypatch.setattr(tuning, "plan", plan)


def products(a, b, v):
    return a @ b, a.T @ b.T + a, a @ v, v @ b, np.outer(v, v) - b[::-1, ::-1]


def factorisations(a, b, v):
    spd = a @ a.T + len(a) * np.eye(len(a))
    lower = np.linalg.cholesky(spd)
    return (
        scipy.linalg.solve_triangular(lower, b, lower=True),
        scipy.linalg.solve_triangular(lower.T, b),
        np.linalg.solve(spd[::-1], b),
        np.linalg.qr(spd).R,
        np.linalg.eigvalsh(spd),
    )


def folds(a, b, v):
    holes = np.where(a > 2, np.nan, a)
    return (
        *(a.sum(), (a * b).sum(0), (a + b).sum(1), (1 + a / 9).prod(1)),
        *(holes.max(1), holes.min(0), (-abs(a)).max(), a.argmax(1), np.cumsum(a, 1)),
        *((a > 1).any(1), (a > -1).all(1), (a > 0).sum(), (a * -0.0).sum(1)),
    )


def indexing(a, b, v):
    order = np.argsort(v)
    changed = a.copy()
    changed[:, order // 2] = b
    joined = np.concatenate([a, np.exp(b), a.astype(np.float32)], axis=1)
    return a[:, order], b[order], changed, joined, np.triu(a), (a + 1j * b) @ b


def loops(a, b, v):
    last, every = scan(lambda x, row: (np.sin(x @ b + row), x), v, a)
    _, running = scan(lambda total, x: (0.5 * total + x,) * 2, v[0], v)
    return last, every, running, while_loop(lambda m: m.max() > 0.1, lambda m: m / 2, a)


def check(function, n):
    rng = np.random.default_rng(n)
    stacks = *rng.normal(size=(2, 5, n, n)), rng.normal(size=(5, n))
    if function is loops:
        stacks[1][...] /= n
    found = batched(function, engine="fused")(*map(Batched.from_arrays, stacks))
    wanted = zip(*(function(*item) for item in zip(*stacks, strict=True)), strict=True)
    for i, (got, want) in enumerate(zip(found, wanted, strict=True)):
        np.testing.assert_allclose(got.arrays, want, 1e-9, 1e-9, err_msg=f"result {i}")


@pytest.mark.usefixtures("along_rows")
@pytest.mark.parametrize("n", SIZES)
def test_every_way_to_cover_a_row(n):
    check(products, n)


@pytest.mark.usefixtures("along_rows")
@pytest.mark.parametrize("n", [8, 27])
@pytest.mark.parametrize("function", [factorisations, folds, indexing, loops])
def test_only_independent_steps_share_a_vector(function, n):
    check(function, n)


def test_large_products_go_along_rows_and_small_ones_across_items():
    assert tuning.plan(product(32), jit.host_target()).lanes == 1
    assert tuning.plan(product(2), jit.host_target()).lanes > 1


def test_a_huge_item_needs_no_scratch_memory():
    def loss(a, b):
        return ((a - b) ** 2).mean(), 2 * (a - b) / a.size

    a, b = np.random.default_rng(0).standard_normal((2, 3, 1000, 1003), np.float32)
    f, arguments = batched(loss), (Batched.from_arrays(a), Batched.from_arrays(b))
    error, gradient = f(*arguments)
    exact = ((a - b).astype(float) ** 2).mean((1, 2))
    np.testing.assert_allclose(error.arrays, exact, 1e-6)
    np.testing.assert_allclose(gradient.arrays, 2 * (a - b) / a[0].size, 1e-6)
    assert " x float>" in f.explain(*arguments).source
