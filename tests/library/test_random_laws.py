"""Draws by rejection, and samples without replacement, have the right distributions."""

import numpy as np
import pytest
from scipy import special, stats

from batchify import Batched, batched, grad
from tests.derivatives.oracle import quick_on
from tests.library.test_random import UNLIKELY, draw
from tests.support import ENGINES, Each, assert_same, slow, to_numpy

COUNT = 10_000

# A method, its distribution, and rows of parameters on both sides of each switch.
LAWS = {
    "gamma": (
        lambda a, scale: stats.gamma(a, scale=scale),
        [(0.02, 1), (0.7, 2), (1, 1), (4.5, 0.5), (1e12, 1)],
    ),
    "chisquare": (stats.chi2, [(1,), (7.5,)]),
    "beta": (stats.beta, [(0.05, 0.4), (0.5, 3), (200, 1)]),
    "standard_t": (stats.t, [(0.3,), (5,), (1e6,)]),
    "f": (stats.f, [(3, 8)]),
    "laplace": (stats.laplace, [(1, 2)]),
    "logistic": (stats.logistic, [(1, 2)]),
    "poisson": (stats.poisson, [(0.1,), (9.9,), (10,), (300,), (1e10,)]),
    "binomial": (
        stats.binom,
        [(1, 0.3), (19, 0.5), (20, 0.5), (50, 0.97), (100, 0.8), (10**12, 3e-12)],
    ),
    "negative_binomial": (stats.nbinom, [(2.5, 0.2)]),
    "geometric": (stats.geom, [(0.3,), (1e-4,)]),
}
QUICK = ("gamma", "poisson", "binomial")


def assert_drawn_from(law, sample):
    """A count is spread over its step of the distribution function, at random."""
    values, inverse = np.unique(sample, return_inverse=True)
    ranks = law.cdf(values)[inverse]
    if sample.dtype.kind == "i":
        spread = np.random.default_rng(0).random(len(sample))
        ranks -= spread * (ranks - law.cdf(values - 1)[inverse])
    assert stats.kstest(ranks, "uniform").pvalue > UNLIKELY


def check_law(engine, name, count):
    law, rows = LAWS[name]
    columns = [np.tile(column, count) for column in zip(*rows, strict=True)]
    f = engine.batched(lambda given, rng: getattr(rng, name)(*given))
    draws = to_numpy(f(engine.wrap(columns), np.random.default_rng(0)).arrays)
    for row, sample in zip(rows, draws.reshape(count, -1).T, strict=True):
        assert_drawn_from(law(*row), sample)


@quick_on("fused")
@pytest.mark.parametrize("name", [n if n in QUICK else slow(n) for n in LAWS])
def test_a_law_with_parameters_for_each_item(engine, name):
    check_law(engine, name, COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*QUICK, "beta", "standard_t"])
def test_a_law_with_many_draws(name):
    check_law(ENGINES[1], name, 300_000)


@pytest.mark.slow
def test_vectors_and_the_rvs_of_scipy(engine):
    def f(rng):
        return [
            rng.dirichlet([0.01, 2, 0, 3]),
            rng.multinomial(40, [0.1, 0, 0.6, 0.3]),
            rng.standard_gamma(2, 2),
            stats.weibull_min(2, scale=3).rvs(random_state=rng),
            stats.poisson.rvs(3, 1, 2, random_state=rng),
        ]

    shares, counts, pair, weibull, poisson = draw(engine, f, 2000)
    np.testing.assert_allclose(shares.sum(1), 1)
    assert (counts.sum(1) == 40).all()
    assert not (shares[:, 2].any() or counts[:, 1].any())
    assert_drawn_from(stats.beta(2, 3.01), shares[:, 1])
    assert_drawn_from(stats.binom(40, 0.6), counts[:, 2])
    assert_drawn_from(stats.gamma(4), pair.sum(1))  # So the two are independent.
    assert_drawn_from(stats.weibull_min(2, scale=3), weibull)
    assert_drawn_from(stats.poisson(3, 1), poisson[:, 1])


def epidemic(rng):
    ill, rate = 5, rng.gamma(2.0)
    for _ in range(12):
        if ill > 3:
            ill -= rng.binomial(ill, 0.4)
        ill += rng.poisson(4 * rate)
    return ill, rate, rng.random()


@pytest.mark.slow
def test_every_engine_gives_the_same_draws_in_loops_and_branches(engine):
    assert_same(draw(engine, epidemic, 50), draw(ENGINES[0], epidemic, 50))


def test_rejections_do_not_move_later_draws():
    f = batched(lambda a, rng: (rng.gamma(a), rng.random())[1], engine="replay")
    first, second = (
        f(Batched.from_list([a] * 200), np.random.default_rng(0)) for a in (1.0, 99.0)
    )
    assert first.to_list() == second.to_list()


@quick_on("replay")
def test_shapes_types_and_limits_are_numpys(engine):
    def f(x, rng):
        draws = [
            *(rng.gamma(x), rng.gamma(2, x[0], ()), rng.standard_gamma(1, 2, "f4")),
            *(rng.poisson(), rng.poisson(x, (3, 2)), rng.binomial([1, 2], 0.5)),
            *(
                rng.dirichlet(x, 3),
                rng.multinomial([1, 2], [x / 2] * 2),
                rng.geometric(1),
            ),
            stats.norm.rvs(x[0], random_state=rng),
            stats.bernoulli(0.5).rvs(random_state=rng),
            stats.multivariate_normal(x).rvs(3, rng),
        ]
        kinds = [(type(y), np.shape(y), np.asarray(y).dtype) for y in draws]
        limits = rng.gamma([0, np.inf, np.nan]), rng.binomial([0, 7, 7], [0.5, 0, 1])
        return str(kinds), *limits, rng.poisson(x[0] - 1)

    rng = np.random.default_rng(0)
    got = engine.batched(lambda *given: [f(*given)])(engine.pack([np.ones(2)]), rng)
    assert_same(got[0][0], f(np.ones(2), rng))


MISTAKES = [
    lambda x, rng: rng.gamma(x),
    lambda x, rng: rng.beta(1, x + 1),
    lambda x, rng: rng.poisson(np.sqrt(x)),
    lambda x, rng: rng.binomial(3, x),
    slow(lambda x, rng: rng.binomial(int(x), 0.5)),
    slow(lambda x, rng: rng.dirichlet([1, x])),
    slow(lambda x, rng: rng.chisquare(x + 1)),
    slow(lambda x, rng: stats.gamma.rvs(x, random_state=rng)),
]


@pytest.mark.parametrize("f", MISTAKES)
def test_a_bad_parameter_fails_its_item(f):
    rng = np.random.default_rng(0)
    ENGINES[0].assert_matches_loop(
        lambda x, rng: 0 * f(x, rng), Each([1.0, -1.0]), rng, fails=True
    )


@pytest.mark.slow
def test_a_gamma_draw_moves_with_its_quantile(engine):
    def log_draw(a, rng):
        x = rng.gamma(a)
        return np.log(x), x

    a = np.repeat([0.02, 0.5, 1.0, 3.0, 40.0], 8)
    f = engine.batched(grad(log_draw, has_aux=True))
    slope, x = (to_numpy(y.arrays) for y in f(engine.wrap(a), np.random.default_rng(0)))
    up, down = (
        special.gammaincinv(a * s, special.gammainc(a, x)) for s in (1.00001, 0.99999)
    )
    np.testing.assert_allclose(slope, np.log(up / down) / (2e-5 * a), 1e-6)


@quick_on("replay")
def test_a_seed_gives_the_draws_that_it_gave_in_the_first_release(engine):
    def f(rng):
        return (
            *(rng.random(), rng.normal(), rng.exponential(), rng.integers(1000)),
            *rng.permutation(5)[:2],
            rng.choice(3, p=[0.2, 0.3, 0.5]),
            len(rng.choice(10_000, 2, replace=False)),  # Only its picks have changed.
            rng.choice(300, 200, replace=False)[-1],
            rng.random(),
        )

    released = [0.927643333, -1.110411392, 0.302426496, 395, 2, 4, 2, 2, 243]
    second_item = [draws[1] for draws in draw(engine, f, 2)]
    np.testing.assert_allclose(second_item, [*released, 0.169596924], 0, 1e-9)


@quick_on("fused")
def test_a_few_from_a_large_population(engine):
    weights = np.arange(300) / np.arange(300).sum()

    def f(rng):
        few = rng.choice(10**12, 4, replace=False, shuffle=False)
        return few, rng.choice(300, 40, False), rng.choice(300, 3, False, weights)

    few, many, weighted = draw(engine, f, 2000)
    assert_drawn_from(stats.randint(0, 10**12), few[:, 3])
    for column in (0, 20, 39):
        assert_drawn_from(stats.randint(0, 300), many[:, column])
    assert_drawn_from(stats.rv_discrete(values=(range(300), weights)), weighted[:, 0])
    for rows in (many, weighted):
        assert np.diff(np.sort(rows)).all()


@quick_on("replay")
def test_choices_follow_from_the_uniform_draws(engine):
    p = np.arange(40) % 4 / 60
    uniform = draw(engine, lambda rng: (rng.random(40), rng.random(40)), 20)
    chosen = draw(
        engine, lambda rng: (rng.choice(40, 3, False), rng.choice(40, 40, p=p)), 20
    )
    assert_same(chosen[0], np.argsort(uniform[0])[:, :3])
    assert_same(chosen[1], np.searchsorted(np.cumsum(p), uniform[1], "right"))
