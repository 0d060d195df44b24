"""The benchmark workloads: one item's function, and a maker of stacked arguments.

A maker returns (batched, shared): the function takes the first, then the second.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

import batchify

FILTER_STEPS = 1000


@dataclass
class Foo:
    A: np.ndarray
    B: np.ndarray


@dataclass
class Bar:
    C: np.ndarray
    foo: Foo


def update(bar):
    """Two chained products. A is passed through: three matrices in, two out."""
    C = bar.foo.A @ bar.C
    return Bar(C, Foo(bar.foo.A, bar.foo.B @ C))


def kalman(x, P, F, Q, H, R, z):
    """A full Kalman step in which every item has its own model."""
    x = F @ x
    P = F @ P @ F.T + Q
    HP = H @ P
    L = np.linalg.cholesky(HP @ H.T + R)
    W = solve_triangular(L, HP, lower=True)
    v = solve_triangular(L, z - H @ x, lower=True)
    return x + W.T @ v, P - W.T @ W


def kalman_cov(P, F, Q, H, R):
    """The covariance step alone, under one shared model that observes n values."""
    P = F @ P @ F.T + Q
    HP = H @ P
    W = solve_triangular(np.linalg.cholesky(HP @ H.T + R), HP, lower=True)
    return P - W.T @ W


def kalman_filter(x, P, F, Q, H, R, zs):
    """The belief after a whole series of observations."""

    def step(belief, z):
        return kalman(*belief, F, Q, H, R, z), None

    return batchify.scan(step, (x, P), zs)[0]


def eigh(a):
    return np.linalg.eigh(a)


def svd(a):
    return np.linalg.svd(a)


def solve(a, b):
    return np.linalg.solve(a, b)


def _normal(rng, dtype, *shape):
    return (rng.standard_normal(shape) / shape[-1] ** 0.5).astype(dtype)


def _spd(rng, dtype, *shape):
    a = _normal(rng, dtype, *shape, shape[-1])
    return a @ a.mT + np.eye(shape[-1], dtype=dtype)


def make_update(rng, count, n, dtype):
    A, B, C = (_normal(rng, dtype, count, n, n) for _ in range(3))
    return (Bar(C, Foo(A, B)),), ()


def make_kalman(rng, count, n, dtype):
    m = max(1, n // 2)
    x, P = _normal(rng, dtype, count, n), _spd(rng, dtype, count, n)
    F, Q = _normal(rng, dtype, count, n, n), _spd(rng, dtype, count, n)
    H, R = _normal(rng, dtype, count, m, n), _spd(rng, dtype, count, m)
    return (x, P, F, Q, H, R, _normal(rng, dtype, count, m)), ()


def make_kalman_cov(rng, count, n, dtype):
    F, H = (_normal(rng, dtype, n, n) for _ in range(2))
    Q, R = (_spd(rng, dtype, n) for _ in range(2))
    return (_spd(rng, dtype, count, n),), (F, Q, H, R)


def make_kalman_filter(rng, count, n, dtype):
    (x, P, F, Q, H, R, z), _ = make_kalman(rng, count, n, dtype)
    stable = 0.95 * np.linalg.qr(F).Q
    zs = _normal(rng, dtype, count, FILTER_STEPS, z.shape[1])
    return (x, P, stable, Q, H, R, zs), ()


def make_eigh(rng, count, n, dtype):
    return (_spd(rng, dtype, count, n),), ()


def make_svd(rng, count, n, dtype):
    return (_normal(rng, dtype, count, n, n),), ()


def make_solve(rng, count, n, dtype):
    """Well conditioned, with rows shuffled so that each item pivots its own way."""
    order = rng.random((count, n, 1)).argsort(axis=1)
    a = np.take_along_axis(_spd(rng, dtype, count, n), order, axis=1)
    return (a, _normal(rng, dtype, count, n)), ()


def make_arm(rng, count, n, dtype):
    """A home pose, `n` revolute screw axes and their angles."""
    home = np.tile(np.eye(4), (count, 1, 1))
    home[:, :3, 3] = rng.normal(size=(count, 3))
    axes, points = rng.normal(size=(2, count, n, 3))
    axes /= np.linalg.norm(axes, axis=-1, keepdims=True)
    screws = np.concatenate([axes, np.cross(points, axes)], axis=-1).mT
    angles = rng.uniform(-2, 2, (count, n))
    return tuple(x.astype(dtype, order="C") for x in (home, screws, angles)), ()


def _load_forward_kinematics():
    from modern_robotics import FKinSpace

    return FKinSpace


def _covariance_flops(n, m):
    """Of a symmetric product only one triangle counts, since no more is needed."""
    predict, observe = 2 * n**3 + n**2 * (n + 1), 2 * m * n**2 + m * (m + 1) * n
    return predict + observe + m**3 / 3 + m**2 * n + m * n * (n + 1)


def _kalman_flops(n):
    m = max(1, n // 2)
    return _covariance_flops(n, m) + 2 * n**2 + 4 * m * n + m**2


def _eigh_invariants(w, v):
    return w, (v * w[:, None]) @ v.mT, v.mT @ v


def _svd_invariants(u, s, vh):
    return s, (u * s[:, None]) @ vh, u.mT @ u, vh @ vh.mT


@dataclass(frozen=True)
class Workload:
    """One function to time.

    Attributes:
        load: Returns the function for one item.
        make: Takes a generator, a count, `n` and a dtype; returns its arguments.
        flops: The operations that one item needs, from `n`.
        size: The only `n` that is timed. Without one, the command line chooses.
        items: Fixed batch sizes by device, where memory traffic is a poor guide.
        invariants: Maps stacked results to what does not depend on a choice of signs.
        slow_items: A smaller batch for replay and the eager peers on a CPU.
    """

    load: Callable
    make: Callable
    flops: Callable
    size: int | None = None
    items: dict | None = None
    invariants: Callable = lambda *results: results
    slow_items: int | None = None


_COMPUTE_BOUND = {"cpu": 1 << 18, "cuda": 1 << 20}

WORKLOADS = {
    "update": Workload(lambda: update, make_update, lambda n: 4 * n**3),
    "kalman": Workload(lambda: kalman, make_kalman, _kalman_flops),
    "kalman_cov": Workload(
        lambda: kalman_cov, make_kalman_cov, lambda n: _covariance_flops(n, n)
    ),
    "eigh": Workload(
        lambda: eigh, make_eigh, lambda n: 9 * n**3, 3, _COMPUTE_BOUND, _eigh_invariants
    ),
    "svd": Workload(
        lambda: svd, make_svd, lambda n: 21 * n**3, 3, _COMPUTE_BOUND, _svd_invariants
    ),
    "solve": Workload(lambda: solve, make_solve, lambda n: 2 * n**3 / 3 + 2 * n**2, 6),
    "FKinSpace": Workload(
        _load_forward_kinematics, make_arm, lambda n: 300 * n, 6, _COMPUTE_BOUND
    ),
    "filter": Workload(
        lambda: kalman_filter,
        make_kalman_filter,
        lambda n: FILTER_STEPS * _kalman_flops(n),
        4,
        {"cpu": 10_000, "cuda": 100_000},
        slow_items=1000,
    ),
}
