"""Fit a local level model to each of thousands of series, by maximum likelihood.

    python examples/fit.py [--series 5000] [--check] [--picture fits.png]

Every series has its own length, and runs its own optimiser for as long as it needs. The
filter, its gradient and Hessian, and the optimiser's loops are all one kernel.
"""

import argparse
import time

import numpy as np

from batchify import Batched, batched, hessian, value_and_grad

NOISE, DRIFT = 15_099.0, 1_469.1  # The variances that fit the Nile's annual flow.


def cost(theta: np.ndarray, flow: np.ndarray) -> float:
    """The negative log-likelihood. `theta` holds the logarithms of the variances."""
    noise, drift = np.exp(theta)
    level, variance, total = flow[0], noise, 0.0
    for observed in flow[1:]:
        variance += drift
        error, spread = observed - level, variance + noise
        total += 0.5 * (np.log(2 * np.pi * spread) + error**2 / spread)
        level += variance / spread * error
        variance *= noise / spread
    return total


def minimise(f, x: np.ndarray) -> np.ndarray:
    """BFGS with a backtracking line search."""
    value, slope = value_and_grad(f)(x)
    inverse = np.eye(len(x))  # An estimate of the inverse of the Hessian.
    for _ in range(100):
        if abs(slope).max() < 1e-5:
            break
        step = -inverse @ slope
        step /= max(1.0, np.linalg.norm(step))
        while f(x + step) > value + 1e-4 * (slope @ step) and step @ step > 1e-20:
            step /= 2
        x = x + step
        value, new_slope = value_and_grad(f)(x)
        change, slope = new_slope - slope, new_slope
        if step @ change > 1e-12:
            v = np.eye(len(x)) - np.outer(step, change) / (step @ change)
            inverse = v @ inverse @ v.T + np.outer(step, step) / (step @ change)
    return x


@batched
def fit(flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two variances, and the standard errors of their logarithms."""
    guess = np.log(np.var(np.diff(flow)) / 3)
    theta = minimise(lambda theta: cost(theta, flow), np.full(2, guess))
    information = hessian(cost)(theta, flow)
    return np.exp(theta), np.sqrt(np.diag(np.linalg.inv(information)))


def simulate(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    series = []
    for years in rng.integers(100, 300, count):
        level = 1100 + np.cumsum(rng.normal(0, np.sqrt(DRIFT), years))
        series.append(level + rng.normal(0, np.sqrt(NOISE), years))
    return series


def check(series: list[np.ndarray], variances: np.ndarray) -> None:
    """The first fits against those of statsmodels."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    for flow, ours in zip(series[:5], variances, strict=False):
        model = UnobservedComponents(flow, "local level", use_exact_diffuse=True)
        theirs = model.fit(disp=False, pgtol=1e-10, factr=1e3, cov_type="none").params
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    print("The variances agree with statsmodels.")


def draw(series: list[np.ndarray], variances: np.ndarray, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    right.plot(*variances.T, ".", color="0.6", markersize=2)
    for flow, fitted in zip(series[:3], variances, strict=False):
        left.plot(flow, linewidth=0.8)
        right.plot(*fitted, "o")
    right.plot(NOISE, DRIFT, "k+", markersize=14, label="truth")
    right.legend()
    right.locator_params(nbins=5)
    left.set(title="Three of the series", xlabel="year")
    right.set(title=f"All {len(series):,} fits", xlabel="noise", ylabel="drift")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--series", type=int, default=5000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--picture", metavar="FILE")
    options = parser.parse_args()

    series = simulate(options.series, np.random.default_rng(0))
    flows = Batched.from_list(series, ragged=True, device=options.device)

    start = time.perf_counter()
    variances, errors = (np.asarray(x.to("cpu")) for x in fit(flows))
    seconds = time.perf_counter() - start

    covered = abs(np.log(variances / [NOISE, DRIFT])) < 1.96 * errors
    noise, drift = np.median(variances, axis=0)
    print(f"Fitted {len(series):,} series in {seconds:.2f} s, compiling included.")
    print(f"median noise variance, truly {NOISE:.0f}: {noise:.0f}")
    print(f"median drift variance, truly {DRIFT:.0f}: {drift:.0f}")
    print(f"share of 95% intervals that hold the truth: {covered.mean():.3f}")
    if options.check:
        check(series, variances)
    if options.picture:
        draw(series, variances, options.picture)


if __name__ == "__main__":
    main()
