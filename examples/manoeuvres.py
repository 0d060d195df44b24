"""Track a target that cruises or turns, with a Rao-Blackwellised particle filter.

    python examples/manoeuvres.py [--particles 100000] [--check] [--picture turns.png]

Given its modes the motion is linear. So a particle samples only those, and carries a
Kalman filter for the rest. The particles are the batch, and never leave its device.
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np

from batchify import Batched, batched


def turning(rate: float) -> np.ndarray:
    """One step of the state (x, y, vx, vy)."""
    c, s = np.cos(rate), np.sin(rate)
    return np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, c, -s], [0, 0, s, c]])


MODELS = np.array([turning(0.0), turning(0.4), turning(-0.4)])
SWITCH = np.full((3, 3), 0.05) + 0.85 * np.eye(3)
H, Q, R = np.eye(2, 4), 0.01 * np.eye(4), np.eye(2)
START = np.array([0.0, 0.0, 3.0, 0.0])


@dataclass
class Particle:
    mode: int
    mean: np.ndarray
    cov: np.ndarray
    log_weight: float


def kalman_step(p: Particle, mode: int, z: np.ndarray) -> Particle:
    F = MODELS[mode]
    mean, cov = F @ p.mean, F @ p.cov @ F.T + Q
    error, S = z - H @ mean, H @ cov @ H.T + R
    gain = np.linalg.solve(S, H @ cov).T
    fit = error @ np.linalg.solve(S, error) + np.log(np.linalg.det(2 * np.pi * S))
    return Particle(mode, mean + gain @ error, cov - gain @ H @ cov, -fit / 2)


@batched
def advance(p: Particle, z: np.ndarray, rng: np.random.Generator) -> Particle:
    return kalman_step(p, rng.choice(3, p=SWITCH[p.mode]), z)


@batched(reduce="logsumexp")
def log_total(p: Particle) -> float:
    return p.log_weight


@batched
def weigh(p: Particle, log_total: float, modes: np.ndarray, mean: np.ndarray) -> float:
    """The particle's share, with which it adds into the estimates."""
    share = np.exp(p.log_weight - log_total)
    modes[p.mode] += share
    mean += share * p.mean
    return share


def track(zs: np.ndarray, count: int, rng: np.random.Generator, device: str = "cpu"):
    """The log likelihood, and in each step the modes' probabilities and the mean."""
    first = Particle(0, START, np.eye(4), 0.0)
    particles = Batched.from_list([first], device=device)[np.zeros(count, int)]
    ladder = Batched.from_arrays(np.arange(count) / count).to(device).arrays
    modes, means = np.zeros((len(zs), 3)), np.zeros((len(zs), 4))
    log_likelihood = 0.0
    for t, z in enumerate(zs):
        particles = advance(particles, z, rng)
        total = log_total(particles)
        log_likelihood += total - np.log(count)
        shares = weigh(particles, total, modes[t], means[t]).arrays
        # Systematic resampling, with methods that NumPy's and CuPy's arrays both have.
        ancestors = shares.cumsum()[:-1].searchsorted(ladder + rng.random() / count)
        particles = particles[ancestors]
    return float(log_likelihood), modes, means


def simulate(steps: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The modes, the states and the measurements."""
    modes, states = [0], [START + rng.normal(size=4)]
    for _ in range(steps):
        modes.append(rng.choice(3, p=SWITCH[modes[-1]]))
        states.append(rng.multivariate_normal(MODELS[modes[-1]] @ states[-1], Q))
    zs = np.array(states[1:]) @ H.T + rng.multivariate_normal([0, 0], R, steps)
    return np.array(modes[1:]), np.array(states[1:]), zs


def check(zs: np.ndarray, rng: np.random.Generator, device: str) -> None:
    """For a few steps, filterpy can follow every sequence of modes. That is exact."""
    from filterpy.kalman import KalmanFilter

    weights, mean = np.zeros(3), np.zeros(4)
    for modes in itertools.product(range(3), repeat=len(zs)):
        peer, weight = KalmanFilter(4, 2), SWITCH[(0, *modes[:-1]), modes].prod()
        peer.x, peer.H, peer.Q, peer.R = START, H, Q, R
        for mode, z in zip(modes, zs, strict=True):
            peer.predict(F=MODELS[mode])
            peer.update(z)
            weight *= peer.likelihood
        weights[modes[-1]] += weight
        mean += weight * peer.x
    log_likelihood, chances, means = track(zs, 100_000, rng, device)
    np.testing.assert_allclose(log_likelihood, np.log(weights.sum()), atol=0.05)
    np.testing.assert_allclose(chances[-1], weights / weights.sum(), atol=0.02)
    np.testing.assert_allclose(means[-1], mean / weights.sum(), atol=0.05)
    print("The likelihood, the modes and the mean agree with filterpy.")


def draw(true_modes, states, zs, modes, means, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    left.plot(*zs.T, ".", color="0.6", markersize=4)
    left.plot(*states[:, :2].T, color="black", linewidth=0.8)
    left.plot(*means[:, :2].T, color="orangered", linewidth=1)
    left.legend(["measured", "true", "filtered"])
    right.imshow(modes.T, cmap="Oranges", aspect="auto", interpolation="none")
    right.plot(true_modes, "k.")
    right.set_yticks(range(3), ["straight", "left", "right"])
    right.set(title="Probabilities, and the true mode", xlabel="step")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--particles", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--picture", metavar="FILE")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    true_modes, states, zs = simulate(options.steps, rng)
    _, modes, means = track(zs, options.particles, rng, options.device)
    for name, positions in ("measured", zs), ("filtered", means[:, :2]):
        print(f"{name} error: {np.sqrt(np.mean((positions - states[:, :2]) ** 2)):.3f}")
    print(f"modes found: {np.mean(modes.argmax(axis=1) == true_modes):.2f}")
    if options.check:
        check(zs[:5], rng, options.device)
    if options.picture:
        draw(true_modes, states, zs, modes, means, options.picture)


if __name__ == "__main__":
    main()
