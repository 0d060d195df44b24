"""Estimation, statistics and control with plain loops.

Those in RANDOM draw numbers, so only their distributions can be compared.
"""
# ruff: noqa: B023

import numpy as np
import scipy.special
import scipy.stats

from tests.cases.case import Case


def local_level_nll(theta, y):
    """Negative log likelihood of a local level model; theta holds log variances."""
    r, q = np.exp(theta)
    level, p, nll = y[0], r + q, 0.0
    for obs in y[1:]:
        v, f = obs - level, p + r
        nll += 0.5 * (np.log(2 * np.pi * f) + v * v / f)
        level = level + p / f * v
        p = p * (1 - p / f) + q
    return nll


def numerical_gradient(f, x, h=1e-5):
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def bfgs(f, x, tol=1e-5, max_iter=100):
    H = np.eye(len(x))
    fx, g = f(x), numerical_gradient(f, x)
    for _ in range(max_iter):
        if np.max(np.abs(g)) < tol:
            break
        d = -H @ g
        t = min(1.0, 1.0 / np.linalg.norm(d))
        while f(x + t * d) > fx + 1e-4 * t * (g @ d) and t > 1e-10:
            t *= 0.5
        s = t * d
        x = x + s
        g_new = numerical_gradient(f, x)
        dg = g_new - g
        if s @ dg > 1e-12:
            V = np.eye(len(x)) - np.outer(s, dg) / (s @ dg)
            H = V @ H @ V.T + np.outer(s, s) / (s @ dg)
        fx, g = f(x), g_new
    return x, fx


def fit_bfgs(y):
    start = np.log(np.var(np.diff(y)) / 3) * np.ones(2)
    theta, nll = bfgs(lambda th: local_level_nll(th, y), start)
    return np.exp(theta), nll


def make_fit_bfgs(rng):
    return (1100 + np.cumsum(rng.normal(0, 38, 100)) + rng.normal(0, 123, 100),)


def make_local_level_nll(rng):
    return np.log([15099.0, 1469.0]) + 0.1 * rng.normal(size=2), *make_fit_bfgs(rng)


DT = 1.0
Q_CT = np.diag([0.01, 0.05, 0.01, 0.05, 1e-6])
R_RB = np.diag([25.0, 1e-5])
GATE = scipy.stats.chi2.ppf(0.999, 2)


def turn(x):
    px, vx, py, vy, w = x
    if abs(w) < 1e-6:
        return np.array([px + DT * vx, vx, py + DT * vy, vy, w])
    s, c = np.sin(w * DT), np.cos(w * DT)
    return np.array(
        [
            px + s / w * vx - (1 - c) / w * vy,
            c * vx - s * vy,
            py + (1 - c) / w * vx + s / w * vy,
            s * vx + c * vy,
            w,
        ]
    )


def range_bearing(x):
    return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])


def jacobian(f, x, h=1e-5):
    steps = h * np.eye(len(x))
    return np.column_stack([(f(x + e) - f(x - e)) / (2 * h) for e in steps])


def wrap(a):
    return (a + np.pi) % (2 * np.pi) - np.pi


def range_bearing_jacobian(x):
    r = np.hypot(x[0], x[2])
    return np.array(
        [[x[0] / r, 0, x[2] / r, 0, 0], [-x[2] / r**2, 0, x[0] / r**2, 0, 0]]
    )


def ekf(x, P, zs):
    xs, Ps = [], []
    for z in zs:
        F = jacobian(turn, x)
        x, P = turn(x), F @ P @ F.T + Q_CT
        if not np.isnan(z).any():
            H = range_bearing_jacobian(x)
            y = z - range_bearing(x)
            y[1] = wrap(y[1])
            S = H @ P @ H.T + R_RB
            if y @ np.linalg.solve(S, y) < GATE:
                K = P @ H.T @ np.linalg.inv(S)
                A = np.eye(5) - K @ H
                x, P = x + K @ y, A @ P @ A.T + K @ R_RB @ K.T
        xs.append(x)
        Ps.append(P)
    return np.array(xs), np.array(Ps)


def rts(x, P, zs):
    xs, Ps = ekf(x, P, zs)
    for k in range(len(zs) - 2, -1, -1):
        F = jacobian(turn, xs[k])
        Pp = F @ Ps[k] @ F.T + Q_CT
        G = Ps[k] @ F.T @ np.linalg.inv(Pp)
        xs[k] += G @ (xs[k + 1] - turn(xs[k]))
        Ps[k] += G @ (Ps[k + 1] - Pp) @ G.T
    return xs, Ps


def _track(rng, steps):
    x = start = np.array([2000.0, 10, 1000, 0, 0.02]) + rng.normal(size=5) * [
        50,
        1,
        50,
        1,
        2e-3,
    ]
    xs = []
    for _ in range(steps):
        x = turn(x) + np.sqrt(np.diag(Q_CT)) * rng.normal(size=5)
        xs.append(x)
    return start, np.array(xs)


def make_ekf(rng, steps=500):
    start, xs = _track(rng, steps)
    zs = np.array([range_bearing(x) for x in xs])
    zs += np.sqrt(np.diag(R_RB)) * rng.normal(size=zs.shape)
    zs[rng.random(steps) < 0.02, 0] += 300
    zs[rng.random(steps) < 0.1] = np.nan
    return start, np.diag([100.0, 4, 100, 4, 1e-4]), zs


def bootstrap_filter(y, phi, sigma, rng, n=200):
    """A stochastic volatility model's log likelihood: a whole filter for each item."""
    h, loglik = rng.normal(0, sigma / np.sqrt(1 - phi**2), n), 0.0
    for obs in y:
        h = phi * h + sigma * rng.standard_normal(n)
        logw = -0.5 * (np.log(2 * np.pi) + h + obs**2 * np.exp(-h))
        loglik += scipy.special.logsumexp(logw) - np.log(n)
        h = h[rng.choice(n, size=n, p=scipy.special.softmax(logw))]
    return loglik


def make_bootstrap_filter(rng):
    return rng.normal(size=100), rng.uniform(0.8, 0.98), rng.uniform(0.1, 0.4), rng


def pendulum(x, u, dt=0.05):
    return x + dt * np.array([x[1], 9.81 * np.sin(x[0]) - 0.1 * x[1] + u[0]])


def ilqr(x0, us, max_iter=50):
    Q, R, Qf = np.diag([1.0, 0.1]), 0.01 * np.eye(1), 100 * np.eye(2)
    N = len(us)

    def rollout(policy):
        xs, us, cost = [x0], [], 0.0
        for t in range(N):
            us.append(policy(t, xs[-1]))
            cost += xs[-1] @ Q @ xs[-1] + us[-1] @ R @ us[-1]
            xs.append(pendulum(xs[-1], us[-1]))
        return np.array(xs), np.array(us), cost + xs[-1] @ Qf @ xs[-1]

    xs, us, cost = rollout(lambda t, x: us[t])
    for _ in range(max_iter):
        v, V = Qf @ xs[-1], Qf
        k, K = np.zeros((N, 1)), np.zeros((N, 1, 2))
        for t in reversed(range(N)):
            A = jacobian(lambda x: pendulum(x, us[t]), xs[t])
            B = jacobian(lambda u: pendulum(xs[t], u), us[t])
            qu, Quu, Qux = R @ us[t] + B.T @ v, R + B.T @ V @ B, B.T @ V @ A
            k[t], K[t] = -np.linalg.solve(Quu, qu), -np.linalg.solve(Quu, Qux)
            v, V = Q @ xs[t] + A.T @ v + Qux.T @ k[t], Q + A.T @ V @ A + Qux.T @ K[t]
        for alpha in 0.5 ** np.arange(8):
            new = rollout(lambda t, x: us[t] + alpha * k[t] + K[t] @ (x - xs[t]))
            if new[2] < cost:
                break
        else:
            break
        done = cost - new[2] < 1e-8 * cost
        xs, us, cost = new
        if done:
            break
    return us, cost


def make_ilqr(rng):
    return np.array([rng.uniform(-2, 2), rng.normal()]), np.zeros((40, 1))


def logistic_posterior(beta, X, y):
    eta = X @ beta
    logp = y @ eta - np.logaddexp(0, eta).sum() - 0.5 * beta @ beta / 25
    return logp, X.T @ (y - scipy.special.expit(eta)) - beta / 25


def hmc(q, X, y, rng, draws=200, leaps=10, eps=0.08):
    samples, accepted = np.empty((draws, len(q))), 0
    logp, grad = logistic_posterior(q, X, y)
    for i in range(draws):
        p0 = rng.normal(size=len(q))
        q1, p, g1 = q.copy(), p0.copy(), grad
        for _ in range(leaps):
            p += eps / 2 * g1
            q1 += eps * p
            logp1, g1 = logistic_posterior(q1, X, y)
            p += eps / 2 * g1
        if np.log(rng.uniform()) < logp1 - p @ p / 2 - logp + p0 @ p0 / 2:
            q, logp, grad = q1, logp1, g1
            accepted += 1
        samples[i] = q
    return samples, accepted / draws


def make_hmc(rng):
    X = rng.normal(size=(100, 5))
    y = (rng.random(100) < scipy.special.expit(X @ [1, -1, 0.5, 0, 0])).astype(float)
    return 0.1 * rng.normal(size=5), X, y, rng


CASES = {
    "local_level_nll": Case(local_level_nll, make_local_level_nll),
    "fit_bfgs": Case(fit_bfgs, make_fit_bfgs, tol=1e-3),
    "ekf": Case(ekf, make_ekf, tol=1e-4),
    "rts": Case(rts, make_ekf, tol=1e-4),
    "ilqr": Case(ilqr, make_ilqr, tol=1e-3),
}
RANDOM = {
    "hmc": Case(hmc, make_hmc, shared=(1, 2, 3)),
    "bootstrap_filter": Case(bootstrap_filter, make_bootstrap_filter, shared=(0, 3)),
}
