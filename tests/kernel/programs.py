"""Functions that between them reach every rule of the lowering, at any size."""

import numpy as np
from scipy.linalg import solve_triangular

from batchify import scan, while_loop


def products(a, b, v):
    stack = np.stack([a, a[::-1]])
    return a @ b, b.T @ a.T + 1, a.T @ a, a @ v, v @ b, v @ v, stack @ b, np.outer(v, v)


def views(a, b, v):
    c = np.concatenate([a, b.T[:1], 2 * a[1:]])
    c[1, ::2] = v[::2]
    c[[0, 2]] -= v
    best = np.argmax(v)
    c[0, best] = 7
    flat = (a @ b).reshape(-1)
    return c, flat[1::3], a[:, best], b[np.argsort(v)], a.T.reshape(a.shape) * v


def reductions(a, b, v):
    extremes = a.max(), b.min(axis=0), a.argmin(axis=1), (a > 0).all(axis=0)
    counts = (b > 0).sum(), (4 * a).astype(np.int16) @ (4 * b).astype(np.int16)
    return a.sum(), (a @ b).sum(axis=1), (a / a.sum(axis=0).max()), extremes, counts


def factorisations(a, b, v):
    s = a.T @ a + np.eye(len(v), dtype=a.dtype)
    lower = np.linalg.cholesky(s)
    forwards = solve_triangular(lower, b, lower=True)
    backwards = solve_triangular(lower.T, v)
    pivoted = np.linalg.solve(s[::-1], b)
    stacked = np.linalg.cholesky(np.stack([s, 2 * s]))
    return lower, forwards, backwards, pivoted, np.linalg.slogdet(s[::-1]), stacked


def loops(a, b, v):
    gram = a.T @ a / np.sum(a * a)

    def step(state, row):
        x, y = state
        return (gram @ y + row, x), (x @ row, y)

    state, emitted = scan(step, (v, -v), a, reverse=True)
    halved = while_loop(lambda x: np.abs(x).max() > 0.1, lambda x: x[::-1] / 2, b)
    return state, emitted, halved


def complex_numbers(a, b, v):
    z = a + 1j * a[::-1]
    s = z.conj().T @ z + np.eye(len(v), dtype=a.dtype)
    return z @ b, np.linalg.cholesky(s), np.linalg.solve(s, b * 1j), np.abs(z).sum()


PROGRAMS = [products, views, reductions, factorisations, loops, complex_numbers]


def maker(m, k, n, dtype):
    """Makes the arguments of one item, for products of an `m` by `k` by `n` shape."""
    shapes = (m, k), (k, n), (k,)
    return lambda rng: [(rng.normal(size=s) / k**0.5).astype(dtype) for s in shapes]
