"""Filter and smooth tracks of different lengths, with gaps in their measurements.

    python examples/smoother.py [--tracks 10000] [--check] [--picture tracks.png]

Each track moves through the plane at a slowly changing velocity. Its position is
measured with noise, and either coordinate may be missing (NaN). The tracks are stored
end to end with no padding, and both passes over all of them are one kernel.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from batchify import Batched, batched


@dataclass
class Model:
    F: np.ndarray  # The state's transition,
    Q: np.ndarray  # and its noise.
    H: np.ndarray  # What is measured,
    R: np.ndarray  # and its noise.
    x0: np.ndarray  # The mean of the first state,
    P0: np.ndarray  # and its covariance.


TRACKING = Model(
    F=np.eye(4) + np.eye(4, k=2),
    Q=np.diag([0.01, 0.01, 0.001, 0.001]),
    H=np.eye(2, 4),
    R=np.array([[1.0, 0.3], [0.3, 1.0]]),
    x0=np.zeros(4),
    P0=np.eye(4),
)


@batched
def smooth(model: Model, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each state's mean and covariance given the track, and the log-likelihood."""
    F, x, P, total = model.F, model.x0, model.P0, 0.0
    xs, Ps = [], []
    for z in measured:
        seen = ~np.isnan(z)  # A missing coordinate says nothing about the state.
        H = model.H * seen[:, None]
        S = H @ P @ H.T + np.where(np.outer(seen, seen), model.R, np.eye(len(z)))
        error, inverse = np.where(seen, z - H @ x, 0.0), np.linalg.inv(S)
        surprise = np.log(np.linalg.det(S)) + error @ inverse @ error
        total -= 0.5 * (seen.sum() * np.log(2 * np.pi) + surprise)
        K = P @ H.T @ inverse
        xs.append(x := x + K @ error)
        Ps.append(P := P - K @ S @ K.T)
        x, P = F @ x, F @ P @ F.T + model.Q

    means, covariances = [], []  # Rauch, Tung and Striebel's smoother, backwards.
    for mean, cov in zip(reversed(xs), reversed(Ps), strict=True):
        predicted = F @ cov @ F.T + model.Q
        G = np.linalg.solve(predicted, F @ cov).T
        means.append(x := mean + G @ (x - F @ mean))
        covariances.append(P := cov + G @ (P - predicted) @ G.T)
    return np.array(means)[::-1], np.array(covariances)[::-1], total


def simulate(count: int, rng: np.random.Generator) -> tuple[list, list]:
    """The true positions of some tracks, and their measurements."""
    paths, tracks = [], []
    for length in rng.integers(1, 200, count):
        velocity = rng.normal(size=2) + rng.normal(0, 0.03, (length, 2)).cumsum(0)
        paths.append(velocity.cumsum(0))
        noisy = paths[-1] + rng.multivariate_normal([0, 0], TRACKING.R, length)
        tracks.append(np.where(rng.random((length, 2)) < 0.2, np.nan, noisy))
    return paths, tracks


def check(tracks: list, results: tuple) -> None:
    """The first tracks against the smoother of statsmodels."""
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    for i, track in enumerate(tracks[:20]):
        peer = KalmanSmoother(2, 4, tolerance=0, selection=np.eye(4))
        peer.bind(track)
        peer["transition"], peer["state_cov"] = TRACKING.F, TRACKING.Q
        peer["design"], peer["obs_cov"] = TRACKING.H, TRACKING.R
        peer.initialize_known(TRACKING.x0, TRACKING.P0)
        found = peer.smooth()
        expected = found.smoothed_state.T, found.smoothed_state_cov.T, found.llf
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours[i], theirs, rtol=0, atol=1e-8)
    print("The means, covariances and likelihoods agree with statsmodels.")


def draw(paths: list, tracks: list, means: Batched, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, plot = plt.subplots(figsize=(5.5, 4.4), layout="constrained")
    shown = [i for i, track in enumerate(tracks) if 25 < len(track) < 35][:8]
    for i in shown:
        plot.plot(*tracks[i].T, ".", color="0.6", markersize=4)
        plot.plot(*paths[i].T, color="black", linewidth=0.8)
        plot.plot(*means[i][:, :2].T, color="orangered")
    plot.legend(["measured", "true", "smoothed"])
    plot.set(title=f"{len(shown)} of {len(tracks):,} tracks")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tracks", type=int, default=10_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--picture", metavar="FILE")
    options = parser.parse_args()

    paths, tracks = simulate(options.tracks, np.random.default_rng(0))
    batch = Batched.from_list(tracks, ragged=True, device=options.device)
    results = smooth(TRACKING, batch)
    means = results[0]

    truth, smoothed = np.concatenate(paths), means.to("cpu").arrays[:, :2]
    print(means)
    print(f"measured error: {np.nanstd(np.concatenate(tracks) - truth):.3f}")
    print(f"smoothed error: {np.std(smoothed - truth):.3f}")
    if options.check:
        check(tracks, results)
    if options.picture:
        draw(paths, tracks, means, options.picture)


if __name__ == "__main__":
    main()
