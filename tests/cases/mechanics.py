"""Mechanics, robotics and ODEs with plain loops."""
# ruff: noqa: B007, B905

import math
from dataclasses import dataclass

import modern_robotics as mr
import numpy as np

from tests.cases.case import Case

I3 = np.eye(3)


@dataclass
class PlasticState:
    eps_p: np.ndarray
    alpha: float


def j2_return_map(
    eps, state, K=160e3, mu=80e3, y0=250.0, yinf=400.0, delta=15.0, H=100.0
):
    def hardening(a):
        return y0 + H * a + (yinf - y0) * (1 - np.exp(-delta * a))

    ee = eps - state.eps_p
    p = K * np.trace(ee)
    s = 2 * mu * (ee - np.trace(ee) / 3 * I3)
    q = np.sqrt(1.5) * np.linalg.norm(s)
    if q <= hardening(state.alpha):
        return s + p * I3, state
    dg, res, it = 0.0, q - hardening(state.alpha), 0
    while abs(res) > 1e-10 * y0:
        dg += res / (
            3 * mu + H + (yinf - y0) * delta * np.exp(-delta * (state.alpha + dg))
        )
        res = q - 3 * mu * dg - hardening(state.alpha + dg)
        it += 1
        if it > 25:
            raise RuntimeError("return mapping did not converge")
    n = 1.5 * s / q
    return s - 2 * mu * dg * n + p * I3, PlasticState(
        state.eps_p + dg * n, state.alpha + dg
    )


def make_j2_return_map(rng):
    e = 6e-4 * rng.normal(size=(3, 3))
    return (e + e.T) / 2, PlasticState(np.zeros((3, 3)), rng.uniform(0, 0.01))


def _arm():
    axes = np.array([[0, 0, 1], [0, 1, 0]] * 4, float)[:7]
    heights = np.cumsum([0.15, 0.2, 0.2, 0.2, 0.2, 0.2, 0.08, 0.05])
    S = np.array(
        [np.r_[w, -np.cross(w, [0, 0, z])] for w, z in zip(axes, heights)]
    ).T.copy()
    links = np.array([mr.RpToTrans(I3, [0, 0, d]) for d in np.diff(heights, prepend=0)])
    G = np.array(
        [
            np.diag([0.02 * m, 0.02 * m, 0.01 * m, m, m, m])
            for m in (4, 4, 3, 2.7, 1.7, 1.8, 0.3)
        ]
    )
    return S, mr.RpToTrans(I3, [0, 0, heights[-1]]), links, G


SLIST, HOME, MLIST, GLIST = _arm()


def mr_ik(T, q0):
    return mr.IKinSpace(SLIST, HOME, T, q0, 1e-6, 1e-6)


def make_mr_ik(rng):
    q = rng.uniform(0.3, 1.3, 7)
    return mr.FKinSpace(HOME, SLIST, q), q + 0.2 * rng.normal(size=7)


def damped_ik(T, q0, damping=1e-2):
    q = q0.copy()
    for it in range(50):
        Tq = mr.FKinSpace(HOME, SLIST, q)
        err = mr.Adjoint(Tq) @ mr.se3ToVec(mr.MatrixLog6(mr.TransInv(Tq) @ T))
        if np.linalg.norm(err) < 1e-6:
            break
        J = mr.JacobianSpace(SLIST, q)
        q += J.T @ np.linalg.solve(J @ J.T + damping**2 * np.eye(6), err)
        q = np.clip(q, -2.9, 2.9)
    return q, it


DP_A = [
    [],
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
DP_E = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]


def lorenz(y, rho):
    return np.array(
        [10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]
    )


def rk45(y, rho, t_end=2.0, tol=1e-8):
    t, h = 0.0, 1e-3
    while t < t_end:
        h = min(h, t_end - t)
        k = []
        for row in DP_A:
            y_new = y + h * sum(a * ki for a, ki in zip(row, k))
            k.append(lorenz(y_new, rho))
        err = np.linalg.norm(
            h * sum(e * ki for e, ki in zip(DP_E, k)) / (tol + tol * np.abs(y))
        )
        if err <= 1:
            t, y = t + h, y_new
        h *= min(5, max(0.2, 0.9 * (err + 1e-16) ** -0.2))
    return y


def make_rk45(rng):
    return rng.normal(size=3), rng.uniform(0, 28)


def kepler(M, e):
    E = M if e < 0.8 else math.pi
    for _ in range(50):
        step = (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
        E -= step
        if abs(step) < 1e-12:
            break
    return E


def make_kepler(rng):
    return rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.95)


def mandelbrot(c, max_iter=256):
    z = 0j
    for n in range(max_iter):
        z = z * z + c
        if abs(z) > 2:
            return n
    return max_iter


def make_mandelbrot(rng):
    return (complex(rng.uniform(-2, 1), rng.uniform(-1.5, 1.5)),)


CASES = {
    "j2_return_map": Case(j2_return_map, make_j2_return_map),
    "mr_ik": Case(mr_ik, make_mr_ik, tol=1e-5),
    "damped_ik": Case(damped_ik, make_mr_ik, tol=1e-5),
    "rk45": Case(rk45, make_rk45, tol=1e-5),
    "kepler": Case(kepler, make_kepler),
    "mandelbrot": Case(mandelbrot, make_mandelbrot),
}
