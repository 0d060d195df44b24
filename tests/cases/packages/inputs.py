"""Makers of random arguments."""

import numpy as np


def normal(*shape, scale=1.0):
    return lambda r: scale * r.normal(size=shape)


def box(low, high, *shape):
    return lambda r: r.uniform(low, high, shape)


def spd(n, scale=1.0):
    def make(r):
        a = r.normal(size=(n, n))
        return scale * (a @ a.T / n + np.eye(n))

    return make


def unit(n):
    def make(r):
        v = r.normal(size=n)
        return v / np.linalg.norm(v)

    return make


def simplex(n):
    return lambda r: r.dirichlet(np.ones(n))


def rot(r):
    k, angle = np.cross(np.eye(3), unit(3)(r)), r.uniform(0.05, 3.1)
    return np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * k @ k


def pose(r):
    t = np.eye(4)
    t[:3, :3], t[:3, 3] = rot(r), r.normal(size=3)
    return t


def noisy(make, scale=1e-3):
    def made(r):
        a = make(r)
        a[:3, :3] += scale * r.normal(size=(3, 3))
        return a

    return made


def stable(n):
    return lambda r: 0.4 * r.normal(size=(n, n)) - 1.5 * np.eye(n)


quat, vec = unit(4), normal(3)
ANGLE = (-3, 3)
