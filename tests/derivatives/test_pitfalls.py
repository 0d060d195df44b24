"""Points at which a derivative is easily wrong: kinks, singular matrices, dead code."""

import math

import numpy as np
import pytest
import scipy.linalg as sl
import scipy.special as sp
from numpy import linalg as la

from batchify import BatchError, grad, hessian, jacobian
from tests.derivatives.oracle import (
    Probe,
    assert_match_differences,
    pulled_back,
    quick_on,
)
from tests.support import ENGINES, assert_same, slow


def written(x):
    v = x.copy()
    v[0] *= v[1]
    v[0] += v[1]
    return v @ v


def branched(x):
    return sum(np.sqrt(v) if v > 0 else 3 * v for v in x)


def overwritten(x):
    roots = np.sqrt(x)
    roots[1] = x[1]
    return roots.sum()


SINGULAR = [[1, 2, 3, 4], [2, 4, 6, 8], [0, 1, 0, 1], [1, 0, 0, 0]]
NAN, INF = np.nan, np.inf

GRADIENTS = {
    "where": (lambda x: np.where(x > 0, np.sqrt(x), 3 * x).sum(), [4, -1], [0.25, 3]),
    "if": (branched, [4, -1], [0.25, 3]),
    "overflow": (lambda x: np.where(x < 5, np.exp(x**3), x), 20, 1),
    "maximum": (lambda x: np.maximum(np.sqrt(x @ x), 0.1), [0, 0], [0, 0]),
    "clipped first": (lambda x: np.sqrt(np.maximum(x, 0)), -1, 0),
    "index": (lambda x: np.sqrt(x)[np.argmax(x)], [-1, 4], [0, 0.25]),
    "overwritten": (overwritten, [4, -1], [0.25, 1]),
    "row of a product": (
        lambda x: (np.array([[2, 3], [NAN, INF]]) @ x)[0],
        [1, 1],
        [2, 3],
    ),
    "norm": (lambda x: la.norm(x) ** 2 + x[0], [0, 0], [1, 0]),
    "other norms": (
        lambda x: la.norm(x, 3) + sl.norm(x) + np.hypot(*x),
        [0, 0],
        [0, 0],
    ),
    "computed zero": (lambda x: np.sqrt(x) ** 2, 0, NAN),
    "computed zero in a norm": (lambda x: la.norm(np.sqrt(x)) ** 4, [0], [NAN]),
    "abs": (lambda x: abs(x) + abs(x * 1j), 0, 0),
    "ties": (lambda x: x.max() + 2 * np.minimum(*x) + 4 * max(x), [1, 1], [7, 0]),
    "det": (la.det, [[2, 6], [1, 3]], [[3, -1], [-6, 2]]),
    "larger det": (la.det, SINGULAR, [[0, -6, -4, 6], [0, 3, 2, -3], [0] * 4, [0] * 4]),
    "det with no first pivot": (la.det, np.diag([0, 2, 3, 4]), np.diag([24, 0, 0, 0])),
    "cholesky": (
        lambda a: 2 * np.log(np.diag(la.cholesky(a))).sum(),
        [[2, 1], [1, 1]],
        [[1, 0], [-2, 2]],
    ),
    "powers of zero": (lambda x: [5, 7, 2] @ x ** np.arange(3), 0, 7),
    "zero to a power": (lambda y: (np.array([0, 3]) ** y).sum(), 2, 9 * np.log(3)),
    "cumprod": (lambda x: np.cumprod(x).sum(), [2, 0, 5], [1, 12, 0]),
    "prod": (np.prod, [2, 0, 5], [0, 10, 0]),
    "writes": (written, [2, 3], [54, 60]),
    "polar": (lambda a: sl.polar(a)[0][1, 0], 2 * np.eye(2), [[0, -0.25], [0.25, 0]]),
    "eigenvalues": (lambda a: np.sum(la.eigvalsh(a) ** 2), np.eye(2), 2 * np.eye(2)),
    "expm": (lambda a: sl.expm(a)[0, 1], np.zeros((2, 2)), [[0, 1], [0, 0]]),
    "logaddexp": (lambda x: np.logaddexp(*x) + np.logaddexp2(*x), [1, 1], [1, 1]),
    "logaddexp of nothing": (lambda x: np.logaddexp(x, -INF), 1, 1),
    "log_expit": (sp.log_expit, 0, 0.5),
    "expit": (sp.expit, -800, 0),
    "xlogy": (
        lambda x: sp.xlogy(x[0], x[1]) + sp.xlogy(0, x[0]),
        [0, 2],
        [np.log(2), 0],
    ),
    "weight of zero": (lambda b: sp.logsumexp([0, 1], b=b), [1, 0], [1, np.e]),
    "knots": (
        lambda x: np.interp(x, [0, 1, 2], [0, 3, 4]).sum(),
        [0, 1, 2],
        [3, 1, 1],
    ),
    "even steps": (lambda x: np.gradient([0, 1, 4], x)[1], [0, 1, 2], [0, 2, -2]),
    "remainder": (lambda x: math.remainder(x, 2), 0, 1),
    "huge norm": (sl.norm, [3e200, 4e200], [0.6, 0.8]),
    "gamma": (math.gamma, 1, -np.euler_gamma),
    "arctan on the real axis": (lambda x: np.arctan(x + 1j * (x - 1)).imag, 1, 0.5),
    "arctan2": (lambda x: 1e-200 * np.arctan2(*x), [1e-200, 1e-200], [0.5, -0.5]),
}
HESSIANS = {
    "norm squared": (lambda x: la.norm(x) ** 2, [0, 0], 2 * np.eye(2)),
    "abs squared": (lambda x: abs(x) ** 2 + abs(x * 2j) ** 2, 0, 10),
    "sinc": (np.sinc, 0, -(np.pi**2) / 3),
    "powers of zero": (lambda x: [5, 7, 2] @ x ** np.arange(3), 0, 4),
    "softplus": (lambda x: np.logaddexp(0, x), 0, 0.25),
    "where": (
        lambda x: np.where(x > 0, np.sqrt(x), x**2).sum(),
        [1, -1],
        np.diag([-0.25, 2]),
    ),
}


def assert_derivatives(engine, table, ways):
    def f(points):
        return {k: [way(table[k][0])(x) for way in ways] for k, x in points.items()}

    points = {name: np.array(row[1], float)[()] for name, row in table.items()}
    (got,) = engine.batched(f)(engine.pack([points]))
    expected = {
        k: [np.array(row[2], float)[()]] * len(ways) for k, row in table.items()
    }
    assert_same(got, expected)


def forward(f):
    return jacobian(f, mode="forward")


def reverse(f):
    return jacobian(f, mode="reverse")


@quick_on("fused")
def test_gradients(engine):
    assert_derivatives(engine, GRADIENTS, [forward, grad])


@quick_on("replay")
def test_hessians_in_every_order_of_modes(engine):
    modes = forward, reverse
    ways = [lambda f, a=a, b=b: a(b(f)) for a in modes for b in modes]
    assert_derivatives(engine, HESSIANS, ways)


def test_a_complex_argument_follows_pytorch():
    assert grad(lambda z: abs(z) ** 2)(1 + 2j) == 2 + 4j
    assert grad(lambda z: (z * z).imag)(1 + 2j) == 4 + 2j


def root_of_matrix(a):
    w, v = la.eigh((a + a.T) / 2)
    return ([[1, 2], [3, 4]] * ((v * np.sqrt(w)) @ v.T)).sum()


def rotation(a):
    u, _, vh = la.svd(a)
    return (u @ vh)[1, 0]


@pytest.mark.parametrize("way", [forward, grad])
@pytest.mark.parametrize("f", [root_of_matrix, rotation])
def test_vectors_of_equal_values_fail_the_item(real_engine, f, way):
    nearly = 4 * np.eye(2) + 1e-15 * np.array([[0, 1], [1, 2]])
    matrices = real_engine.pack([4 * np.eye(2), np.diag([4.0, 1.0]), nearly])
    with pytest.raises(BatchError, match=r"(?s)values are equal.*= la\.") as caught:
        real_engine.batched(way(f))(matrices)
    assert caught.value.indices.tolist() == [0, 2]


def test_equal_values_that_are_not_used_fail_nothing():
    def f(a):
        _, v = la.eigh(a)
        return v[0, -1] * v[2, -1] + (root_of_matrix(a[:2, :2]) if a[0, 0] > 9 else 0)

    expected = np.zeros((3, 3))
    expected[2, 0] = 0.5
    for way in forward, grad:
        assert_same(way(f)(np.diag([1.0, 1.0, 3.0])), expected)


def at_special_matrices(eye, singular, flat):
    """Where the function is smooth, but its algorithm is not."""
    tall = np.concatenate([eye, 0 * eye[:1]])
    return [
        [
            sl.polar(x, side)
            for x, side in ((eye, "right"), (tall, "left"), (tall.T, "right"))
        ],
        sl.polar(flat)[0],
        [la.pinv(tall), la.lstsq(tall.T, eye[0])[0]],
        [
            sl.expm(x)
            for x in (eye, eye - np.eye(3), 20 * np.eye(3, k=1) + eye - np.eye(3))
        ],
        [la.det(singular), la.det(singular[:3, :3]), la.det(singular * [1, 0, 0, 1])],
    ]


@pytest.mark.parametrize("order", [1, slow(2)])
def test_rules_for_whole_functions(order):
    f = at_special_matrices if order == 1 else pulled_back(at_special_matrices)
    flat = np.array([[2.0, 1.0], [0.0, 1e-3]])
    probe = Probe(f, [np.eye(3)], [np.array(SINGULAR, float)], [flat])
    assert_match_differences(ENGINES[0], probe)


def complements(tall):
    null = la.svd(tall.T)[2][2:]
    return la.qr(tall, "complete"), null.conj().T @ null, la.qr(tall.T)


@pytest.mark.parametrize("dtype", [float, complex])
def test_columns_that_complete_a_basis(dtype):
    real, imag = np.random.default_rng(0).normal(size=(2, 2, 5, 2))
    tall = real + 1j * imag if dtype is complex else real
    assert_match_differences(ENGINES[0], Probe(complements, list(tall)))


def test_the_pseudo_inverse_at_a_lower_rank():
    def f(u, v):
        return la.pinv(np.outer(u, v), 1e-10), la.lstsq(np.outer(u, v), u**2, 1e-10)[0]

    probe = Probe(f, [np.array([1.0, 2, 3])], [np.array([1.0, -2])])
    assert_match_differences(ENGINES[0], probe)


def test_polygamma(engine):
    def f(x):
        orders = [sp.polygamma(n, x) for n in (0, 1, 2, 7)]
        return sp.digamma(x), sp.psi(x.astype("f4")), orders, sp.polygamma([1, 3], x)

    xs = [1e-8, 0.3, 1.4616, 2, 9.5, 170.2, 1e9, -0.4, -7.25, 0, -3, INF, NAN]
    got = engine.batched(f)(engine.pack(np.array(xs)))
    for x, row in zip(np.array(xs), zip(*got, strict=True), strict=True):
        for ours, theirs in zip(row, f(x), strict=True):
            assert np.result_type(np.array(ours)) == np.array(theirs).dtype
            rtol = 1e-6 if np.array(theirs).dtype == "f4" else 1e-12
            np.testing.assert_allclose(ours, theirs, rtol, 2e-15)


def test_derivatives_of_gammaln():
    for x in 0.01, 2.5, 40.0, -1.5:
        got = grad(sp.gammaln)(x), hessian(sp.gammaln)(x), hessian(sp.digamma)(x)
        np.testing.assert_allclose(got, sp.polygamma([0, 1, 2], x), 1e-12)
