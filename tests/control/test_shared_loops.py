"""What a loop computes from shared values alone is computed once for each call."""

import numpy as np
import pytest
from scipy.linalg import expm

from batchify import Batched, batched, scan, while_loop
from tests.support import Each

rng = np.random.default_rng(0)
F, H = np.eye(4) + np.eye(4, k=2) / 10, np.eye(2, 4)


def flops_per_item(f, *args):
    def flops(copies):
        given = [Batched.from_list(x * copies) if type(x) is Each else x for x in args]
        return batched(f).explain(*given).flops

    return (flops(2) - flops(1)) / len(args[0])


def riccati(P, F, H):
    P = F @ P @ F.T + np.eye(4)
    gain = np.linalg.solve(H @ P @ H.T + np.eye(2), H @ P).T
    return P - gain @ H @ P, gain


def counted(x, F, H):
    P, gains = scan(lambda P, _: riccati(P, F, H), np.eye(4), length=20)
    return P @ x, gains[3] @ x[:2]


def converged(x, F, H):
    np.linalg.cholesky(np.eye(4) + np.outer(x, x))  # An item could fail here.
    P, _ = while_loop(
        lambda s: np.abs(s[0] - s[1]).max() > 1e-9,
        lambda s: (riccati(s[0], F, H)[0], s[0]),
        (np.eye(4), np.zeros((4, 4))),
    )
    return P @ x


def exponential(x, F, H):
    return expm(20 * F) @ x


@pytest.mark.parametrize("f", [counted, converged, exponential])
def test_a_shared_recurrence_runs_once(engine, f):
    args = Each(rng.normal(size=(5, 4))), F, H
    engine.assert_matches_loop(f, *args)
    assert flops_per_item(f, *args) < 100


def kalman_filter(zs, P, F, H, reverse=False):
    def step(state, z):
        x, P = state
        P, gain = riccati(P, F, H)
        x = F @ x + gain @ (z - H @ F @ x)
        return (x, P), (x, np.trace(P))

    return scan(step, (np.zeros(4), P), zs, reverse=reverse)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_filter_computes_a_shared_covariance_once(engine, reverse):
    zs = Each(rng.normal(size=(5, 12, 2)))
    engine.assert_matches_loop(kalman_filter, zs, np.eye(4), F, H, reverse)
    shared = flops_per_item(kalman_filter, zs, np.eye(4), F, H)
    assert 5 * shared < flops_per_item(kalman_filter, zs, Each([np.eye(4)] * 5), F, H)


def test_a_filter_inside_a_loop_of_each_items_own(engine):
    def shrink(zs, F, H):
        def halve(zs):
            return zs / 2 + kalman_filter(zs, np.eye(4), F, H)[0][0][:2] / 100

        return while_loop(lambda zs: np.abs(zs).max() > 0.3, halve, zs)

    args = Each(rng.normal(size=(5, 12, 2))), F, H
    engine.assert_matches_loop(shrink, *args)
    assert flops_per_item(shrink, *args) < 12 * 100


def test_failures_keep_their_order_when_the_shared_part_fails(engine):
    def f(xs, start):
        def step(state, x):
            total, level = state
            assert x > 0
            level = np.linalg.cholesky(level - np.eye(3)) ** 2
            return (total + x * level.sum(), level), None

        return scan(step, (0.0, start), xs)[0][0]

    xs = np.ones((3, 8))
    xs[0, 1], xs[1, 6] = -1, -1  # Before and after the factorisation fails.
    engine.assert_matches_loop(f, Each(xs), 3.5 * np.eye(3), fails=True)


def test_a_shared_loop_after_a_shared_failure_does_not_run(engine):
    def f(x, step):
        assert step > 0
        return x * while_loop(lambda t: t < 1, lambda t: t + step, 0.0, max_steps=2**62)

    engine.assert_matches_loop(f, Each([1.0, 2.0]), 0.25)
    engine.assert_matches_loop(f, Each([1.0, 2.0]), -0.25, fails=True)


def test_what_a_shared_loop_gives_can_be_a_shape(engine):
    def f(x, limit):
        return x + np.arange(while_loop(lambda n: n * n < limit, lambda n: n + 1, 0))

    engine.assert_matches_loop(f, Each([1.0, 2.0]), 10.0)


@pytest.mark.parametrize("limit", [2**31 - 1, 2**31, 2**32 + 2, 2**63, 10**30])
def test_any_step_limit_works(engine, limit):
    def halvings(x):
        return while_loop(lambda x: x > 1, lambda x: x / 2, x, max_steps=limit)

    engine.assert_matches_loop(halvings, Each([0.5, 3.0, 1e6]))
