"""Each function against the plain loop. Those of a group share one compile."""

import itertools

import numpy as np
import pytest
import scipy.linalg as sl
import scipy.special as sp
from numpy import linalg as la

from tests.library.linalg.matrices import adjoint, gaussian
from tests.support import Each, assert_same, columns, slow


def items(dtype, stack=()):
    """A square, a positive definite and a tall matrix, and a vector."""

    def make(rng):
        a, root, tall = (gaussian(rng, dtype, *stack, m, 3) for m in (3, 3, 4))
        arrays = a + 4 * np.eye(3), root @ adjoint(root) + np.eye(3), tall
        return [x.astype(dtype) for x in (*arrays, gaussian(rng, dtype, 3))]

    return columns(make, 5)


def spoiled(spd, lower):
    """With nonsense in the triangle that must not be read."""
    return spd + 7 * (np.triu(spd, 1) if lower else np.tril(spd, -1))


def numpy_solvers(a, spd, tall, v):
    factor = la.cholesky(spoiled(spd, True))
    return [
        factor,
        la.cholesky(spoiled(spd, False), upper=True),
        la.solve(a, v),
        la.solve(a[::-1] if a.ndim == 2 else a[0], tall.mT),
        la.solve(factor, v),
        la.solve(adjoint(factor), a),
        la.inv(a),
        la.det(a[..., ::-1]),
        la.slogdet(tall[..., 1:, :]),
        [la.matrix_power(a, n) for n in (0, 1, 5, -2)],
    ]


def numpy_decompositions(a, spd, tall, v):
    values, vectors = la.eigh(spoiled(spd, False), "U")
    u, s, vh = la.svd(tall, full_matrices=False)
    return [
        la.qr(tall),
        la.qr(tall.mT, "r"),
        values,
        vectors * values[..., None, :] @ adjoint(vectors),
        s,
        u @ vh,
        la.pinv(tall, rcond=0.5),
        la.matrix_rank(tall, rtol=0.5),
        la.cond(tall),
        la.norm(tall, "nuc", axis=(-2, -1)),
    ]


def norms(a, spd, tall, v):
    return [
        [la.norm(v, ord) for ord in (None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)],
        [la.matrix_norm(tall, ord=ord) for ord in ("fro", 1, -1, np.inf, -np.inf)],
        la.norm(tall),
        la.norm(tall, keepdims=True),
        la.norm(tall, 1, axis=(-1, -2), keepdims=True),
        la.norm(tall, axis=-2),
        la.norm(v[0]),
        la.norm(v[:0], np.inf) if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else 0,
        la.vector_norm(tall, axis=(0, -1), ord=1, keepdims=True),
        la.cond(a, 1).real,  # NumPy 2.0 makes it complex.
        sl.norm(1e200 * v.astype(complex)),
        sl.norm(tall, 1, axis=0),
    ]


def scipy_solvers(a, spd, tall, v):
    lower, packed, lu = (
        sl.cholesky(spd, lower=True),
        sl.cho_factor(spd),
        sl.lu_factor(a[::-1]),
    )
    return [
        sl.cholesky(spoiled(spd, False)),
        packed,
        sl.cho_solve(packed, v),
        sl.cho_solve((lower, True), a),
        [sl.solve_triangular(a, v, trans) for trans in (0, "T", "C")],
        sl.solve_triangular(a, tall.T, lower=True, unit_diagonal=True),
        lu,
        [sl.lu_solve(lu, v, trans) for trans in (0, 1, 2)],
        sl.solve(a, v),
        sl.solve(spoiled(spd, False), v, assume_a="pos"),
        sl.solve(a, v, lower=True, assume_a="sym"),
        sl.solve(a, v, assume_a="her"),
        sl.solve(a[:1, :1], v),
        sl.inv(a),
        sl.block_diag(tall, v, 2, np.eye(2, dtype=np.float32)),
    ]


def scipy_decompositions(a, spd, tall, v):
    values, vectors = sl.eigh(a, spd, lower=False)
    return [
        sl.qr(tall),
        sl.qr(tall, mode="r"),
        sl.qr(tall, mode="economic"),
        values,
        vectors * values @ adjoint(vectors),
        sl.eigvalsh(a, subset_by_index=[1, 2]),
        sl.svdvals(tall),
        sl.pinv(tall, return_rank=True),
        sl.lstsq(tall, tall[:, 0] ** 2),
        sl.polar(tall, "left"),
    ]


def the_rest(a, spd, tall, v):
    u, s, vh = la.svd(a + adjoint(a) - 8 * np.eye(3, dtype=a.dtype), hermitian=True)
    return [
        s,
        u @ vh,
        la.lstsq(tall, tall[:, :2] ** 2),
        la.lstsq(tall.T, v),
        la.multi_dot([v, a, tall.T, tall, v]),
        la.multi_dot([tall, a, spd]),
        la.tensorsolve(a[:, None], v[:, None]),
        la.tensorinv(a[:, None]),
        la.matrix_rank(v),
        sl.expm(a),
    ]


def special_functions(a, spd, tall, v):
    x = np.concatenate([v, 40 * v, np.array([0, np.inf, -np.inf, np.nan], v.dtype)])
    return [
        [f(x) for f in (sp.erf, sp.erfc, sp.ndtr, sp.expit, sp.log_expit)],
        sp.gammaln(v),
        sp.logit(sp.expit(v)),
        sp.xlogy(x, np.abs(x[::-1])),
        sp.logsumexp(1000 * tall),
        sp.logsumexp(x[:, None], axis=1),
        sp.logsumexp(np.stack([x, x]), axis=0, keepdims=True),
        sp.logsumexp(tall, axis=1, b=v, return_sign=True),
        sp.logsumexp(tall, axis=1, b=v),
        sp.logsumexp(v, b=0 * v),
        sp.logsumexp(v + 0.5j * v[::-1]),
        sp.logsumexp(1j * v, b=v, return_sign=True),
        sp.softmax(1000 * tall, axis=0),
        sp.log_softmax(tall),
    ]


@pytest.mark.parametrize(
    ("f", "dtype", "stack"),
    [
        (numpy_solvers, "float32", ()),
        (numpy_solvers, "complex128", (2,)),
        (numpy_decompositions, "float64", ()),
        slow(numpy_decompositions, "complex64", (2,)),
        (norms, "complex64", (2,)),
        (scipy_solvers, "complex64", ()),
        (scipy_decompositions, "float32", ()),
        (the_rest, "float32", ()),
        (special_functions, "float32", ()),
        slow(numpy_solvers, "float64", (2, 3)),
        slow(norms, "float64", ()),
        slow(scipy_solvers, "float64", ()),
        slow(scipy_decompositions, "complex128", ()),
        slow(the_rest, "complex128", ()),
        slow(special_functions, "float64", ()),
    ],
)
def test_matches_the_loop(engine, f, dtype, stack):
    engine.assert_matches_loop(f, *items(dtype, stack))


def test_integers_are_promoted_as_each_library_does(real_engine):
    def f(a, small, single):
        return [
            la.solve(small, single),
            la.det(a),
            la.norm(small),
            la.matrix_power(a, 3),
            sl.solve_triangular(small, single),
            sl.solve(small, small),
            sl.det(small.astype(np.float32)),
            sl.expm(small),
            sp.expit(a),
            sp.erf(small),
            sp.logsumexp(a),
        ]

    a = Each(np.array([[[2, 1], [0, 3]], [[1, -1], [4, 1]]]))
    small = Each(x.astype(np.int8) for x in a)
    real_engine.assert_matches_loop(f, a, small, np.float32([1, 2]), tol=1e-6)


def test_solve_is_decided_by_the_items_rank(engine):
    a, _, _, v = (Each(column[:3]) for column in items("float64"))
    engine.assert_matches_loop(la.solve, a, v)


def test_empty_matrices(real_engine):
    def f(a):
        none, flat = a[:0, :0], a[:, :0]
        return [
            la.det(none),
            la.slogdet(none),
            la.inv(none),
            la.cholesky(none),
            la.solve(a, flat),
            la.qr(flat, "complete"),
            la.eigh(none),
            la.svd(flat),
            la.pinv(flat),
            la.norm(flat),
        ]

    real_engine.assert_matches_loop(f, items("float64")[0])


def test_determinants_whose_partial_products_leave_the_range(engine):
    scales = [[200, 200, -200, -200], [-200, -200, 200, 200], [300, 300, 0, 0]]
    a = Each(np.diag(10.0 ** np.array(row))[[1, 0, 2, 3]] for row in scales)
    engine.assert_matches_loop(la.det, a)


def test_three_pivots_whose_partial_products_leave_the_range(engine):
    scales = [[200, 200, -300], [-200, -200, 300], [300, 1, -300], [200, 200, 0]]
    rows = {order for row in scales for order in itertools.permutations(row)}
    a = np.array([np.diag(10.0 ** np.array(row)) for row in sorted(rows)])
    with np.errstate(over="ignore"):
        expected = la.det(a)
    got = engine.batched(la.det)(engine.wrap(a))
    np.testing.assert_allclose(got.to_list(), expected, 1e-12)


def test_the_rank_of_a_singular_matrix_in_single_precision(real_engine):
    def f(a):
        x, _, rank, _ = la.lstsq(a, a[:, 0] + 1)
        return la.pinv(a), la.matrix_rank(a), x, rank

    ranks = [np.zeros((3, 2)), np.ones((3, 2)), [[1, 2], [2, 4], [3, 6]], np.eye(3, 2)]
    real_engine.assert_matches_loop(f, Each(np.array(ranks, np.float32)))


def test_expm_from_tiny_to_stiff(engine):
    dense = np.random.default_rng(0).normal(size=(3, 3))
    stack = [
        *(scale * dense for scale in (0, 1e-9, 1, 30)),
        300 * (dense - dense.T),
        np.array([[1, 1e8, 0], [0, -1, 0], [0, 1, 0.5]]),
        np.diag([-1e12, -1, 2]),
        np.array([[-1e7, 1, 0], [0, -1, 1], [0, 0, -2]]),
        np.eye(3, k=1) * 1e3,
        dense * np.nan,
    ]
    engine.assert_matches_loop(sl.expm, Each(stack), tol=1e-11)
    engine.assert_matches_loop(sl.expm, Each([np.stack(stack[1:4])]), tol=1e-11)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_expm_keeps_the_zeros_of_diagonal_and_triangular_matrices(engine, dtype):
    numbers = [-np.inf, np.inf, np.nan, 800, -1e30]
    diagonal = np.array([np.diag([x, -1, 2]) for x in numbers], dtype)
    upper = diagonal + np.triu(np.ones((3, 3), dtype), 1)
    with np.errstate(all="ignore"):
        engine.assert_matches_loop(sl.expm, Each(diagonal))
        for stack in upper, upper.mT:
            got = np.asarray(engine.batched(sl.expm)(engine.wrap(stack.copy())))
            assert not got[stack == 0].any()
            assert_same(got.diagonal(0, 1, 2), np.exp(stack.diagonal(0, 1, 2)))
