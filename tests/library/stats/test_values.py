"""Each method gives SciPy's values, outside the support and for bad parameters too."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

from batchify import TraceError
from tests.derivatives.oracle import Probe, assert_match_differences, quick_on
from tests.library.test_random import UNLIKELY, draw
from tests.library.test_special import assert_hessian_matches
from tests.support import ENGINES, Each, slow, to_numpy

POINTS = [-np.inf, -40, -1, 0, 1e-9, 0.3, 1, 2, 2.5, 7, 60, np.inf, np.nan]
CHANCES = [-0.1, 0, 2.0**-40, 1e-4, 0.01, 0.3, 0.5, 0.7, 0.9, 0.9999, 1, 1.1, np.nan]

# Rows of shapes, to which a location and a scale are added.
SHAPES = {
    **dict.fromkeys(
        ["norm", "expon", "uniform", "laplace", "cauchy", "logistic"], ((),)
    ),
    **dict.fromkeys(
        ["lognorm", "chi2", "gamma", "invgamma", "weibull_min"],
        ((0.5,), (1,), (2,), (7.5,), (0,), (-1,), (np.nan,)),
    ),
    "t": [(0.5,), (1,), (2,), (7.5,), (1e6,), (np.inf,), (0,)],
    "beta": [(0.5, 0.5), (1, 1), (1, 3), (2, 1), (30, 4.5), (0, 1)],
    "f": [(1, 5), (2, 2), (9, 30), (-1, 2)],
    "truncnorm": [(-1, 2), (0, np.inf), (-np.inf, -0.5), (50, 70), (2, 1)],
    "poisson": [(0,), (0.3,), (40,), (-1,)],
    "binom": [(1, 0.5), (5, 0.5), (7, 0.2), (100, 0.6), (2.5, 0.5), (3, 1.5)],
    "bernoulli": [(0.3,), (0.5,), (2,)],
    "nbinom": [(2.5, 0.3), (1, 0.9), (0, 0.5)],
}
QUICK = ("norm", "bernoulli")


def methods_of(dist):
    density = "pmf" if isinstance(dist, stats.rv_discrete) else "pdf"
    return density, f"log{density}", "cdf", "sf", "logcdf", "logsf", "ppf", "isf"


def compare(engine, dist, method, rows, tol=1e-9):
    points = CHANCES if method in ("ppf", "isf") else POINTS
    points = [()] if method in ("mean", "var") else [(x,) for x in points]
    items = [(*x, *row) for x, row in itertools.product(points, rows)]
    f, columns = getattr(dist, method), np.array(items, float).T
    got = to_numpy(engine.batched(f)(*map(engine.wrap, columns)).arrays)
    with warnings.catch_warnings(action="ignore"):
        expected = np.array([f(*item) for item in items])
    # SciPy takes some small tails as 1 - cdf, and some logarithms after rounding.
    wrong = ~np.isclose(got, expected, tol, 1e-14, equal_nan=True)
    if method in ("ppf", "isf") and isinstance(dist, stats.rv_discrete):
        # At these ends, older versions of SciPy overlook a bad parameter.
        wrong &= ~(np.isin(columns[0], [0, 1]) & np.isnan(f(0.5, *columns[1:])))
    assert not wrong.any(), (method, columns.T[wrong], got[wrong], expected[wrong])


@quick_on("replay")
@pytest.mark.parametrize("name", [n if n in QUICK else slow(n) for n in SHAPES])
def test_a_common_distribution(engine, name):
    dist = getattr(stats, name)
    places = [(0, 1), (-1, 2), (0, 0), (np.nan, 1)]
    if isinstance(dist, stats.rv_discrete):
        places = [(0,), (-1,)]
    rows = [(*shapes, *place) for shapes in SHAPES[name] for place in places]
    for method in (*methods_of(dist), "mean", "var"):
        compare(engine, dist, method, rows)


# SciPy's own examples. It takes minutes to integrate the ones that are left out.
EXAMPLES = {
    name: shapes
    for name, shapes in (*distcont, *distdiscrete)
    if isinstance(name, str)
    and name
    not in (*SHAPES, "studentized_range", "levy_stable", "poisson_binom", "kstwo")
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_any_other_distribution_is_right_or_refused_by_name(name):
    dist = getattr(stats, name)
    for method in (*methods_of(dist), "mean", "var"):
        try:
            compare(ENGINES[0], dist, method, [(*EXAMPLES[name], 0)], tol=1e-6)
        except TraceError as error:
            assert f"scipy.stats.{name}.{method} cannot" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SHAPES, *EXAMPLES])
def test_rvs_has_the_loops_distribution_or_is_refused_by_name(name):
    dist, shapes = getattr(stats, name), EXAMPLES.get(name) or SHAPES.get(name, [()])[0]
    try:
        got = draw(ENGINES[0], lambda rng: dist.rvs(*shapes, random_state=rng), 2000)
    except TraceError as error:
        assert "rvs cannot be batched" in str(error)
    else:
        expected = dist.rvs(*shapes, size=2000, random_state=1)
        assert stats.ks_2samp(got, expected, method="asymp").pvalue > UNLIKELY


@quick_on("replay")
def test_dtypes_and_shapes(engine):
    def f(x):
        single = x.astype(np.float32)
        return [
            *(
                stats.norm.pdf(single),
                stats.norm.ppf(x[0]),
                stats.norm.sf(1, x[:, None], x),
            ),
            *(stats.poisson.pmf([0, 1], x), stats.norm(x).interval(0.9)),
            *(stats.expon.median(x), stats.norm.logpdf(x[:0])),
        ]

    engine.assert_matches_loop(f, Each([np.array([0.25, 0.5]), np.array([0.75, 2.0])]))


def normal_clouds(x, cov):
    law, mvn = stats.multivariate_normal(x, cov), stats.multivariate_normal
    return [
        *(mvn.logpdf(x, cov=cov), mvn.pdf([x, 2 * x], x, np.diag(cov)), law.entropy()),
        *(
            mvn.pdf(x, 0, cov[0, 0]),
            mvn.logpdf(x, x, 2),
            law.logpdf(np.ones((1, 3, 2))),
        ),
    ]


COVARIANCES = [[[2, 1], [1, 3]], [[1, 99], [0, 1]], [[1, 0], [0, 3e-10]]]
SINGULAR = [[[1, 1], [1, 1]], [[1, 0], [0, 1e-10]]]


@quick_on("replay")
@pytest.mark.parametrize(
    "bad", [SINGULAR, slow([[[1, 2], [2, 1]], [[np.nan] * 2] * 2])]
)
def test_multivariate_normal(engine, bad):
    covs = Each(np.array([*COVARIANCES, *bad], float))
    engine.assert_matches_loop(normal_clouds, np.array([1.0, -1e-5]), covs, fails=True)


@quick_on("replay")
def test_a_singular_normal_has_a_density_on_its_support(engine):
    flat = stats.multivariate_normal([0, 0], SINGULAR[0], allow_singular=True)
    precise = stats.Covariance.from_precision(np.diag([1, 1e12]))
    points = np.array([[1.0, 1], [1, 0], [0, 0]])

    def f(cov):
        own = stats.multivariate_normal.logpdf(points, None, cov, allow_singular=True)
        return own, flat.pdf(cov), stats.multivariate_normal.pdf(cov, cov=precise)

    engine.assert_matches_loop(f, Each(np.array([COVARIANCES[0], *SINGULAR], float)))


def likelihoods(x, a):
    cov = a * np.eye(2)  # Equal eigenvalues have no derivative, but the density has.
    return [
        *(stats.norm.logcdf(x, 1, a), stats.t.logpdf(x, a), stats.gamma.logpdf(x, a)),
        *(stats.logistic.logpdf(x - 0.5), stats.poisson.logpmf(3, a)),
        *(stats.multivariate_normal.logpdf([x, 1], cov=cov), stats.expon.pdf(x - 0.6)),
    ]


def probabilities(x, a):
    return [
        *(stats.beta.pdf(x, a, 2), stats.binom.pmf(2, 5, x), stats.binom.sf(2, 5, x)),
        *(
            stats.chi2.ppf(x, a),
            stats.truncnorm.ppf(x, -a, np.inf),
            stats.cauchy.ppf(x),
        ),
        *(stats.truncnorm.logpdf(x, -np.inf, a), stats.poisson.cdf(2, a)),
    ]


@quick_on("replay")
@pytest.mark.parametrize(
    "f",
    [likelihoods, slow(probabilities)],
    ids=lambda f: f.__name__,
)
def test_derivatives(engine, f):
    assert_match_differences(engine, Probe(f, [0.5, 0.9, 0.1], [1.0, 2.5, 30.0]))


@pytest.mark.slow
def test_second_derivatives():
    assert_hessian_matches(likelihoods, np.array([[0.5, 1.0], [0.9, 2.5]]))
