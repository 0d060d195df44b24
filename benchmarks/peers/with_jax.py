"""``jax.jit(jax.vmap(f))``."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from benchmarks.cell import Entry, leaves
from benchmarks.peers import version_of

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


def update(C, A, B):
    C = A @ C
    return C, B @ C


def _factor(P, F, Q, H, R):
    P = F @ P @ F.T + Q
    HP = H @ P
    return P, HP, jax.lax.linalg.cholesky(HP @ H.T + R, symmetrize_input=False)


def kalman(x, P, F, Q, H, R, z):
    x = F @ x
    P, HP, L = _factor(P, F, Q, H, R)
    solved = solve_triangular(L, jnp.column_stack([HP, z - H @ x]), lower=True)
    W, v = solved[:, :-1], solved[:, -1]
    return x + W.T @ v, P - W.T @ W


def kalman_cov(P, F, Q, H, R):
    P, HP, L = _factor(P, F, Q, H, R)
    W = solve_triangular(L, HP, lower=True)
    return (P - W.T @ W,)


def kalman_filter(x, P, F, Q, H, R, zs):
    def step(belief, z):
        return kalman(*belief, F, Q, H, R, z), None

    return jax.lax.scan(step, (x, P), zs)[0]


_VERSIONS = {
    "update": update,
    "kalman": kalman,
    "kalman_cov": kalman_cov,
    "filter": kalman_filter,
    "eigh": lambda a: jnp.linalg.eigh(a, symmetrize_input=False),
    "svd": jnp.linalg.svd,
    "solve": lambda a, b: (jnp.linalg.solve(a, b),),
}


def prepare(cell):
    function = version_of(cell, _VERSIONS)
    batched, shared = leaves(cell.batched), leaves(cell.shared)
    f = jax.jit(jax.vmap(function, [0] * len(batched) + [None] * len(shared)))
    if cell.device.name == "cpu":
        arguments = jax.device_put(batched + shared, jax.devices("cpu")[0])
    else:
        arguments = [jnp.from_dlpack(x) for x in batched + shared]
    jax.block_until_ready(arguments)
    return Entry(
        lambda: f(*arguments),
        lambda results: [cell.device.xp.from_dlpack(x) for x in results],
        jax.block_until_ready,
    )
