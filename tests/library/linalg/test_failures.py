"""An item fails where the real function raises, and only there."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la

from batchify import Batched, BatchError, TraceError, batched
from tests.support import Each, to_numpy

GOOD = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])


def changed(position, number):
    a = GOOD.copy()
    a[position] = number
    return a


SINGULAR = [GOOD, np.ones((3, 3)), changed(1, 0), -GOOD, 2 * GOOD]
NOT_FINITE = [changed((2, 0), np.nan), changed((0, 2), np.nan), changed((0, 0), np.inf)]


@pytest.mark.parametrize(
    ("f", "matrices"),
    [
        (la.cholesky, SINGULAR + NOT_FINITE[1:]),
        (lambda a: la.solve(a, a[0]), SINGULAR + NOT_FINITE[1:2]),
        (lambda a: [la.inv(np.stack([GOOD, a])), a[0]][1], SINGULAR),
        (la.eigvalsh, SINGULAR + NOT_FINITE[:2]),
        (la.svdvals, [*SINGULAR, np.diag([np.nan, 1, 1])]),
        (lambda a: sl.solve_triangular(a, GOOD), SINGULAR + NOT_FINITE),
        (lambda a: sl.solve_triangular(GOOD, a), NOT_FINITE + SINGULAR),
        (lambda a: sl.solve_triangular(la.cholesky(a), GOOD), NOT_FINITE + SINGULAR),
        (lambda a: sl.cho_solve(sl.cho_factor(a), GOOD), SINGULAR + NOT_FINITE),
    ],
)
def test_the_same_items_fail(real_engine, f, matrices):
    real_engine.assert_matches_loop(f, Each(matrices), fails=True)


def test_what_the_real_function_lets_through_does_not_fail(real_engine):
    def f(a, huge):
        return [
            la.det(a),
            la.slogdet(a),
            la.cond(a, 1),
            la.solve(la.cholesky(huge), np.array([1, 1, np.nan])),
            sl.solve_triangular(a, a[0], unit_diagonal=True, check_finite=False),
            sl.solve_triangular(huge, huge),
        ]

    huge = Each([GOOD * 4e307] * len(SINGULAR))
    real_engine.assert_matches_loop(f, Each(SINGULAR), huge)


def test_a_failed_item_does_not_change_its_neighbours(real_engine):
    f = real_engine.batched(lambda a: (la.cholesky(a), la.inv(a)), on_error="mask")
    mixed, ok = f(real_engine.pack(SINGULAR))
    clean, _ = f(real_engine.pack([GOOD] * len(SINGULAR)))
    assert to_numpy(ok).tolist() == [True, False, False, False, True]
    for with_failures, without in zip(mixed, clean, strict=True):
        assert with_failures[0].tobytes() == without[0].tobytes()
        assert np.isnan(with_failures[1]).all()


def test_scipys_residuals_follow_its_version(real_engine):
    matrices = Each([GOOD[:, :2], np.ones((3, 2))])

    def f(a):
        return sl.lstsq(a, GOOD[2], cond=1e-9)[1:3]

    if f(matrices[1])[0].size:
        real_engine.assert_matches_loop(f, matrices)
    else:
        with pytest.raises(TraceError, match="residuals"):
            real_engine.batched(f)(real_engine.pack(matrices))


def test_residuals_that_would_be_empty_are_an_error_only_if_used():
    a = Batched.from_list([np.eye(3, 2), np.ones((3, 2))])
    solution = batched(lambda a: la.lstsq(a, GOOD[0])[0], engine="replay")(a)
    np.testing.assert_allclose(solution[1], [5 / 6, 5 / 6])
    for use in (np.sum, len):
        with pytest.raises(BatchError, match="deficient rank") as caught:
            batched(lambda a, use: use(la.lstsq(a, GOOD[0])[1]), engine="replay")(
                a, use
            )
        assert caught.value.indices.tolist() == [1]


@pytest.mark.parametrize(
    "f",
    [
        lambda a: la.inv(a[:2]),
        lambda a: la.cholesky(a[0]),
        lambda a: la.solve(a, a[:2]),
        lambda a: la.norm(a, 3),
        lambda a: la.norm(a[0], "fro"),
        lambda a: la.qr(a, "thin"),
        lambda a: la.eigh(a, "X"),
        lambda a: la.matrix_power(a, 0.5),
        lambda a: la.lstsq(a, a[:2]),
        lambda a: sl.solve_triangular(a[:2], a[0]),
        lambda a: sl.solve(a, a, assume_a="round"),
    ],
)
def test_a_mistake_raises_what_the_real_function_does(f):
    with pytest.raises((ValueError, TypeError)) as real:
        f(GOOD)
    with pytest.raises(real.type):
        batched(f)(Batched.from_list([GOOD]))


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda a: la.qr(a, "raw"), "mode='raw'"),
        (lambda a: sl.qr(a, pivoting=True), "pivoting"),
        (lambda a: sl.lu_factor(a[:2]), "square"),
        (lambda a: sl.eigh(a, subset_by_value=[0, 1]), "subset_by_value"),
        (lambda a: la.matrix_power(a, np.argmax(a)), "exponent"),
    ],
)
def test_what_cannot_be_batched_is_refused(f, cause):
    with pytest.raises(TraceError, match=cause):
        batched(f)(Batched.from_list([GOOD]))


def test_solves_with_one_matrix_share_its_factorisation():
    def flops(f):
        a = Batched.from_list([np.eye(30)])
        return batched(f, engine="replay").explain(a, a).flops

    apart = flops(lambda a, b: (la.solve(a, a[0]), la.slogdet(b)))
    together = flops(lambda a, b: (la.solve(a, a[0]), la.slogdet(a)))
    assert together < 0.6 * apart
