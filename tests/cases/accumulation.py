"""Programs that add into shared arrays.

`mpm_p2g` was written with no knowledge of batchify. The others take ``(x, k, target)``:
three quarters, three integers from -4 to 3, and an array. No sum of theirs is rounded.
"""

from dataclasses import dataclass

import numpy as np

import batchify

I3 = np.eye(3)
N_GRID, MPM_DT = 32, 2e-4
DX = 1 / N_GRID
P_VOL = P_MASS = (DX / 2) ** 3


@dataclass
class Particle:
    x: np.ndarray
    v: np.ndarray
    C: np.ndarray
    F: np.ndarray


def spline(x):
    base = (x / DX - 0.5).astype(int)
    fx = x / DX - base
    return (
        base,
        fx,
        [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2],
    )


def corotated_stress(F, mu=400.0, lam=300.0):
    U, sig, Vt = np.linalg.svd(F)
    if np.linalg.det(U @ Vt) < 0:
        U[:, -1] *= -1
        sig[-1] *= -1
    J = np.prod(sig)
    return 2 * mu * (F - U @ Vt) @ F.T + lam * J * (J - 1) * I3


def mpm_p2g(p, grid_v, grid_m):
    base, fx, w = spline(p.x)
    affine = -MPM_DT * P_VOL * 4 / DX**2 * corotated_stress(p.F) + P_MASS * p.C
    for i, j, k in np.ndindex(3, 3, 3):
        offset = np.array([i, j, k])
        weight = w[i][0] * w[j][1] * w[k][2]
        node = tuple(base + offset)
        grid_v[node] += weight * (P_MASS * p.v + affine @ ((offset - fx) * DX))
        grid_m[node] += weight * P_MASS


def particle(rng):
    x, v, C = rng.uniform(0.3, 0.6, 3), rng.normal(size=3), rng.normal(size=(3, 3))
    return Particle(x, v, C, I3 + 0.1 * rng.normal(size=(3, 3)))


ADDING = {}  # Each function, and the shape of its target.


def into(*shape):
    return lambda f: ADDING.setdefault(f.__name__, (f, shape))[0]


@into(4, 5, 3)
def whole_and_sliced(x, k, t):
    t += x
    t -= 0.25
    t[1:, ::-2] += x
    t[..., 1] -= x[0]
    t.T[2] += x[1]
    t.reshape(-1)[7:18] += x[2]
    np.add(t, x[0], out=t)
    t[:0] += x


@into()
def a_single_number(x, k, t):
    t += x.sum()
    t[()] -= k[0]


@into(4, 5, 3)
def by_integers(x, k, t):
    t[k[0], k[1]] += x
    t[tuple(k % 3)] -= x[0]
    t[k[0]][k[1]][1] += 1
    t[k[2], :, k[0] % 3] += x[1]
    t[1:, k[1], 0] += x
    t[-1, 2, 2] = x[0] + t[-1, 2, 2] - x[1]
    row = t[k[1]]
    row += x
    t.flat[k[0] * 7] += x[2]
    return x * 2


@into(6, 7)
def by_windows(x, k, t):
    i, j = k[0] % 4, k[1] % 4
    t[i : i + 3, j : j + 3] += np.outer(x, x)
    t[i + np.arange(3), 1] += x
    t[2, j : j + 3] -= x


@into(4, 4, 3)
def a_repeated_index_counts_once(x, k, t):
    t[k] += x[:, None, None]
    t[k, k[::-1]] += np.outer(x, x)
    t[np.ix_(k, k)] -= np.outer(x, x + 1)[..., None]
    t[[0, 1, 0], :, 0] += x[:, None]
    t[:, k, 1] += x
    t[k, :, k % 3] += x[:, None]
    t[np.array([True, False, True, False]), k[:2]] += x
    t[k[0] % 2 - np.array([0, 4])] += x[:2, None, None]


@into(4, 4, 3)
def at_counts_each_time(x, k, t):
    np.add.at(t, k, x[0])
    np.add.at(t, (k, k[::-1]), np.outer(x, x))
    np.subtract.at(t, np.ix_(k, k), x)
    np.add.at(t[..., 1], (k[0], k), x)
    np.add.at(t, (slice(1, None), [0, 0]), 1)
    np.add.at(t, (k[0], k[1], 2), x[1])
    np.add.at(t.ravel(), np.tile(k, 20), np.repeat(x, 20))


@into(3)
def by_masks(x, k, t):
    t[x > 0] += 1
    t[k < 0] -= x[k < 0]
    np.add(t, x, out=t, where=k > 1)
    np.add.at(t, x < 1, 0.5)


@into(4, 4)
def by_masked_indices(x, k, t):
    free = x > 0
    t[k[free], 0] += x[free]
    np.add.at(t[1], k[free], x[free])
    t[np.ix_(k[free], k[free])] -= np.outer(x, x + 1)[np.ix_(free, free)]


@into(8)
def a_copy_is_not_the_target(x, k, t):
    number, rows = t[k[0]], t[k]
    number += 1
    rows += x
    t[len(t) - 1] += t.shape[0] + np.zeros_like(t).sum()


@into(8)
def the_same_line_twice(x, k, t):
    for _ in range(2):
        t[k[0]] += x[0]
        if x[1] > 0:
            t[k[1]] += 1
        for step in range(30):
            t[step % 8] += x[2]
    for _ in range(25):
        for step in range(30):
            t[step % 8] += x[2]


@into(8)
def branches_and_jumps(x, k, t):
    for step in range(40):
        if step == k[0] + 5:
            continue
        t[step % 8] += x[0]
        if step > 9 * x[1]:
            break
    else:
        t[0] += 100
    size = abs(x[2])
    while size < 3:
        size += 0.75
        t[int(size)] -= size
        if k[1] == 2:
            return 1
    (t[:4] if k[2] > 0 else t[4:])[k[0]] += 1
    try:
        t[3 * k[1]] += x[1]
    except IndexError:
        t[1] += 0.5
    return 2


@into(8)
def a_side_that_does_not_merge(x, k, t):
    def found():
        t[0] += 1
        if x[0] > 0:
            t[k[0]] += x[0]
            return x[:2]
        return None

    for _ in range(2):
        t[2] += 1
        if (part := found()) is not None:
            t[:2] += part


@into(8, 2)
def a_costly_branch(x, k, t):
    if k[0] == 3:
        t[k[1]] += np.round(np.linalg.svd(np.diag(x), compute_uv=False)[:2] * 4) / 4


@into(8)
def in_scan_and_while_loop(x, k, t):
    def step(total, number):
        t[k[0]] += total
        return total + number, None

    def double(size):
        t[k[1]] -= size
        return 2 * size

    if x[0] > 0:
        batchify.scan(step, 1.0, x)
        batchify.while_loop(lambda size: size < 9, double, abs(x[1]) + 1)


@into(40, 33)
def long_rows(x, k, t):
    t[k[0]] += np.outer(np.tile(x, 11), x) @ x
    t[k + 4] += np.tile(x, 11)
    t += x[0]


FAILING = {}


def fails(f):
    FAILING[f.__name__] = f, (8,)
    return f


@fails
def an_index_out_of_range(x, k, t):
    t[0] += 1
    t[3 * k[0]] += x[0]
    t[1] += 1
    np.add.at(t, k + 5 * (x[1] > 2) + 2, x)
    t[2] += 1


@fails
def finally_after_an_error(x, k, t):
    try:
        t[3 * k[0]] += x[0]
    finally:
        t[1] += 1


@fails
def an_error_in_a_loop(x, k, t):
    for step in range(30):
        t[step % 8] += 1
        if step == 12 * k[0]:
            t[7] += 0.5
            raise KeyError
        t[0] -= x[0]
    t += 1
