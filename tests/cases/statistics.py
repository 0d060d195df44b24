"""Filters and samplers with scipy.stats, written with no knowledge of batchify."""

from dataclasses import dataclass

import numpy as np
import scipy.stats

DT = 1.0


class KalmanFilter:
    """A filter that updates itself, in the style of filterpy."""

    def __init__(self, x, P, F, Q, H, R):
        self.x, self.P, self.F, self.Q, self.H, self.R = x, P, F, Q, H, R

    def predict(self):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q

    def update(self, z):
        y, S = z - self.H @ self.x, self.H @ self.P @ self.H.T + self.R
        K = self.P @ self.H.T @ np.linalg.inv(S)
        self.x = self.x + K @ y
        self.P = self.P - K @ S @ K.T
        return scipy.stats.multivariate_normal.pdf(y, cov=S)


def turn_matrix(w):
    s, c = np.sin(w * DT), np.cos(w * DT)
    a, b = (s / w, (1 - c) / w) if w else (DT, 0.0)
    return np.array([[1, a, 0, -b], [0, c, 0, -s], [0, b, 1, a], [0, s, 0, c]])


def imm(x, P, zs):
    H, R, Q = np.eye(4)[[0, 2]], 25 * np.eye(2), 0.05 * np.eye(4)
    bank = [KalmanFilter(x, P, turn_matrix(w), Q, H, R) for w in (-0.02, 0.0, 0.02)]
    M, mu, out = 0.85 * np.eye(3) + 0.05, np.ones(3) / 3, []
    for z in zs:
        prior = mu @ M
        mix = M * mu[:, None] / prior
        xs, Ps = [f.x for f in bank], [f.P for f in bank]
        for f, w in zip(bank, mix.T, strict=True):
            f.x = sum(wi * xi for wi, xi in zip(w, xs, strict=True))
            f.P = sum(
                wi * (Pi + np.outer(xi - f.x, xi - f.x))
                for wi, xi, Pi in zip(w, xs, Ps, strict=True)
            )
            f.predict()
        mu = prior
        if not np.isnan(z).any():
            mu = prior * np.array([f.update(z) for f in bank])
            mu /= mu.sum()
        out.append(sum(m * f.x for m, f in zip(mu, bank, strict=True)))
    return np.array(out), mu


SWITCH = np.array([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.05, 0.05, 0.9]])
MODELS = [turn_matrix(w) for w in (-0.02, 0.0, 0.02)]


@dataclass
class Particle:
    mode: int
    mean: np.ndarray
    cov: np.ndarray
    logw: float


def rbpf_step(p, z, rng):
    mode = rng.choice(3, p=SWITCH[p.mode])
    F, H = MODELS[mode], np.eye(4)[[0, 2]]
    m, P = F @ p.mean, F @ p.cov @ F.T + 0.05 * np.eye(4)
    S = H @ P @ H.T + 25 * np.eye(2)
    K = np.linalg.solve(S, H @ P).T
    logw = p.logw + scipy.stats.multivariate_normal.logpdf(z, H @ m, S)
    return Particle(mode, m + K @ (z - H @ m), P - K @ S @ K.T, logw)


def gibbs_regression(X, y, rng, draws=20):
    s2, out = 1.0, []
    for _ in range(draws):
        V = np.linalg.inv(X.T @ X / s2 + np.eye(X.shape[1]) / 100)
        beta = rng.multivariate_normal(V @ X.T @ y / s2, V)
        s2 = 1 / rng.gamma(1 + len(y) / 2, 1 / (1 + np.sum((y - X @ beta) ** 2) / 2))
        out.append(np.append(beta, s2))
    return np.array(out)
