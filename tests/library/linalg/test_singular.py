"""Small integer matrices that NumPy finds singular are singular on every schedule."""

import itertools

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la

from batchify import Batched, batched
from batchify._backends.cpu import tuning
from batchify._backends.cpu.placement import Placement
from batchify._kernel import Schedule, lower
from tests.support import to_numpy

ALL = np.reshape(list(itertools.product(range(1, 10), repeat=4)), (-1, 2, 2))


def _last_pivot(a):
    """As in LAPACK, with every product rounded."""
    (p, q), (r, s) = a if a[0, 0] >= a[1, 0] else a[::-1]
    return s - r * (1 / p) * q


SINGULAR = np.array([_last_pivot(a) == 0 for a in ALL])


def assert_singular_ones_fail(make, pack, dtype="f8"):
    assert SINGULAR.sum() == 203
    # Single precision finds the six that escape LAPACK too.
    exactly = ALL[:, 0, 0] * ALL[:, 1, 1] == ALL[:, 0, 1] * ALL[:, 1, 0]
    singular = exactly if dtype in ("f4", "c8") else SINGULAR
    batch = pack(ALL.astype(dtype))
    _, ok = make(la.inv, on_error="mask")(batch)
    assert np.array_equal(~to_numpy(ok), singular)
    det, sign = make(lambda a: (la.det(a), la.slogdet(a).sign))(batch)
    assert np.array_equal(np.asarray(det) == 0, singular)
    assert np.array_equal(np.asarray(sign) == 0, singular)


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "c8"])
def test_two_by_two(engine, dtype):
    assert_singular_ones_fail(engine.batched, engine.wrap, dtype)


@pytest.mark.parametrize(
    "f", [lambda a: la.solve(a, a[0]), lambda a: sl.solve(a, a[0]), sl.inv]
)
def test_other_solvers(real_engine, f):
    _, ok = real_engine.batched(f, on_error="mask")(real_engine.wrap(ALL * 1.0))
    assert np.array_equal(~to_numpy(ok), SINGULAR)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "plan",
    [
        lambda graph, target: Placement(lower(graph, Schedule(0)), 4),
        lambda graph, target: tuning._along_rows(graph, target, 4)[0],
    ],
    ids=["loops", "rows"],
)
def test_cpu_schedules(monkeypatch, plan, dtype):
    monkeypatch.setattr(tuning, "plan", plan)
    assert_singular_ones_fail(batched, Batched.from_arrays, dtype)


def test_threads_that_share_an_item(engine, force):
    if engine.name not in ("cuda-host", "gpu-fused"):
        pytest.skip("only CUDA has teams")
    force(2)
    assert_singular_ones_fail(engine.batched, engine.wrap)


@pytest.mark.parametrize("n", [3, 12])
def test_proportional_columns_in_a_larger_matrix(engine, n):
    stack = np.random.default_rng(0).integers(1, 4, (20, n, n)).astype(float)
    stack[:, 0, 0] = 6
    stack[:, :, 1] = 3 * stack[:, :, 0]
    assert not np.asarray(engine.batched(la.det)(engine.wrap(stack))).any()


@pytest.mark.parametrize("n", [2, 3])
def test_inverse_iteration_in_single_precision_does_not_fail(engine, n):
    a = np.random.default_rng(0).normal(size=(200, n, n)).astype("f4")
    a += a.mT
    shifted = a - la.eigvalsh(a)[:, :1, None] * np.eye(n, dtype="f4")
    _, ok = engine.batched(la.inv, on_error="mask")(engine.wrap(shifted))
    assert to_numpy(ok).all()


def test_semidefinite_matrices_fail_as_in_lapack(engine):
    triples = itertools.product(range(1, 50), repeat=3)
    stack = np.array([[[a, b], [b, c]] for a, b, c in triples if a * c == b * b], float)
    below = stack[:, 1, 0] * (1 / np.sqrt(stack[:, 0, 0]))
    if not engine.is_fused:
        pytest.skip("replay calls LAPACK itself")
    _, ok = engine.batched(la.cholesky, on_error="mask")(engine.wrap(stack))
    assert np.array_equal(to_numpy(ok), stack[:, 1, 1] - below * below > 0)


def test_products_that_overflow_or_underflow_are_not_taken_for_equal(engine):
    stack = np.float32([1e-30, 1e-22, 1e25])[:, None, None] * np.float32(
        [[3, 6], [1, 1]]
    )
    _, ok = engine.batched(la.inv, on_error="mask")(engine.wrap(stack))
    assert to_numpy(ok).all()
