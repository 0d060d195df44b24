"""``eig``, ``eigvals``, ``roots`` and ``schur``."""

import math

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

from batchify import Batched, BatchError, TraceError, batched, config, grad, jvp
from batchify._backends.cpu import CpuExecutable
from batchify._kernel.linalg import qr_algorithm
from benchmarks import eigenvalues as benchmark
from tests.derivatives.oracle import (
    Probe,
    assert_match_differences,
    pulled_back,
    quick_on,
)
from tests.library.linalg import matrices
from tests.library.linalg.matrices import adjoint, gaussian, hard_for_eigenvalues
from tests.support import ENGINES, Each, slow, to_numpy
from tests.support.compiling import assert_compiles_for_cuda
from tests.support.cuda_host import HostCudaExecutable, require_harness
from tests.transforms.graphs import Builder, run

REPLAY, FUSED = ENGINES[:2]


def random_items(dtype, *shape, count=6):
    return Each(gaussian(np.random.default_rng(0), dtype, count, *shape).astype(dtype))


def results_of(engine, f, *stacks):
    return [to_numpy(x.arrays) for x in engine.batched(f)(*map(engine.wrap, stacks))]


def assert_eigenpairs(a, w, v):
    n, eps = a.shape[-1], np.finfo(a.dtype).eps
    assert w.dtype == v.dtype == np.promote_types(a.dtype, np.complex64)
    # Balancing bounds the residual of the balanced matrix, here as in LAPACK.
    theirs = matrices.eig_residual(a, *np.linalg.eig(a)) / np.finfo(float).eps
    ours = matrices.eig_residual(a, w, v) / eps
    assert (ours <= 30 * np.maximum(theirs, n)).all(), ours
    assert_allclose(np.linalg.norm(v, axis=1), 1, atol=4 * n * eps)
    assert_allclose(v.real.max(axis=1), abs(v).max(axis=1), atol=8 * eps)
    assert (w.real[:, 1:] <= w.real[:, :-1]).all()
    if a.dtype.kind != "c":
        item, first = np.nonzero(w.imag > 0)
        assert len(item) == np.count_nonzero(w.imag < 0)
        assert_array_equal(w[item, first + 1], w[item, first].conj())
        assert_array_equal(v[item, :, first + 1], v[item, :, first].conj())
        assert not v.mT[w.imag == 0].imag.any()


def assert_schur_form(a, t, z):
    allowed = 20 * a.shape[-1] * np.finfo(a.dtype).eps
    assert matrices.residual(a, z, t, adjoint(z)).max() <= allowed
    assert matrices.departure_from_orthonormal(z).max() <= allowed
    assert not np.tril(t, -1 if t.dtype.kind == "c" else -2).any()
    item, k = np.nonzero(np.diagonal(t, -1, 1, 2))
    assert_array_equal(t[item, k, k], t[item, k + 1, k + 1])
    assert (np.sign(t[item, k + 1, k]) == -np.sign(t[item, k, k + 1])).all()


def decompose(a):
    return *np.linalg.eig(a), *scipy.linalg.schur(a), *scipy.linalg.schur(a, "complex")


@quick_on("fused")
@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (3, "float32"),
        slow(7, "float64"),
        (2, "complex128"),
        *(slow(n, dtype) for n in (1, 2, 4, 21) for dtype in ("float64", "complex64")),
    ],
)
def test_hard_matrices(engine, n, dtype):
    a = hard_for_eigenvalues(n, dtype, repeats=2)
    w, v, *forms = results_of(engine, decompose, a)
    assert_eigenpairs(a, w, v)
    assert_schur_form(a, *forms[:2])
    assert_schur_form(a, *forms[2:])
    assert (forms[0].dtype, forms[2].dtype) == (a.dtype, w.dtype)


def primitives(n, dtype):
    b = Builder()
    a = b.take(n, n, dtype=dtype)
    form = b.emit_all("schur", a, vectors=True, triangular=False, permute=True)
    return b.finish([*b.emit_all("eig", a, vectors=True), *form])


@pytest.mark.parametrize(
    ("n", "dtype", "team_size"),
    [(5, "float64", 4), slow(4, "complex64", 2), slow(2, "float32", 6)],
)
def test_with_several_threads_for_each_item(n, dtype, team_size):
    require_harness()
    graph, a = primitives(n, dtype), hard_for_eigenvalues(n, dtype)
    executable = HostCudaExecutable(graph, team_size=team_size)
    (w, v, t, z), _ = run(graph, a, executable=executable)
    assert_eigenpairs(a, w, v)
    assert_schur_form(a, t, z)


@pytest.mark.parametrize(("n", "dtype"), [(5, "float64"), slow(3, "complex64")])
def test_an_item_has_the_same_bits_among_any_neighbours(n, dtype):
    graph, a = primitives(n, dtype), hard_for_eigenvalues(n, dtype)
    executable = CpuExecutable(graph)
    a[[2, 7], -1, 0] = np.nan, np.inf
    together, _ = run(graph, a, executable=executable)
    for i in range(len(a)):
        alone, _ = run(graph, a[i : i + 1], executable=executable)
        if i in (2, 7):
            assert all(np.isnan(x[i]).all() for x in together)
        else:
            assert [x.tobytes() for x in alone] == [x[i].tobytes() for x in together]


def test_balancing_keeps_the_digits_of_small_eigenvalues(engine):
    g, d = random_items("float64", 3, 3)[0], np.array([1, 1e100, 1e-100])
    triangular = np.array([[1.0, 0, 0], [5, 1, 0], [2, 7, 1]])
    companion = np.vstack([-np.poly([1e9, 1, 1e-9])[1:], np.eye(2, 3)])
    a = np.array([g * d / d[:, None], triangular, companion])
    (w,) = results_of(engine, lambda a: (np.linalg.eigvals(a),), a)
    assert_allclose(np.sort(w[0]), np.sort(np.linalg.eigvals(g)), rtol=1e-13)
    assert_array_equal(w[1], 1)
    assert_allclose(w[2], [1e9, 1, 1e-9], rtol=1e-11)


def test_a_symmetric_matrix_has_real_eigenvalues_even_if_they_repeat():
    x = np.array(random_items("float64", 3, 1, count=100))
    a = x * x.mT
    w, v = results_of(REPLAY, lambda a: tuple(np.linalg.eig(a)), a)
    assert_eigenpairs(a, w, v)
    assert not w.imag.any()


def picks(a):
    """The ways in which code chooses among eigenvalues, whose order is free."""
    w, v = np.linalg.eig(a)
    chain = abs(a) / abs(a).sum(axis=0)
    rates, states = scipy.linalg.eig(chain)
    stationary = np.real(states[:, np.argmin(abs(rates - 1))])
    axes = np.linalg.eig(a + a.T)
    principal = axes.eigenvectors[:, np.argmax(axes.eigenvalues)]
    return (
        np.sort(np.where(np.isreal(w), w.real, np.inf)),
        np.sum(w.imag == 0),
        abs(v[:, np.argsort(w)]),
        stationary / stationary.sum(),
        np.outer(principal, principal).real,
        np.all(axes.eigenvalues > 0),
        np.max(w).real,
        float(max(rates)) + math.exp(axes.eigenvalues.min()),
        np.sort(scipy.linalg.eigvals(np.stack([a, chain]))),
    )


@quick_on("replay")
def test_picking_by_eigenvalue(engine):
    engine.assert_matches_loop(picks, random_items("float64", 3, 3, count=20))


def sorted_roots(p):
    return np.sort(np.roots(p) + 0j)


@quick_on("replay")
def test_keeping_the_real_roots(engine):
    def f(p):
        r = np.roots(p)
        first = min(x.real for x in r if abs(x.imag) < 1e-8)
        return r[np.isreal(r)].real.max(), r.real[r.imag == 0].mean(), first

    engine.assert_matches_loop(f, random_items("float64", 4, count=20))


@quick_on("replay", "fused")
def test_roots(engine):
    exact = [[1, 0, 0, 0, 0], [2, -6, 4, 0, 0], [1, 0, 1, 0, 0], [1, -2, 1, 0, 0]]
    items = Each([*random_items("float64", 5), *np.array(exact, float)])
    found = engine.assert_matches_loop(sorted_roots, items)
    assert_array_equal(found[-3], [0, 0, 1, 2])
    assert_array_equal(found[-1], [0, 0, 1, 1])


@pytest.mark.parametrize("dtype", ["int64", "float32", "complex128"])
@pytest.mark.parametrize("length", [1, 2, 3])
def test_roots_of_each_dtype(dtype, length):
    items = np.array([[1, 5 + 1j, 2], [-2, 1, -3 + 2j]])[:, :length]
    items = Each((items if dtype == "complex128" else items.real).astype(dtype))
    wanted = np.complex64 if dtype == "float32" else complex
    REPLAY.assert_matches_loop(lambda p: sorted_roots(p).astype(wanted), items)
    REPLAY.assert_matches_loop(lambda p: sorted_roots(list(p)).astype(wanted), items)


def test_a_leading_zero_fails_the_item_and_the_advice_works():
    items = Each(np.array([[1.0, -3, 2], [0, 2, -1]]))
    with pytest.raises(BatchError, match="leading coefficient") as caught:
        REPLAY.batched(np.roots)(REPLAY.pack(items))
    assert caught.value.indices.tolist() == [1]

    def largest(p):
        return np.roots(p[1:]).real.max() if p[0] == 0 else np.roots(p).real.max()

    REPLAY.assert_matches_loop(largest, items)


@pytest.mark.parametrize("caught", [ValueError, Exception])
def test_no_except_takes_a_failure_that_the_loop_does_not_have(caught):
    def f(p):
        try:
            return np.roots(p).real.max()
        except caught:
            return np.float64(0)

    with pytest.raises(BatchError, match="leading coefficient"):
        REPLAY.batched(f)(REPLAY.wrap(np.array([[1.0, -3, 2], [0, 2, -1]])))
    REPLAY.assert_matches_loop(f, Each([np.array([1.0, -3, 2])]))


def test_real_if_close_fails_an_item_that_stays_complex():
    f = REPLAY.batched(lambda p: np.real_if_close(np.roots(p)), on_error="mask")
    found, ok = f(REPLAY.wrap(np.array([[1.0, -3, 2], [1, 0, 1]])))
    assert ok.tolist() == [True, False]
    assert_array_equal(found[0], np.array([2.0, 1]), strict=True)


def _reassembled(a, part):
    values, vectors = map(part, np.linalg.eig(a @ a.T))
    total = np.zeros((2, 2))
    total += vectors * values @ vectors.T
    return total


def _direction(a, part):
    values, vectors = map(part, np.linalg.eig(a @ a.T))
    return np.arctan2(*vectors[:, values.argmax()]) % np.pi


@pytest.mark.parametrize("f", [_reassembled, _direction])
def test_what_needs_real_eigenvalues_is_told_so_and_the_advice_works(f):
    a = np.array([[1.0, 2], [3, 4]])
    with pytest.raises(TraceError, match=r"(?s)eig, eigvals.*Take \.real"):
        batched(f, engine="replay")(Batched.from_list([a]), np.asarray)
    got = batched(f, engine="replay")(Batched.from_list([a]), np.real)
    assert_allclose(got[0], f(a, np.real))


def test_shared_input_gives_numpys_own_result():
    def f(x, a):
        total = np.roots([0, 1, a[0, 1]])[0] * x
        for k in range(30):
            total = total + np.linalg.eigvals(a * k)[0]
        return total, np.linalg.eig(a).eigenvectors * x

    REPLAY.assert_matches_loop(f, Each([1.0, 2.0]), np.array([[1.0, 2], [3, 4]]))


@pytest.mark.parametrize(
    "f",
    [
        np.linalg.eigvals,
        scipy.linalg.eigvals,
        scipy.linalg.schur,
        lambda a: np.roots(a[0]),
    ],
)
def test_what_is_not_finite_fails_as_in_the_loop(f):
    items = Each(np.array([[1.0, x], [0, 3]]) for x in (2, np.nan, np.inf))
    REPLAY.assert_matches_loop(lambda a: abs(f(a)[0]).max() * 0, items, fails=True)


def test_an_item_that_does_not_converge_fails(monkeypatch, tmp_path):
    config.cache_dir = tmp_path
    monkeypatch.setattr(qr_algorithm, "_MAX_STEPS", 3)
    a = np.array([np.eye(5), np.roll(np.eye(5), 1, axis=0)], np.float32)
    with pytest.raises(LinAlgError, match="did not converge") as caught:
        FUSED.batched(lambda a: np.linalg.eigvals(a))(FUSED.wrap(a))
    assert caught.value.indices.tolist() == [1]


def test_empty_matrices():
    def f(a):
        return np.linalg.eigvals(a) + 0j, *scipy.linalg.schur(a)

    REPLAY.assert_matches_loop(f, Each(np.zeros((2, 0, 0))))


def invariant_subspace(a, output="real", sort="lhp"):
    t, z, count = scipy.linalg.schur(a, output, sort=sort)
    leading = np.where(np.arange(len(a)) < count, z, 0)
    return leading @ leading.conj().T, z @ t @ z.conj().T, count, np.tril(t, -2)


@quick_on("replay")
@pytest.mark.parametrize(
    ("dtype", "output", "sort"),
    [
        ("float64", "real", "lhp"),
        slow("float64", "complex", "iuc"),
        slow("float32", "real", "ouc"),
        slow("complex128", "real", "rhp"),
    ],
)
def test_sorted_schur_forms(engine, dtype, output, sort):
    items = random_items(dtype, 5, 5, count=12)
    items += [np.triu(items[0]), np.tril(items[0])]
    engine.assert_matches_loop(lambda a: invariant_subspace(a, output, sort), items)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: scipy.linalg.eig(a, a.T), "eig cannot .* second matrix"),
        (lambda a: scipy.linalg.eigvals(a, a.T), "eigvals cannot .* second matrix"),
        (lambda a: scipy.linalg.eig(a, left=True), "left=True"),
        (lambda a: scipy.linalg.schur(a, sort=lambda x: x < 0), "function as sort"),
    ],
)
def test_refusals(f, words):
    with pytest.raises(TraceError, match=words):
        REPLAY.batched(f)(REPLAY.pack(random_items("float64", 2, 2)))


def eigenpairs(a):
    """In the order and with the phases that the manual states."""
    w, v = np.linalg.eig(a)
    order = np.argsort(-(w.real + 1e-9 * w.imag))
    w, v = w[order] + 0j, v[:, order] + 0j
    largest = v[np.argmax(abs(v), axis=0), np.arange(len(a))]
    return w, v * (abs(largest) / largest)


def ordered_roots(a):
    return sorted_roots(a.ravel()[:5])


def subspace(a):
    return invariant_subspace(a)[:2]


@quick_on("replay")
@pytest.mark.parametrize("dtype", ["float64", slow("complex128")])
@pytest.mark.parametrize("f", [eigenpairs, ordered_roots, slow(subspace)])
def test_derivatives(engine, f, dtype):
    assert_match_differences(engine, Probe(f, random_items(dtype, 3, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("f", [eigenpairs, ordered_roots, subspace])
def test_second_derivatives(f, dtype):
    assert_match_differences(
        REPLAY, Probe(pulled_back(f), random_items(dtype, 3, 3, count=1))
    )


@pytest.mark.parametrize(
    "f",
    [
        scipy.linalg.schur,
        slow(lambda a: scipy.linalg.schur(a, "complex")),
        lambda a: tuple(np.linalg.eig(a)),
    ],
)
def test_free_signs_and_phases_move_as_their_derivatives_say(f):
    a, step = np.array(random_items("float64", 3, 3)), 1e-6
    direction = a[0].T
    slopes = results_of(REPLAY, lambda a: jvp(f, (a,), (direction,))[1], a)
    ahead, behind = (results_of(REPLAY, f, a + h * direction) for h in (step, -step))
    for slope, x, y in zip(slopes, ahead, behind, strict=True):
        assert_allclose(slope, (x - y) / (2 * step), atol=1e-6)


def test_no_finite_derivative_where_there_is_none():
    q = np.linalg.qr(random_items("float64", 3, 3)[0]).Q
    jordan = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
    a = np.array([jordan, q @ jordan @ q.T, np.diag([1.0, 1, 3])])

    def slope(f, items):
        return batched(grad(f), engine="replay", on_error="mask")(REPLAY.wrap(items))

    _, ok = slope(lambda a: np.linalg.eigvals(a)[2].real, a)
    assert ok.tolist() == [False, False, True]
    _, ok = slope(lambda a: np.linalg.eig(a)[1][0, 2].real, a)
    assert not ok.any()
    found, ok = slope(lambda a: np.linalg.eigvals(a)[0].real, a[1:])
    assert ok.all()
    assert_allclose(
        found.arrays, [np.outer(q[:, 2], q[:, 2]), np.diag([0, 0, 1])], atol=1e-7
    )

    p = np.array([np.poly([3, 0.1, 0.1]), np.poly([3, 0, 0]), np.poly([3, 2, 1])])
    assert slope(lambda p: np.roots(p)[2].real, p)[1].tolist() == [False, False, True]
    assert slope(lambda p: np.roots(p)[0].real, p)[1].all()


@pytest.mark.slow
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (12, "complex128")])
def test_it_compiles_for_cuda(n, dtype):
    items = Batched.from_list(random_items(dtype, n, n))
    assert_compiles_for_cuda(decompose, items)


@pytest.mark.slow
def test_the_benchmark_runs(capsys):
    benchmark.main(["--scale", "0.002", "--rounds", "1", "--no-torch"])
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(benchmark.WORKLOADS)
