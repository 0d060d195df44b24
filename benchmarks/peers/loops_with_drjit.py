"""The uneven loops in Dr.Jit, on LLVM. Each function gives a call to time.

Dr.Jit loads the system's LLVM: name it in DRJIT_LIBLLVM_PATH if it is not found. With
LLVM 15 it cannot compile `dr.minimum` in float64, so selects stand for that.
"""

import drjit as dr
import numpy as np
from drjit.llvm import Array3f64, Float64, Int64

from benchmarks.uneven import DP_A, DP_E


def _evaluated(x):
    dr.eval(x)
    dr.sync_thread()
    return x.numpy().T


def _at_most(x, bound):
    return dr.select(x < bound, x, bound)


def rk45(starts, rhos):
    first, rho = Array3f64(np.ascontiguousarray(starts.T)), Float64(rhos)

    def step(t, h, y):
        h, k = _at_most(h, 2 - t), []
        for row in DP_A:
            new = y + h * sum(a * ki for a, ki in zip(row, k, strict=False))
            u, v, w = new
            k.append(Array3f64(10 * (v - u), u * (rho - w) - v, u * v - 8 / 3 * w))
        error = h * sum(e * ki for e, ki in zip(DP_E, k, strict=True))
        err = dr.norm(error / (1e-8 + 1e-8 * abs(y)))
        factor = -_at_most(-_at_most(0.9 * (err + 1e-16) ** -0.2, 5), -0.2)
        return dr.select(err <= 1, t + h, t), h * factor, dr.select(err <= 1, new, y)

    def call():
        t, h = (dr.full(Float64, x, len(rhos)) for x in (0, 1e-3))
        state = t, h, Array3f64(first)
        return _evaluated(dr.while_loop(state, lambda t, h, y: t < 2, step)[2])

    return call


def mandelbrot(cs):
    a, b = Float64(cs.real.copy()), Float64(cs.imag.copy())

    def call():
        n, _, _ = dr.while_loop(
            (dr.zeros(Int64, len(cs)), Float64(a), Float64(b)),
            lambda n, x, y: (n < 256) & (dr.sqrt(x * x + y * y) <= 2),
            lambda n, x, y: (n + 1, x * x - y * y + a, 2 * x * y + b),
        )
        return _evaluated(n)

    return call
