"""Functions with Python's own loops, beside the same with `scan` or `while_loop`."""

import numpy as np

from batchify import scan, while_loop
from benchmarks.workloads import kalman


def smooth(x, z):
    return 0.9 * x + 0.1 * z


def rows_by_scan(x, zs):
    return scan(lambda x, z: (smooth(x, z),) * 2, x, zs)[1]


def rows_appended(x, zs):
    xs = []
    for z in zs:
        x = smooth(x, z)
        xs.append(x)
    return np.array(xs)


def rows_assigned(x, zs):
    out = np.zeros(zs.shape)
    for k in range(len(zs)):
        x = smooth(x, zs[k])
        out[k] = x
    return out


def rows_from_the_last(x, zs):
    xs = [x]
    for k in range(len(zs)):
        xs.append(smooth(xs[-1], zs[k]))
    return np.array(xs[1:])


def rows_in_any_order(x, zs, order):
    out = np.zeros(zs.shape)
    for k, z in zip(order, zs, strict=True):
        x = smooth(x, z)
        out[k] = x
    return out


def filter_by_scan(x, zs, P, F, Q, H, R):
    def step(belief, z):
        return kalman(*belief, F, Q, H, R, z), None

    return scan(step, (x, P), zs)[0][0]


def filter_by_for(x, zs, P, F, Q, H, R):
    for z in zs:
        x, P = kalman(x, P, F, Q, H, R, z)
    return x


def kepler_step(E, M):
    return (E - 0.8 * np.sin(E) - M) / (1 - 0.8 * np.cos(E))


def newton_by_while_loop(M):
    def improve(state):
        change = kepler_step(state[0], M)
        return state[0] - change, change

    return while_loop(lambda s: abs(s[1]) > 1e-12, improve, (np.sign(M) * np.pi, 1.0))[
        0
    ]


def newton_by_while(M):
    E, change = np.sign(M) * np.pi, 1.0
    while abs(change) > 1e-12:
        change = kepler_step(E, M)
        E -= change
    return E


def newton_by_break(M):
    E = np.sign(M) * np.pi
    for _ in range(100):
        change = kepler_step(E, M)
        E -= change
        if abs(change) <= 1e-12:
            break
    return E
