"""Solve a robot arm's inverse kinematics for every point of a grid.

    python examples/kinematics.py [--points 200] [--check] [--picture arm.png]

The arm has three joints and moves in a plane. Its hand must reach each point, facing
to the right. Only the forward kinematics are written down: their Jacobian is derived.
Each point takes as many steps as it needs, and some are out of reach.
"""

import argparse

import numpy as np

from batchify import Batched, batched, jacobian

LINKS = np.array([1.0, 0.6, 0.3])
START = np.array([0.5, 1.5, -2.0])
MOST_STEPS = 60


def joints(angles: np.ndarray) -> np.ndarray:
    """Where each link ends."""
    headings = np.cumsum(angles)
    directions = np.stack([np.cos(headings), np.sin(headings)], axis=1)
    return np.cumsum(LINKS[:, None] * directions, axis=0)


def pose(angles: np.ndarray) -> np.ndarray:
    """The hand's position and heading."""
    return np.append(joints(angles)[-1], angles.sum())


@batched
def reach(x: float, y: float) -> tuple[np.ndarray, int, bool]:
    """The angles, the steps that Levenberg and Marquardt's method took, and success."""
    goal, angles = np.array([x, y, 0.0]), START
    for step in range(MOST_STEPS):
        error = goal - pose(angles)
        if np.linalg.norm(error) < 1e-9:
            return angles, step, True
        J = jacobian(pose)(angles)
        damping = error @ error / 2  # Short steps far away, and Newton's near the goal.
        angles = angles + np.linalg.solve(J.T @ J + damping * np.eye(3), J.T @ error)
    return angles, MOST_STEPS, False


def check(axis: np.ndarray, angles: np.ndarray, found: np.ndarray) -> None:
    """The poses against modern_robotics, and the arm's range against geometry."""
    import modern_robotics

    goals = np.stack(np.meshgrid(axis, axis), axis=-1)
    home = modern_robotics.RpToTrans(np.eye(3), [LINKS.sum(), 0, 0])
    screws = np.array([[0, 0, 1, 0, -x, 0] for x in np.cumsum(LINKS) - LINKS]).T
    sample = slice(None, None, 1 + found.sum() // 100)
    for goal, solution in zip(goals[found][sample], angles[found][sample], strict=True):
        wanted = modern_robotics.RpToTrans(np.eye(3), [*goal, 0])
        hand = modern_robotics.FKinSpace(home, screws, solution)
        np.testing.assert_allclose(hand, wanted, atol=1e-8)

    # The wrist can be anywhere in a ring. On its very edge the method is slow.
    upper, lower, hand = LINKS
    radius = np.linalg.norm(goals - [hand, 0], axis=-1)
    depth = np.minimum(radius - (upper - lower), upper + lower - radius)
    is_clear = abs(depth) > 1e-3
    np.testing.assert_array_equal(found[is_clear], depth[is_clear] > 0)
    print("The poses agree with modern_robotics, and the range with the closed form.")


def draw(axis, angles, steps, found, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, plot = plt.subplots(figsize=(5.5, 4.4), layout="constrained")
    image = plot.pcolormesh(axis, axis, np.where(found, steps, np.nan), vmax=25)
    figure.colorbar(image, label="steps", extend="max", ticks=range(5, 30, 5))
    for goal in (1.5, 0.7), (-0.6, 1.0), (0.4, -1.2):
        column, row = np.searchsorted(axis, goal)
        arm = np.vstack([[0, 0], joints(angles[row, column])])
        plot.plot(*arm.T, "o-", color="orangered", markerfacecolor="white", linewidth=3)
    plot.set(aspect="equal", title="Where the hand can be, and three solutions")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--points", type=int, default=200, help="along each axis")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--picture", metavar="FILE")
    options = parser.parse_args()

    axis = np.linspace(-2, 2, options.points)
    line = Batched.from_arrays(axis).to(options.device)
    results = reach(line[None, :], line[:, None])  # They broadcast to a grid.
    angles, steps, found = (np.asarray(x.to("cpu")) for x in results)

    print(f"The hand reaches {found.sum():,} of {found.size:,} points.")
    print(f"Those take {steps[found].min()} to {steps[found].max()} steps.")
    if options.check:
        check(axis, angles, found)
    if options.picture:
        draw(axis, angles, steps, found, options.picture)


if __name__ == "__main__":
    main()
