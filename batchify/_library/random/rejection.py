"""Draws that take a varying number of tries.

Each sampler gets a `Tries`. Try 0 is for a draw that is never rejected.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._ir import keeping_doubles
from batchify._library.derivatives import stopped, with_rule
from batchify._library.iteration import iterate, where_rare
from batchify._library.scipy.special.gamma import polygamma_of
from batchify._library.scipy.special.laws import GAMMA
from batchify._library.scipy.special.normal import ndtri
from batchify._library.scipy.special.stirling import log_beta_kernel, log_gamma_kernel
from batchify._tracing import cast

Tries = Callable[[Any], tuple[Any, Any]]
"""For the number of a try, two arrays of independent draws from (0, 1)."""

_MOST_TRIES = 1000  # Each succeeds more often than not.
_LEAST_MEAN_FOR_REJECTION = 10


def log_gamma_draws(a: Any, tries: Tries) -> Any:
    """Logarithms, since a draw for a small shape `a` may underflow.

    By Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
    """
    shape = stopped(a)
    d = np.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(count: Any, _: Any) -> tuple[Any, Any]:
        u, v = tries(count)
        z = ndtri(u)
        w = z / np.sqrt(9 * d)
        log_ratio = z * z / 2 + d * (3 * (np.log1p(w) - w) - w * w * (3 + w))
        return ~(np.log(v) < log_ratio), 3 * np.log1p(w)

    spare, _ = tries(0)
    _, log_cube = iterate(attempt, _MOST_TRIES, np.isfinite(d + spare), 0.0)
    log = np.log(d) + log_cube
    # A draw for a + 1, times a uniform one to the power 1 / a, is a draw for a.
    log = where_rare(shape < 1, lambda: log + np.log(spare) / abs(shape), log)
    return _with_slope(log, a)


def _with_slope(log: Any, a: Any) -> Any:
    """A draw moves with `a` so that its quantile stays the same.

    The slope of the sampler's own formula would be biased, since it misses how `a`
    changes which tries are accepted. See Figurnov, Mohamed and Mnih, "Implicit
    reparameterization gradients" (2018).
    """

    @keeping_doubles()
    def rule(log: Any, da: Any) -> Any:
        x = np.exp(log)
        usual = -GAMMA.change([a], [da], x, False) / np.exp(log_gamma_kernel(a, x))
        return np.where(log < -40, (polygamma_of(0, a + 1) - log) / a * da, usual)

    return with_rule(log, [a], rule)


@keeping_doubles()
def poisson_draws(mean: Any, tries: Tries) -> Any:
    """By Hörmann, "The transformed rejection method for generating Poisson random
    variables" (1993).
    """
    mean = stopped(mean)

    def by_rejection(is_open: Any) -> Any:
        b = 0.931 + 2.53 * np.sqrt(mean)
        hat = -0.059 + 0.02483 * b, b, mean + 0.43
        height = np.log((1.1239 + 1.1328 / (b - 3.4)) * mean)
        return _transformed(
            lambda k: log_gamma_kernel(k + 1, mean) - height, hat, tries, is_open
        )

    return _counts(mean, -mean, lambda k: mean / k, by_rejection, tries)


@keeping_doubles()
def binomial_draws(n: Any, p: Any, tries: Tries) -> Any:
    """By Hörmann, "The generation of binomial random variates" (1993)."""
    is_mirrored, trials, p = p > 0.5, cast(n, np.float64), stopped(p)
    p = np.minimum(p, 1 - p)

    def log_mass(k: Any) -> Any:
        """But for a constant."""
        return log_beta_kernel(k + 1, trials - k + 1, p, 1 - p)

    def by_rejection(is_open: Any) -> Any:
        spread = np.sqrt(trials * p * (1 - p))
        b = 1.15 + 2.53 * spread
        hat = -0.0873 + 0.0248 * b + 0.01 * p, b, trials * p + 0.5
        peak = log_mass(np.floor((trials + 1) * p))
        height = peak + np.log((2.83 + 5.1 / b) * spread)

        def below_hat(k: Any) -> Any:
            return np.where(k <= trials, log_mass(k) - height, -np.inf)

        return _transformed(below_hat, hat, tries, is_open)

    def ratio(k: Any) -> Any:
        return (trials - k + 1) / k * (p / (1 - p))

    counts = _counts(trials * p, trials * np.log1p(-p), ratio, by_rejection, tries)
    counts = np.minimum(counts, n)
    return np.where(is_mirrored, n - counts, counts)


def _counts(
    mean: Any,
    log_first: Any,
    ratio: Callable[[Any], Any],
    by_rejection: Callable[[Any], Any],
    tries: Tries,
) -> Any:
    """For a small mean, adds up the probabilities until they pass a uniform draw.

    That of 0 is ``exp(log_first)``, and that of k is ``ratio(k)`` times the one before.
    """

    def add_one(k: Any, _: Any, mass: Any, left: Any) -> Any:
        mass = mass * ratio(k)
        return (left > mass) & (mass > 1e-20), k, mass, left - mass

    (u, _), first = tries(0), np.exp(log_first)
    is_small = mean < _LEAST_MEAN_FOR_REJECTION
    is_large = mean >= _LEAST_MEAN_FOR_REJECTION  # NaN is neither.

    def by_inversion() -> Any:
        return iterate(add_one, 100, is_small & (u > first), 0.0, first, u - first)[1]

    counts = where_rare(is_small, by_inversion, np.zeros(u.shape))
    is_open = np.broadcast_to(is_large, u.shape)
    return cast(where_rare(is_large, lambda: by_rejection(is_open), counts), np.int64)


def _transformed(
    log_mass: Callable[[Any], Any], hat: tuple[Any, ...], tries: Tries, is_open: Any
) -> Any:
    """Transformed rejection. `hat` is the papers' a, b and centre of the hat function.

    `log_mass` is relative to its height.
    """
    a, b, centre = hat

    def attempt(count: Any, _: Any) -> tuple[Any, Any]:
        u, v = tries(count)
        edge = np.minimum(u, 1 - u)
        k = np.floor((2 * a / edge + b) * (u - 0.5) + centre)
        return ~((k >= 0) & (np.log(v / (a / (edge * edge) + b)) <= log_mass(k))), k

    return iterate(attempt, _MOST_TRIES, is_open, 0.0)[1]
