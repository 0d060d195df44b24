"""The uneven loops under `jax.vmap`. Each function gives a call to time."""

import jax
import jax.numpy as jnp

from benchmarks.uneven import DP_A, DP_E

jax.config.update("jax_enable_x64", True)


def _mapped(f, *arrays):
    compiled = jax.jit(jax.vmap(f))
    arguments = jax.device_put(arrays, jax.devices("cpu")[0])
    return lambda: compiled(*arguments).block_until_ready()


def _solve(start, rho):
    def step(state):
        t, h, y = state
        h, k = jnp.minimum(h, 2 - t), []
        for row in DP_A:
            new = y + h * sum(a * ki for a, ki in zip(row, k, strict=False))
            u, v, w = new
            k.append(jnp.stack([10 * (v - u), u * (rho - w) - v, u * v - 8 / 3 * w]))
        error = h * sum(e * ki for e, ki in zip(DP_E, k, strict=True))
        err = jnp.linalg.norm(error / (1e-8 + 1e-8 * abs(y)))
        grown = h * jnp.clip(0.9 * (err + 1e-16) ** -0.2, 0.2, 5)
        return jnp.where(err <= 1, t + h, t), grown, jnp.where(err <= 1, new, y)

    return jax.lax.while_loop(lambda state: state[0] < 2, step, (0.0, 1e-3, start))[2]


def _escape(c):
    return jax.lax.while_loop(
        lambda state: (state[0] < 256) & (abs(state[1]) <= 2),
        lambda state: (state[0] + 1, state[1] * state[1] + c),
        (0, c),
    )[0]


def rk45(starts, rhos):
    return _mapped(_solve, starts, rhos)


def mandelbrot(cs):
    return _mapped(_escape, cs)
