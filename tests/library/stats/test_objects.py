"""The ways in which a function comes by a distribution, and what is refused."""

import numpy as np
import pytest
from scipy import optimize, stats

from batchify import Batched, TraceError, batched
from tests.cases.ragged import Series
from tests.derivatives.oracle import quick_on
from tests.support import ENGINES, Each

XS = Each([-1.5, 0.25, 2.0])
PRIOR = stats.norm(np.array([0.0, 1.0]), scale=2)
CLOUD = stats.multivariate_normal([0, 1], [[2, 1], [1, 2]])
density = stats.expon.pdf


def spellings(x, law):
    own = stats.norm(x, scale=1 + x * x)
    assert isinstance(PRIOR.dist, stats.rv_continuous)
    return [
        *(stats.norm.cdf(x), stats.norm.sf(x=x, scale=2), density(x), PRIOR.logpdf(x)),
        *(stats.norm(1, 2).pdf(x), own.cdf(x=[0, 1]), own.mean(), own.std()),
        *(own.args[0], law.cdf(x), CLOUD.logpdf([x, 0]), CLOUD.mean * x),
        x * stats.levy.entropy(),
    ]


def test_frozen_or_not(real_engine):
    real_engine.assert_matches_loop(spellings, XS, stats.laplace(1))


def test_a_method_is_the_batched_function(real_engine):
    real_engine.assert_matches_loop(stats.norm.cdf, XS, XS[0], Each([1.0, 2.0, -1.0]))


@quick_on("replay")
def test_frozen_in_branches_and_loops(engine):
    def f(x):
        law = stats.norm(x) if x > 0 else stats.laplace(scale=-x)
        total = law.logpdf(1.0)
        for i in range(30):
            step = stats.norm(total / 100, 2)
            total += step.logpdf(i / 10)
        return total, step.cdf(x)

    engine.assert_matches_loop(f, XS)


def test_a_later_write_reaches_what_scipy_keeps():
    def f(x):
        mean, cov = np.zeros(2), np.eye(2)
        own, cloud = stats.norm(mean), stats.multivariate_normal(mean, cov)
        before = np.zeros(int(own.ppf(0.99)[0]))
        mean += x
        cov *= 2
        return before, own.pdf(1), cloud.pdf([1, 1])

    ENGINES[0].assert_matches_loop(f, XS)


def test_a_ragged_sample(real_engine):
    def f(ys, scale):
        pairs = np.stack([ys, ys * ys], -1)
        return stats.norm(1, scale).logpdf(ys).sum() + CLOUD.logpdf(pairs).sum()

    series = Series([np.arange(3.0), np.ones(0), np.ones(5)])
    real_engine.assert_matches_loop(f, series, Each([1.0, 2.0, 3.0]))


def test_a_masked_sample():
    def f(z):
        seen = z[z > 0]
        cloud = CLOUD.logpdf(np.stack([z, z], -1)[z > 0])
        return stats.expon.logpdf(seen, scale=seen.sum()).sum(), np.sum(cloud)

    ENGINES[0].assert_matches_loop(f, Each(np.arange(-2, 3)[:, None] + np.arange(3.0)))


def test_missing_sensors(real_engine):
    def f(z):
        seen = ~np.isnan(z)
        cov = (1e-12 * (np.eye(3) + 0.2))[np.ix_(seen, seen)]
        law = stats.multivariate_normal(np.zeros(3)[seen], cov)
        return law.logpdf(z[seen]), stats.multivariate_normal.pdf(z[seen], cov=cov)

    readings = 1e-6 * np.array([[1, np.nan, 3], [1, 2, 0], [np.nan, np.nan, 1]])
    real_engine.assert_matches_loop(f, Each(readings))


@pytest.mark.slow
def test_a_likelihood_is_maximised():
    """Its formula is called many times over in one trace."""

    def fit(y):
        return optimize.minimize(
            lambda p: -stats.gamma.logpdf(y, np.exp(p)).sum(), 0
        ).fun

    ENGINES[0].assert_matches_loop(
        fit, Each(np.array([[1, 2, 3], [0.5, 2, 1]])), tol=1e-8
    )


def test_a_trace_follows_the_parameters_and_nothing_else():
    law, cloud, traces = stats.norm(np.zeros(1)), stats.multivariate_normal([0.0]), []

    def f(x):
        traces.append(1)
        return law.pdf(x)[0] + cloud.pdf(x)

    fast, items = batched(f, engine="replay"), Batched.from_list(XS)
    changes = [
        lambda: None,
        lambda: law.args[0].fill(1),
        lambda: law.kwds.update(scale=3),
        lambda: cloud.mean.fill(2),
    ]
    for change in changes:
        change()
        np.testing.assert_allclose(fast(items).arrays, [f(x) for x in XS])
    traces.clear()
    np.random.random()
    fast(items)
    assert not traces


def test_any_method_works_on_shared_values(real_engine):
    def f(x, df):
        return (
            x + stats.t.moment(2, df) + stats.t(df).moment(2) + stats.nct.sf(1, df, 1)
        )

    real_engine.assert_matches_loop(f, XS, 5.0)


def sets_the_mean(x):
    CLOUD.mean = np.array([x, x])
    return CLOUD.pdf([0, 0])


HISTOGRAM = stats.rv_histogram(([1, 2], [0, 1, 2]))
REFUSALS = [
    (lambda x: stats.norm.fit([x, 1]), r"scipy.stats.norm.fit cannot.*\n.*\nWrite its"),
    (lambda x: stats.norm(x).moment(3), "scipy.stats.norm.moment cannot"),
    (lambda x: stats.nct.cdf(x, 3, 1), "scipy.stats.nct.cdf cannot"),
    (lambda x: CLOUD.cdf([x, x]), "scipy.stats.multivariate_normal.cdf cannot"),
    (lambda x: stats.wishart(3, x).pdf(1), "scipy.stats.wishart.pdf cannot"),
    (lambda x: HISTOGRAM.cdf(x), "rv_histogram.cdf cannot"),
    (lambda x: stats.norm.pdf(x * 1j), "norm.pdf cannot.*must be real"),
    (lambda x: stats.norm(x), "the result holds a frozen scipy.stats.norm"),
    (lambda x: stats.norm(x).rvs(), r"norm.rvs.*\n.*\n.*random_state"),
    (lambda x: stats.norm.rvs(x, random_state=1), "must be a Generator argument"),
    (sets_the_mean, "sets mean of scipy.stats.multivariate_normal"),
]


@pytest.mark.parametrize(("f", "message"), REFUSALS)
def test_is_refused(f, message):
    with pytest.raises(TraceError, match=message):
        batched(f, engine="replay")(Batched.from_list(XS))
