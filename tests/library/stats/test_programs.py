"""Whole programs that use distributions and draw from them."""

import numpy as np
import pytest
from scipy import special, stats

from batchify import Batched, grad
from tests.cases.statistics import Particle, gibbs_regression, imm, rbpf_step
from tests.derivatives.oracle import quick_on
from tests.library.test_random import UNLIKELY
from tests.support import Each, assert_same, to_numpy
from tests.support.compiling import assert_compiles_for_cuda


@pytest.mark.slow
def test_interacting_models(engine):
    rng = np.random.default_rng(0)
    tracks = np.arange(40)[:, None] * [10, 3] + 5 * rng.normal(size=(4, 40, 2))
    tracks[rng.random((4, 40)) < 0.1] = np.nan
    start = np.array([0, 10, 0, 3.0])
    engine.assert_matches_loop(imm, start, 9 * np.eye(4), Each(tracks), tol=1e-9)


@quick_on("replay")
def test_each_particle_is_the_loops_for_the_mode_that_it_drew(engine):
    rng, z = np.random.default_rng(0), np.array([0.5, -1])
    particle = Particle(1, rng.normal(size=4), np.eye(4), 0.0)
    by_mode = {p.mode: p for p in (rbpf_step(particle, z, rng) for _ in range(100))}
    got = engine.batched(rbpf_step)(engine.pack([particle] * 100), z, rng).to_list()
    assert {p.mode for p in got} == {0, 1, 2}
    for p in got:
        assert_same(p, by_mode[p.mode], exact_types=False)


@pytest.mark.slow
def test_a_gibbs_sampler_has_the_loops_distribution(engine):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    y = X @ [1.0, 2, 3] + rng.normal(size=30)
    expected = np.array([gibbs_regression(X, y, rng) for _ in range(500)])
    got = engine.batched(gibbs_regression)(X, engine.pack([y] * 500), rng)
    test = stats.ks_2samp(to_numpy(got.arrays)[:, -1], expected[:, -1])
    assert test.pvalue.min() > UNLIKELY


def draws(x, rng):
    return rng.poisson(x) + rng.binomial(50, x) + rng.dirichlet([x, 1])


def functions(x, rng):
    return stats.t.ppf(x, 3) + special.lambertw(x) + grad(special.gammainc)(x, 2.0)


@pytest.mark.slow
@pytest.mark.parametrize("f", [draws, functions])
def test_the_cuda_compiler_takes_them(f):
    arguments = Batched.from_list([0.5]), np.random.default_rng(0)
    assert_compiles_for_cuda(f, *arguments)
