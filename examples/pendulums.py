"""Release a double pendulum from every pair of angles, and see when it first flips.

    python examples/pendulums.py [--points 240] [--check] [--picture flips.png]

The masses, the lengths and gravity are all 1, and angles count from straight down. Each
pendulum of the ensemble is integrated until one of its arms passes over the top.
"""

import argparse

import numpy as np

from batchify import Batched, batched

STEP, END = 0.02, 40.0


def slope(state: np.ndarray) -> np.ndarray:
    """The equations of motion. The state is both angles, then their rates."""
    upper, lower, upper_rate, lower_rate = state
    c, s = np.cos(upper - lower), np.sin(upper - lower)
    inertia = np.array([[2, c], [c, 1]])
    torque = -s * lower_rate**2 - 2 * np.sin(upper), s * upper_rate**2 - np.sin(lower)
    return np.concatenate([state[2:], np.linalg.solve(inertia, np.array(torque))])


def runge_kutta(state: np.ndarray) -> np.ndarray:
    k1 = slope(state)
    k2 = slope(state + STEP / 2 * k1)
    k3 = slope(state + STEP / 2 * k2)
    k4 = slope(state + STEP * k3)
    return state + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@batched
def time_to_flip(upper: float, lower: float) -> float:
    """Infinite if it has not flipped by `END`."""
    state, time = np.array([upper, lower, 0.0, 0.0]), 0.0
    while time < END:
        state, time = runge_kutta(state), time + STEP
        if abs(state[:2]).max() > np.pi:
            return time
    return np.inf


def check(angles: np.ndarray, times: np.ndarray) -> None:
    """Early flips against SciPy, before chaos can part the two. And the energy."""
    from scipy.integrate import solve_ivp

    def over_the_top(_, state):
        return abs(state[:2]).max() - np.pi

    over_the_top.terminal = True
    options = {"events": over_the_top, "max_step": 0.1, "rtol": 1e-8, "atol": 1e-8}
    early = np.argwhere(times < 12)
    for row, column in np.random.default_rng(0).choice(early, 10):
        start = np.array([angles[column], angles[row], 0, 0])
        solution = solve_ivp(lambda _, state: slope(state), (0, END), start, **options)
        np.testing.assert_allclose(times[row, column], solution.t[-1], atol=1.1 * STEP)

    assert np.isinf(times[spare_energy(angles) < 0]).all()
    print("The times agree with SciPy's solve_ivp, and none flips without the energy.")


def spare_energy(angles: np.ndarray) -> np.ndarray:
    """Beyond what it takes to stand the lower arm on its head."""
    return 1 - 2 * np.cos(angles)[None, :] - np.cos(angles)[:, None]


def draw(angles: np.ndarray, times: np.ndarray, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, plot = plt.subplots(figsize=(5.5, 4.4), layout="constrained")
    colours = plt.get_cmap("magma", 8)
    image = plot.pcolormesh(angles, angles, times, cmap=colours, vmin=0, vmax=END)
    figure.colorbar(image, label="time to the first flip")
    plot.contour(angles, angles, spare_energy(angles), [0], colors="C0")
    plot.text(0, 0, "too little\nenergy", color="C0", ha="center", va="center")
    plot.set(aspect="equal", xlabel="upper arm's angle", ylabel="lower arm's angle")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--points", type=int, default=240, help="along each axis")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--picture", metavar="FILE")
    options = parser.parse_args()

    angles = np.linspace(-3.1, 3.1, options.points)
    line = Batched.from_arrays(angles).to(options.device)
    grid = line[None, :], line[:, None]  # They broadcast to every pair.
    times = np.asarray(time_to_flip(*grid).to("cpu"))

    print(f"{np.isfinite(times).sum():,} of {times.size:,} pendulums flip.")
    if options.check:
        check(angles, times)
    if options.picture:
        draw(angles, times, options.picture)


if __name__ == "__main__":
    main()
