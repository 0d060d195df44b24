"""``scipy.special`` far into its tails, at its edges, and differentiated."""

import itertools

import numpy as np
import pytest
import scipy.special as sp

from batchify import TraceError, config, grad, hessian
from tests.derivatives.oracle import Probe, assert_match_differences, quick_on
from tests.support import ENGINES, Each, slow, to_numpy

COUNT = 600
rng = np.random.default_rng(0)


def decades(low, high):
    return 10 ** rng.uniform(low, high, COUNT)


def either(*samples):
    return np.choose(rng.integers(len(samples), size=COUNT), samples)


def chances(least):
    return either(decades(least, 0), rng.random(COUNT), 1 - decades(-12, 0))


SIGN, NOISE = rng.choice([-1, 1], COUNT), 8 * rng.normal(size=COUNT)
A, B = decades(-6, 4), decades(-6, 4)
X = either(decades(-20, 3), abs(A + np.sqrt(A) * NOISE))
SHARE = (A + np.sqrt(A * B / (A + B)) * NOISE) / (A + B)
SHARE = either(chances(-100), np.clip(SHARE, 1e-9, 1 - 1e-9))
Z = either(decades(-1.5, 1), decades(-300, 300)) * either(SIGN, np.exp(1j * NOISE))
# Past 1e-30 SciPy's own quantiles of the beta family go astray.
SAMPLES = {
    "ndtri erfinv erfcinv": [chances(-300)],
    "log_ndtr erfcx i0e i1e": [SIGN * decades(-3, 3)],
    "i0 i1 gamma": [SIGN * decades(-3, 2.2)],
    "ndtri_exp": [-decades(-20, 6)],
    "betaln": [decades(-6, 2), decades(0.5, 2)],
    "beta poch": [SIGN * decades(-2, 1.5), NOISE],
    "lambertw": [Z, rng.choice([0, 0, 0, -1, -1, 1, 3], COUNT)],
    "gammainc gammaincc chdtr chdtrc pdtr pdtrc": [A, X],
    "gammaincinv gammainccinv chdtri": [decades(-2, 5), chances(-300)],
    "betainc betaincc": [A, B, SHARE],
    "betaincinv betainccinv": [decades(-0.5, 4), decades(-0.5, 4), chances(-30)],
    "stdtr": [decades(-1, 12), SIGN * decades(-3, 3)],
    "stdtrit": [decades(0, 6), chances(-30)],
    "fdtr fdtrc": [decades(0, 3), decades(0, 3), decades(-3, 3)],
    "fdtri": [decades(0, 3), decades(0, 3), rng.uniform(0.001, 0.999, COUNT)],
}
SAMPLES = {name: x for names, x in SAMPLES.items() for name in names.split()}
QUICK = "ndtri log_ndtr i0e betaln lambertw gammaincc betainc stdtrit"
NAMES = [name if name in QUICK.split() else slow(name) for name in SAMPLES]


def assert_hessian_matches(f, points):
    """Against differences of the gradient of the sum of its results."""

    def total(point):
        return sum(y.real for y in f(*point))

    steps = 1e-6 * points[:, None] * np.eye(points.shape[1])
    around = np.stack([points[:, None] + steps, points[:, None] - steps])
    slopes = run(ENGINES[0], grad(total), around.reshape(-1, points.shape[1]))
    up, down = slopes.reshape(around.shape)
    expected = (up - down) / (2e-6 * points[..., None])
    np.testing.assert_allclose(
        run(ENGINES[0], hessian(total), points), expected, 1e-6, 1e-7
    )


def run(engine, f, *columns):
    return to_numpy(engine.batched(f)(*map(engine.wrap, columns)).arrays)


@quick_on("replay")
@pytest.mark.parametrize("name", NAMES)
def test_the_tails_have_scipys_digits(engine, name):
    f = getattr(sp, name)
    got, expected = run(engine, f, *SAMPLES[name]), f(*SAMPLES[name])
    # Older versions of SciPy lose digits in the t and F quantiles.
    tol = 1e-8 if name in ("stdtrit", "fdtri") else 2e-11
    np.testing.assert_allclose(got, expected, tol, 1e-300)


@quick_on("fused")
def test_edges_and_bad_arguments(engine):
    def f(a, x):
        tails = (
            sp.gammainc(a, x),
            sp.gammaincc(a, x),
            sp.betainc(np.clip(a, -1, 5) + 0.5, 2, x),
        )
        return np.stack([*tails, sp.ndtri(x), sp.log_ndtr(x), sp.i0e(x)], -1)

    values = [-np.inf, -2.5, 0, 1e-300, 0.5, 1, 2, 1e300]
    a, x = np.array(list(itertools.product(values, [*values, np.inf, np.nan]))).T
    np.testing.assert_allclose(run(engine, f, a, x), f(a, x), 1e-12, 1e-305)


@pytest.mark.slow
def test_large_shapes_are_continuous_where_the_method_changes(engine):
    z = np.array([-30, -5, 0, 0.5, 2, 30])
    a = np.repeat([1e8, np.nextafter(1e8, np.inf)], len(z))

    def f(a, z):
        x, share = 1e8 + 1e4 * z, 0.25 + 2e-5 * z
        gamma = sp.gammainc(a, x), sp.gammaincc(a, x)
        return np.stack([*gamma, sp.betainc(a, 3e8, share), sp.betaincc(a, 3e8, share)])

    below, above = np.split(run(engine, f, a, np.tile(z, 2)), 2)
    np.testing.assert_allclose(below, above, 2e-10)


@pytest.mark.slow
def test_huge_shapes_against_the_normal_limit(engine):
    """The first correction is the skewness, 2 / sqrt(a)."""
    a, z = np.array(list(itertools.product([1e12, 1e14, 1e16, 1e20], [-5, 0, 2]))).T
    x = a + z * np.sqrt(a)
    z = (x - a) / np.sqrt(a)
    p = sp.ndtr(z) - (z * z - 1) * np.exp(-z * z / 2) / np.sqrt(18 * np.pi * a)
    np.testing.assert_allclose(run(engine, sp.gammainc, a, x), p, 1e-8)
    np.testing.assert_allclose(run(engine, sp.gammaincinv, a, p), x, 1e-12)


@quick_on("replay")
def test_dtypes_and_broadcasting(engine):
    def f(x):
        single = x.astype(np.float32)
        return [
            *(sp.gammainc(single, 2), sp.gammainc([[1], [2]], x), sp.ndtri(single[0])),
            *(sp.lambertw(single[0]), sp.betaln(x.astype(int) + 1, 2), sp.entr(x)),
        ]

    config.max_steps = 2  # That limits the user's loops, and not ours.
    engine.assert_matches_loop(f, Each([np.array([0.3, 2.0]), np.array([0.9, 0.0])]))


def test_complex_arguments_are_refused():
    with pytest.raises(TraceError, match=r"special\.gammainc cannot.*complex"):
        run(ENGINES[0], lambda x: sp.gammainc(1, x * 1j), np.ones(2))


def closed_forms(a, b, x):
    normal = sp.ndtri(x), sp.erfinv(x), sp.log_ndtr(a - 9 * b), sp.ndtri_exp(-a)
    others = sp.i0e(a * b), sp.i1(x - b), sp.betaln(a, b), sp.poch(a, b - 1)
    return *normal, *others, sp.lambertw(a), sp.lambertw(-x / 3, -1), sp.xlog1py(a, x)


def gamma_tail(a, b, x):
    return [sp.gammaincc(a, 5 * x)]


def other_tails(a, b, x):
    return sp.betainc(a, b, x), sp.stdtr(a, x - 0.5), sp.fdtrc(a, b, x)


def quantiles(a, b, x):
    return sp.gammaincinv(a, x), sp.betainccinv(a, b, x), sp.stdtrit(b, x)


# At a whole shape a continued fraction ends early, but its derivative does not.
POINTS = (
    [1.0, 2.0, 0.03, 1.0, 30.0],
    [1.0, 3.0, 2.0, 1.5, 0.7],
    [0.5, 0.9, 0.1, 0.8, 0.3],
)


@quick_on("replay")
@pytest.mark.parametrize(
    "f",
    [slow(closed_forms), gamma_tail, slow(other_tails), slow(quantiles)],
    ids=lambda f: f.__name__,
)
def test_derivatives(engine, f):
    assert_match_differences(engine, Probe(f, *POINTS))


@pytest.mark.slow
@pytest.mark.parametrize(
    "f",
    [
        closed_forms,
        gamma_tail,
        lambda a, b, x: [sp.betainc(a, b, x)],
        lambda a, b, x: [sp.stdtr(a, x - 0.5)],
        lambda a, b, x: [sp.stdtrit(b, x)],
    ],
)
def test_second_derivatives(f):
    assert_hessian_matches(f, np.transpose(POINTS))


@pytest.mark.slow
def test_slopes_where_differences_cannot_tell(engine):
    def f(zero):
        return np.stack(
            [
                grad(lambda x: sp.gammainc(1, x))(zero),
                hessian(lambda x: sp.gammainc(1, x))(zero),
                grad(lambda x: sp.lambertw(x).real)(zero),
                hessian(sp.log_ndtr)(zero - 1e8),
                hessian(sp.log_ndtr)(zero),
            ]
        )

    np.testing.assert_allclose(
        run(engine, f, np.zeros(1)), [[1, -1, 1, -1, -2 / np.pi]]
    )


@pytest.mark.slow
def test_an_infinite_mixed_derivative_is_not_finite():
    (found,) = run(ENGINES[0], hessian(lambda v: sp.gammainc(*v)), np.array([[1.0, 0]]))
    assert not np.isfinite([found[0, 1], found[1, 0]]).any()
