"""Decompositions of hard matrices, against LAPACK in the same precision."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from batchify._backends.cpu import CpuExecutable
from tests.library.linalg import matrices
from tests.support import Each, to_numpy
from tests.support.cuda_host import HostCudaExecutable
from tests.transforms.graphs import Builder, run

ERRORS = {
    "qr": matrices.qr_errors,
    "eigh": matrices.eigh_errors,
    "svd": matrices.svd_errors,
}
LAPACK = {
    "qr": scipy.linalg.qr,
    "eigh": lambda a: scipy.linalg.eigh(a, driver="evd"),
    "svd": scipy.linalg.svd,
}


def assert_as_good_as_lapack(name, a, results):
    """Within ten times LAPACK's error on that matrix, or on a typical one."""
    reference = map(np.array, zip(*map(LAPACK[name], a), strict=True))
    errors = ERRORS[name](a, *results), ERRORS[name](a, *reference)
    for ours, theirs in zip(*errors, strict=True):
        typical = max(np.median(theirs), np.finfo(a.dtype).eps / 2)
        assert (ours <= 10 * np.maximum(theirs, typical)).all(), (name, ours, theirs)
    if name == "qr":
        assert not np.tril(results[1], -1).any()
    else:
        ascending = results[0] if name == "eigh" else results[1][:, ::-1]
        assert (ascending[:, 1:] >= ascending[:, :-1]).all()


def decompose(a, hermitian):
    return (*np.linalg.qr(a, "complete"), *np.linalg.svd(a), *np.linalg.eigh(hermitian))


@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [
        (3, 3, "float32"),
        (2, 4, "complex128"),
        (9, 9, "float64"),
        pytest.param(20, 13, "complex64", marks=pytest.mark.slow),
        *(
            pytest.param(*shape, dtype, marks=pytest.mark.slow)
            for shape in [(1, 1), (2, 2), (4, 4), (5, 1), (6, 17), (40, 40), (140, 3)]
            for dtype in ("float32", "complex128")
        ),
    ],
)
def test_hard_matrices(engine, m, n, dtype):
    hermitian = matrices.hard_matrices(n, n, dtype, hermitian=True, repeats=2)
    a = matrices.hard_matrices(m, n, dtype, repeats=2)[-len(hermitian) :]
    results = engine.batched(decompose)(engine.wrap(a), engine.wrap(hermitian))
    results = [to_numpy(result.arrays) for result in results]
    assert_as_good_as_lapack("qr", a, results[:2])
    assert_as_good_as_lapack("svd", a, results[2:5])
    assert_as_good_as_lapack("eigh", hermitian, results[5:])


def primitives(m, n, dtype):
    b = Builder()
    a, hermitian = b.take(m, n, dtype=dtype), b.take(n, n, dtype=dtype)
    q, r = b.emit_all("qr", a, complete=True)
    s, u, vh = b.emit_all("svd", a, vectors=True, complete=True)
    return b.finish([q, r, u, s, vh, *b.emit_all("eigh", hermitian, vectors=True)])


@pytest.mark.parametrize(("m", "n", "dtype"), [(3, 1, "float64"), (5, 6, "complex64")])
def test_with_several_threads_for_each_item(m, n, dtype):
    graph = primitives(m, n, dtype)
    hermitian = matrices.hard_matrices(n, n, dtype, hermitian=True, repeats=1)
    a = matrices.hard_matrices(m, n, dtype, repeats=1)[: len(hermitian)]
    results, _ = run(
        graph, a, hermitian, executable=HostCudaExecutable(graph, team_size=4)
    )
    assert_as_good_as_lapack("qr", a, results[:2])
    assert_as_good_as_lapack("svd", a, results[2:5])
    assert_as_good_as_lapack("eigh", hermitian, results[5:])


@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (5, "complex128")])
def test_an_item_has_the_same_bits_among_any_neighbours(n, dtype):
    graph = primitives(n, n, dtype)
    executable = CpuExecutable(graph)
    a = matrices.hard_matrices(n, n, dtype)
    a[[2, 7], -1, 0] = np.nan, np.inf
    together, _ = run(graph, a, a, executable=executable)
    for i in range(len(a)):
        alone, _ = run(graph, a[i : i + 1], a[i : i + 1], executable=executable)
        if i in (2, 7):
            assert all(np.isnan(x[i]).all() for x in together[2:])
        else:
            assert [x.tobytes() for x in alone] == [x[i].tobytes() for x in together]


def test_known_faults_of_single_precision(engine):
    close = np.full((3, 3), 41927.867, np.float32)
    np.fill_diagonal(close, 41932.215)
    steep = np.array([[1e20, 1, 0], [1, 2, 1], [1, 0, 3]], np.float32)

    def f(a):
        return np.linalg.det(a), *np.linalg.qr(a)

    det, q, r = engine.batched(f)(engine.pack([close, steep]))
    assert_allclose(det[0], 2.38e6, rtol=0.01)
    assert_allclose(q[1], np.linalg.qr(steep).Q, atol=1e-6)
    assert_allclose(r[1], np.linalg.qr(steep).R, rtol=1e-5)


def test_small_values_of_a_graded_matrix_keep_their_digits(engine):
    sizes = np.array([1, 1e-5, 1e-10])
    a = np.array([[2.0, 1, 0], [1, 2, 1], [0, 1, 2]]) * sizes * sizes[:, None]

    def f(a):
        return np.log(np.linalg.eigvalsh(a)), np.log(np.linalg.svdvals(a))

    engine.assert_matches_loop(f, Each([a, np.diag(sizes**2)]), tol=1e-9)
