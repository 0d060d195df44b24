"""Matrices that are hard to decompose, and measures of how well that was done."""

import numpy as np


def gaussian(rng, dtype, *shape):
    real = rng.normal(size=shape)
    return real + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else real


def adjoint(a):
    return a.conj().mT


def hard_matrices(m, n, dtype, *, hermitian=False, repeats=3):
    """Every kind of trouble: rank, conditioning, ties, scale, structure."""
    rng, k, info = np.random.default_rng(m * 100 + n), min(m, n), np.finfo(dtype)
    place = np.arange(k)
    spectra = [
        rng.normal(size=k),
        np.geomspace(1, info.eps, k),
        np.geomspace(1, float(info.eps) ** 3, k),
        np.ones(k),
        1 + place * 4 * info.eps,
        place < 1,
        place < k - 1,
        np.where(place % 2, -1.0, 1.0),
        np.where(place % 2, 2.0, 1.0),
    ]
    matrices = []
    for spectrum in spectra * repeats:
        u, v = (np.linalg.qr(gaussian(rng, dtype, rows, k)).Q for rows in (m, n))
        matrices.append(u * spectrum @ adjoint(u if hermitian else v))
    eye, dense = np.eye(m, n), matrices[0]
    rows, columns = np.geomspace(1, 1e-12, m)[:, None], np.geomspace(1, 1e-12, n)
    last = np.zeros((m, n))
    last[-1, -1] = 1
    matrices += [eye, -eye, 0 * eye, last, np.ones((m, n)), eye[::-1], eye * columns]
    matrices += [dense * rows * columns, (dense * rows * columns)[::-1, ::-1]]
    matrices += [
        dense * float(info.max / 64),
        dense * float(info.smallest_normal / info.eps),
    ]
    matrices += [1 / (1 + np.add.outer(np.arange(m), np.arange(n)))]
    if not hermitian:
        matrices += [
            dense * (np.arange(m)[:, None] < k - 1),
            dense * rows,
            dense * columns,
        ]
    stack = np.array(matrices).astype(dtype)
    return stack / 2 + adjoint(stack) / 2 if hermitian else stack


def residual(a, *factors):
    """``|a - product| / |a|`` for each matrix."""
    a, product, *others = (x.astype(np.complex128) for x in (a, *factors))
    size = np.abs(a).max(axis=(-2, -1), keepdims=True)
    size[size == 0] = 1
    for factor in others:
        product = product @ factor
    error, whole = (np.linalg.norm(x / size, axis=(-2, -1)) for x in (a - product, a))
    return error / np.maximum(whole, 1)


def departure_from_orthonormal(q):
    q = q.astype(np.complex128)
    return np.linalg.norm(adjoint(q) @ q - np.eye(q.shape[-1]), axis=(-2, -1))


def as_diagonal(values):
    return values[..., None] * np.eye(values.shape[-1])


def qr_errors(a, q, r):
    return [residual(a, q, r), departure_from_orthonormal(q)]


def eigh_errors(a, values, vectors):
    rebuilt = residual(a, vectors, as_diagonal(values), adjoint(vectors))
    return [rebuilt, departure_from_orthonormal(vectors)]


def svd_errors(a, u, s, vh):
    k = s.shape[-1]
    rebuilt = residual(a, u[..., :k], as_diagonal(s), vh[..., :k, :])
    return [rebuilt, *map(departure_from_orthonormal, (u, adjoint(vh)))]


def hard_for_eigenvalues(n, dtype, repeats=1):
    """Defective, repeated, badly scaled, reducible, and those on which shifts cycle."""
    rng, eps = np.random.default_rng(n), float(np.finfo(dtype).eps)
    eye, shift, cycle = np.eye(n), np.eye(n, k=1), np.roll(np.eye(n), 1, axis=0)
    d = np.geomspace(1, eps**-1.5, n)
    found = [shift, shift.T, shift.T + eye, cycle, shift - shift.T, shift + shift.T]
    for _ in range(repeats):
        g = gaussian(rng, dtype, n, n)
        q, sparse = np.linalg.qr(g).Q, rng.random((n, n)) < 0.4
        found += [g, q, g - g.T, g + g.T, np.triu(g), np.tril(g), np.outer(g[0], g[-1])]
        found += [q @ x @ adjoint(q) for x in (shift, shift + eye, eye)]
        found += [g * d / d[:, None], g / d * d[:, None], g * sparse, eye + g * eps]
        found += [rng.integers(-1, 2, (n, n)) * sparse, eye[rng.permutation(n)]]
        found += [x * 10 ** rng.uniform(-8, 0, n) for x in (cycle, shift - shift.T)]
        found += [np.vstack([-np.poly(rng.integers(-2, 3, n))[1:], eye[:-1]])]
    others = hard_matrices(n, n, dtype, repeats=1)
    return np.concatenate([np.array(found).astype(dtype), others])


def eig_residual(a, values, vectors):
    """``|a V - V W| / |a|`` for each matrix."""
    size = np.abs(a).max(axis=(-2, -1), keepdims=True).astype(float)
    size[size == 0] = 1
    misfit = a / size @ vectors - vectors * (values[..., None, :] / size)
    return np.abs(misfit).max(axis=(-2, -1))
