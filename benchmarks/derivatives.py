"""Derivatives on the CPU beside `jax.vmap`: `python -m benchmarks.derivatives`.

Each function is written once, for NumPy or `jax.numpy`. JAX runs in each of its modes,
and the faster counts. Every result is compared with JAX's before it is timed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from batchify import Batched, batched, grad, hessian, jacobian, scan
from benchmarks.command import make_parser, print_table
from benchmarks.timing import best_of, seconds_of

STEPS = 200
H = np.eye(4)[::2]
Q, R = 0.01 * np.eye(4), 0.25 * np.eye(2)


def rodrigues(w, xp):
    def skew(w):
        return xp.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])

    theta = xp.linalg.norm(w)
    if xp is np and theta < 1e-12:  # JAX is spared the branch, which no item takes.
        return xp.eye(3) + skew(w)
    k = skew(w / theta)
    return xp.eye(3) + xp.sin(theta) * k + (1 - xp.cos(theta)) * k @ k


def ba_residual(camera, point, observed, xp=np):
    """The reprojection error of bundle adjustment, with radial distortion."""
    p = rodrigues(camera[:3], xp) @ point + camera[3:6]
    p = -p[:2] / p[2]
    r2 = p @ p
    return camera[6] * (1 + camera[7] * r2 + camera[8] * r2**2) * p - observed


def neo_energy(f, xp=np):
    """The energy of a neo-Hookean solid, from its deformation gradient."""
    log_j = xp.log(xp.linalg.det(f))
    return 0.4 * (xp.trace(f.T @ f) - 3) - 0.8 * log_j + 0.6 * log_j**2


def kalman_likelihood(f, zs, xp=np, scan=scan):
    def step(state, z):
        x, p, total = state
        x, p = f @ x, f @ p @ f.T + Q
        hp, error = H @ p, z - H @ x
        s = hp @ H.T + R
        inverse = xp.linalg.inv(s)
        gain = p @ H.T @ inverse
        total = total - 0.5 * (xp.log(xp.linalg.det(s)) + error @ inverse @ error)
        return (x + gain @ error, p - gain @ hp, total), None

    return scan(step, (xp.zeros(4), xp.eye(4), 0.0), zs)[0][2]


def make_cameras(rng, count):
    cameras = np.tile([0, 0, 0, 0, 0, 0, 500, 1e-2, 1e-3], (count, 1))
    cameras[:, :6] = 0.2 * rng.normal(size=(count, 6))
    return cameras, rng.normal(size=(count, 3)) - [0, 0, 8], rng.normal(size=(count, 2))


def make_deformations(rng, count):
    return (np.eye(3) + 0.1 * rng.normal(size=(count, 3, 3)),)


def make_series(rng, count):
    transitions = 0.9 * np.eye(4) + 0.05 * rng.normal(size=(count, 4, 4))
    return transitions, rng.normal(size=(count, STEPS, 2))


class Workload(NamedTuple):
    f: Callable
    make: Callable
    count: int
    derivative: Callable
    in_jax: Callable  # From the module and the function, its derivative in each mode.


WORKLOADS = {
    "Jacobian of `ba_residual`": Workload(
        ba_residual,
        make_cameras,
        200_000,
        partial(jacobian, argnums=(0, 1)),
        lambda jax, f: [jax.jacfwd(f, (0, 1)), jax.jacrev(f, (0, 1))],
    ),
    "Hessian of `neo_energy`": Workload(
        neo_energy,
        make_deformations,
        200_000,
        hessian,
        lambda jax, f: [jax.hessian(f), jax.jacrev(jax.grad(f))],
    ),
    "Gradient of `kalman_likelihood`": Workload(
        kalman_likelihood,
        make_series,
        2_000,
        grad,
        lambda jax, f: [jax.grad(f), jax.jacfwd(f)],
    ),
}


def jax_calls(workload, arrays, ours):
    import jax

    jax.config.update("jax_enable_x64", True)
    loop = {"scan": jax.lax.scan} if workload.f is kalman_likelihood else {}
    f = partial(workload.f, xp=jax.numpy, **loop)
    arguments, calls = jax.device_put(arrays, jax.devices("cpu")[0]), []
    for derivative in workload.in_jax(jax, f):
        mapped = jax.jit(jax.vmap(derivative))
        calls.append(lambda mapped=mapped: jax.block_until_ready(mapped(*arguments)))
        for got, wanted in zip(ours, jax.tree.leaves(calls[-1]()), strict=True):
            np.testing.assert_allclose(got, wanted, 0, 1e-9 * abs(wanted).max())
    return calls


def measure(workload, scale, rounds, with_jax):
    count = max(1, int(scale * workload.count))
    arrays = workload.make(np.random.default_rng(0), count)
    batches = list(map(Batched.from_arrays, arrays))
    function, derivative = (
        partial(batched(f, engine="fused"), *batches)
        for f in (workload.f, workload.derivative(workload.f))
    )
    first = seconds_of(derivative)
    found = derivative()
    ours = list(map(np.asarray, found if isinstance(found, tuple) else [found]))
    peers = jax_calls(workload, arrays, ours) if with_jax else []
    calls = [function, derivative, *peers]
    best = best_of(calls, rounds)
    peer = f"{best[2:].min() / best[1]:.0f}" if with_jax else ""
    each = f"{1e9 * best[1] / count:,.0f} ns"
    return f"{count:,}", each, f"{best[1] / best[0]:.1f}", peer, f"{first:.1f} s"


def main(arguments=None):
    parser = make_parser(__doc__, rounds=9)
    parser.add_argument("--no-jax", action="store_true")
    options = parser.parse_args(arguments)
    settings = options.scale, options.rounds, not options.no_jax
    print_table(
        ["Items", "For each", "Times the function", "Faster than JAX", "First call"],
        ([name, *measure(work, *settings)] for name, work in WORKLOADS.items()),
    )


if __name__ == "__main__":
    main()
