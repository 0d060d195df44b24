"""The uneven loops as `prange` loops on scalars. Each function gives a call to time."""

import numba
import numpy as np

from benchmarks.uneven import DP_A, DP_E

A = np.array([row + [0] * (6 - len(row)) for row in DP_A], float)
E = np.array(DP_E)


@numba.njit(parallel=True)
def _rk45(starts, rhos):
    out = np.empty_like(starts)
    for i in numba.prange(len(rhos)):
        k, rho = np.zeros((7, 3)), rhos[i]
        x, y, z = starts[i]
        t, h = 0.0, 1e-3
        while t < 2:
            h = min(h, 2 - t)
            u = v = w = 0.0
            for stage in range(7):
                u = v = w = 0.0
                for j in range(stage):
                    a = A[stage, j]
                    u, v, w = u + a * k[j, 0], v + a * k[j, 1], w + a * k[j, 2]
                u, v, w = x + h * u, y + h * v, z + h * w
                k[stage, 0] = 10 * (v - u)
                k[stage, 1] = u * (rho - w) - v
                k[stage, 2] = u * v - 8 / 3 * w
            squares = 0.0
            for axis, old in enumerate((x, y, z)):
                error = 0.0
                for j in range(7):
                    error += E[j] * k[j, axis]
                squares += (h * error / (1e-8 + 1e-8 * abs(old))) ** 2
            err = np.sqrt(squares)
            if err <= 1:
                t, x, y, z = t + h, u, v, w
            h *= min(5.0, max(0.2, 0.9 * (err + 1e-16) ** -0.2))
        out[i, 0], out[i, 1], out[i, 2] = x, y, z
    return out


@numba.njit(parallel=True)
def _mandelbrot(cs):
    counts = np.full(len(cs), 256)
    for i in numba.prange(len(cs)):
        z = 0j
        for n in range(256):
            z = z * z + cs[i]
            if abs(z) > 2:
                counts[i] = n
                break
    return counts


def rk45(starts, rhos):
    return lambda: _rk45(starts, rhos)


def mandelbrot(cs):
    return lambda: _mandelbrot(cs)
