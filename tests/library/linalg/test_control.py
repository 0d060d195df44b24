"""Matrix equations, matrix functions and filters."""

import numpy as np
import pytest
import scipy.linalg as sla
import scipy.signal
from numpy.testing import assert_allclose

from batchify import Batched, BatchError, grad
from tests.derivatives.oracle import (
    Probe,
    assert_match_differences,
    pulled_back,
    quick_on,
)
from tests.library.linalg.matrices import adjoint, gaussian, hard_for_eigenvalues
from tests.support import ENGINES, Each, columns, slow, to_numpy
from tests.support.compiling import assert_compiles_for_cuda

REPLAY = ENGINES[0]


def items(dtype, n=3, count=3, stack=()):
    def make(rng):
        shapes = (n, n), (n, 2), (n, n)
        return [gaussian(rng, dtype, *stack, *s).astype(dtype) for s in shapes]

    return columns(make, count)


def definite(x):
    square = x @ adjoint(x)
    return (square + adjoint(square)) / 2 + np.eye(x.shape[-2], dtype=x.dtype)


def linear_equations(a, b, c):
    stable = a / 4 - 2 * np.eye(a.shape[-1], dtype=a.dtype)
    return (
        sla.solve_sylvester(stable, c[..., :2, :2] / 4, b[..., :2]),
        sla.solve_continuous_lyapunov(stable, c),
        sla.solve_discrete_lyapunov(a / 4, c),
        sla.solve_discrete_lyapunov(a[..., :2, :2] / 4, c[..., :2, :2]),
    )


def discrete_riccati(a, b, c):
    return sla.solve_discrete_are(a / 2, b, definite(c), definite(adjoint(b)))


def continuous_riccati(a, b, c):
    return sla.solve_continuous_are(a, b, definite(c), definite(adjoint(b)))


def general_riccati(a, b, c):
    given = a / 2, b, definite(c), np.eye(2), definite(a) + c / 8, b[::-1] / 8
    return sla.solve_discrete_are(*given), sla.solve_continuous_are(*given)


def matrix_functions(a, b, c):
    return sla.sqrtm(definite(c) + a / 4), sla.logm(definite(c) + a / 4)


def structured(a, b, c):
    modes = [sla.rq(x, mode=mode) for x in (b, b.mT) for mode in ("full", "economic")]
    return modes, sla.rq(a, mode="r"), sla.toeplitz(a[0]), sla.toeplitz(a[0], b[0])


def filters(a, b, c):
    lfilter, x = scipy.signal.lfilter, np.tile(c, 8)
    poles = np.concatenate([2 + abs(a[0, :1]), a[1] / 4])
    return (
        lfilter([0.2, 0.2], [1.0, -0.6], x[0]),
        lfilter(b[0], poles, x),
        lfilter(a[0], poles[:2], x.T, axis=0, zi=b.T),
        lfilter(a[0], 2.0, x, zi=b[:1]),
        lfilter(b[0, 0], 3.0, x),
        scipy.signal.lfilter_zi(b[0], poles),
    )


FUNCTIONS = [
    linear_equations,
    discrete_riccati,
    continuous_riccati,
    matrix_functions,
    structured,
    filters,
]


@quick_on("replay")
@pytest.mark.parametrize("f", [*FUNCTIONS, slow(general_riccati)])
@pytest.mark.parametrize("dtype", ["float64", slow("complex128")])
def test_like_the_loop(engine, f, dtype):
    engine.assert_matches_loop(f, *items(dtype), tol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("f", FUNCTIONS)
def test_in_single_precision(f):
    # SciPy's logm in single precision may keep an imaginary part of rounding errors.
    def real_parts(*args):
        return [x.real for x in f(*args)] if f is matrix_functions else f(*args)

    REPLAY.assert_matches_loop(real_parts, *items("float32"), tol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("f", FUNCTIONS[:4])
def test_large_and_small(real_engine, f):
    real_engine.assert_matches_loop(f, *items("float64", n=11), tol=1e-8)
    if f is not linear_equations:
        real_engine.assert_matches_loop(f, *items("float64", n=1), tol=1e-11)


@pytest.mark.slow
@pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.16.0", reason="SciPy takes no stacks"
)
@pytest.mark.parametrize("f", FUNCTIONS[:4])
def test_stacks(f):
    REPLAY.assert_matches_loop(f, *items("float64", 2, stack=(2, 1)), tol=1e-11)


@pytest.mark.slow
def test_a_regulator_and_its_closed_loop(engine):
    def design(mass, damping):
        plant = np.array([[0, 1, 0], [9.81, -damping / mass, 1 / mass], [0, 0, 0]])
        a, b = np.hsplit(sla.expm(plant * 0.02)[:2], [2])
        p = sla.solve_discrete_are(a, b, np.eye(2), [[0.1]])
        gain = np.linalg.solve(0.1 + b.T @ p @ b, b.T @ p @ a)
        return gain, np.max(np.abs(np.linalg.eigvals(a - b @ gain)))

    arguments = columns(lambda rng: rng.uniform(0.5, 2, 2), 5)
    engine.assert_matches_loop(design, *arguments, tol=1e-10)


def result_of(engine, f, *stacks):
    return to_numpy(engine.batched(f)(*map(engine.wrap, stacks)).arrays)


def sizes(x):
    return abs(x).max(axis=(-2, -1))


def shifted_hard_matrices(dtype):
    """Their eigenvalues are within 1/2 of 1."""
    a = hard_for_eigenvalues(4, dtype)
    return np.eye(4) + a / np.maximum(sizes(a), 1e-300)[:, None, None] / 8


@quick_on("replay")
@pytest.mark.parametrize("dtype", ["float64", slow("complex128")])
def test_residuals_on_hard_matrices(engine, dtype):
    a = shifted_hard_matrices(dtype)
    a = np.concatenate([a, [np.eye(4) + 50 * np.eye(4, k=k) for k in (1, -1)]])

    def f(a):
        solved = sla.solve_sylvester(a, a.T, a), sla.solve_discrete_lyapunov(a / 2, a)
        return np.stack([*solved, sla.sqrtm(a), sla.logm(a)])

    x, y, root, log = result_of(engine, f, a).swapaxes(0, 1)
    assert (sizes(a @ x + x @ a.mT - a) < 1e-13 * sizes(a) * sizes(x)).all()
    assert (
        sizes(a @ y @ adjoint(a) / 4 - y + a) < 1e-13 * sizes(a) ** 2 * sizes(y)
    ).all()
    assert (sizes(root @ root - a) < 1e-13 * sizes(root) ** 2).all()
    assert (sizes(sla.expm(log) - a) < 1e-13 * np.maximum(sizes(log), 1)).all()


def hard_plants(is_discrete):
    """Each with its `a`, `b`, `q` and `r`."""
    rng, d = np.random.default_rng(0), np.array([1, 1e6, 1e-6])
    a, b, eye, one = (
        rng.normal(size=(3, 3)),
        rng.normal(size=(3, 1)),
        np.eye(3),
        np.eye(1),
    )
    chain, last = np.eye(3, k=1) + is_discrete * eye, eye[:, 2:]
    return [
        (a * d / d[:, None], b / d[:, None], np.diag(d * d), one),  # Badly scaled.
        (2 * a, b, 0 * eye, one),  # Zero is a solution, but does not stabilise.
        (eye / 2 - (not is_discrete) * eye, 0 * b, eye, one),  # No input is needed.
        (chain, last, eye, one),  # Defective.
        (chain, last, np.diag([0.0, 1, 1]), one),  # A mode stays on the boundary.
        (np.eye(3, k=1), last, eye, one * (not is_discrete)),  # Singular.
        (a, b, eye, one * 1e-6),
    ]


@quick_on("fused")
@pytest.mark.parametrize("is_discrete", [True, slow(False)])
def test_riccati_on_hard_plants(engine, is_discrete):
    solve = sla.solve_discrete_are if is_discrete else sla.solve_continuous_are
    plants = hard_plants(is_discrete)
    unreachable = np.diag([2.0, 0.5, 0.5]), np.eye(3)[:, 2:], np.eye(3), np.eye(1)
    skew, not_finite = np.eye(3) + np.eye(3, k=1), np.full((3, 3), np.nan)
    a, b, q, r = plants[3]
    plants += [unreachable, (a, b, skew, r), (not_finite, b, q, r)]
    arguments = map(Each, zip(*plants, strict=True))
    found = engine.assert_matches_loop(solve, *arguments, fails=True, tol=1e-7)
    assert_allclose(found[0], solve(*plants[0]), rtol=1e-9)


def test_singular_equations():
    def f(a):
        return sla.solve_discrete_lyapunov(a, a), sla.solve_continuous_lyapunov(
            0 * a, 0 * a
        )

    REPLAY.assert_matches_loop(f, Each([np.eye(3) / 2, np.eye(3)]), fails=True)


def test_roots_of_singular_matrices():
    vectors = np.random.default_rng(0).normal(size=(30, 3, 1))
    a = np.concatenate([vectors @ vectors.mT, [np.zeros((3, 3)), np.ones((3, 3))]])
    root = result_of(REPLAY, sla.sqrtm, a)
    assert_allclose(root @ root, a, atol=1e-13)
    rootless = np.array([np.eye(3, k=1), np.full((3, 3), np.nan)])
    assert (
        not np.isfinite(result_of(REPLAY, sla.sqrtm, rootless)).all(axis=(1, 2)).any()
    )


@pytest.mark.parametrize("f", [sla.sqrtm, slow(sla.logm)])
def test_a_complex_result_of_a_real_matrix_fails_and_the_advice_works(f):
    a = Each(np.array([[[2.0, 1], [-3, 1]], [[1, 2], [2, 1]]]))
    with pytest.raises(BatchError, match=rf"{f.__name__}\(a \+ 0j\)") as caught:
        REPLAY.batched(f)(REPLAY.pack(a))
    assert isinstance(caught.value, ValueError)
    assert caught.value.indices.tolist() == [1]
    found = result_of(REPLAY, lambda a: f(a + 0j), np.array(a))
    assert_allclose(found, [f(x) for x in a], atol=1e-13)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: sla.solve_continuous_lyapunov(a, a[:2, :2]),
        lambda a: sla.solve_sylvester(a, a[:2], a),
        lambda a: sla.solve_discrete_lyapunov(a, a, method="other"),
        lambda a: sla.solve_discrete_are(a, a[:2], np.eye(3), np.eye(3)),
        lambda a: sla.solve_continuous_are(a, a, np.eye(3), np.zeros((3, 3))),
        lambda a: sla.logm(a[:2]),
        lambda a: sla.rq(a, mode="other"),
        lambda a: scipy.signal.lfilter(a, [1, 2], a),
        lambda a: scipy.signal.lfilter([1], [1, 2], a, zi=a),
    ],
)
def test_mistakes_raise_as_in_the_loop(f):
    with pytest.raises(ValueError):
        f(np.eye(3))
    with pytest.raises(ValueError):
        REPLAY.batched(f)(REPLAY.pack([np.eye(3)]))


@quick_on("replay")
@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        slow(discrete_riccati, "float64"),
        (matrix_functions, "float64"),
        *(slow(f, "float64") for f in (linear_equations, continuous_riccati, filters)),
        *(slow(f, "complex128") for f in (*FUNCTIONS, general_riccati)),
    ],
)
def test_derivatives(engine, f, dtype):
    assert_match_differences(engine, Probe(f, *items(dtype, count=2)))


@pytest.mark.slow
@pytest.mark.parametrize("f", FUNCTIONS[:4])
def test_second_derivatives(f):
    assert_match_differences(REPLAY, Probe(pulled_back(f), *items("float64", 3, 1)))


@pytest.mark.parametrize(("f", "slope"), [(sla.sqrtm, 0.5), slow(sla.logm, 1)])
def test_derivatives_at_repeated_and_zero_eigenvalues(f, slope):
    weights = np.array([[1.0, 2], [3, 4]])
    a = np.array([np.eye(2), np.diag([1.0, 0])])
    found = result_of(REPLAY, grad(lambda a: np.sum(weights * f(a))), a)
    assert_allclose(found[0], slope * weights)
    assert not np.isfinite(found[1, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("f", FUNCTIONS)
def test_it_compiles_for_cuda(f):
    batches = map(Batched.from_list, items("float64"))
    assert_compiles_for_cuda(f, *batches)
