"""One row for each use of NumPy that must match the plain loop.

A row is a line of Python over the inputs of `items.py`. Its value is its last
expression, after any statements that ``;`` separates.
"""
# ruff: noqa: E501

import numpy as np

OPERATORS = """
x + y, x - s, 2 * x, x / y, x // y, x % y, -x, +x, abs(x), divmod(x, y)
A + v, A * v[:, None], T - M, s * s, x + [1, 2, 3, 4], (1, 2, 3) / v, x - range(4)
x < y, x <= 0, 0.5 > x, x >= s, x == y, x != x, s == k, x == None, s != None
x**2, x**3, x**4, x**-1, x**-2, x**0, x**1, abs(x)**0.5, abs(x)**y, 2**x, abs(s)**0.5
I**2, I**3, 2**abs(I), I // 2, I % 3, I / 2, I << 2, I >> 1, I & 5, I | k, I ^ 3, ~I
m + m, m * m, m & ~m[::-1], m | True, m ^ m[0], m + 1, m * 2.5, m / 2, m < m[::-1]
f + 1, f * 2.5, f * p, f + q, f * s, f + x, f * 1j, f + I, f + i8, f * m, f**2, f / k
i8 + 1, i8 * i8, i8 + u8, i8 * 0.5, i8 * p, i8 + q, i8 + k, -u8, u8 - 1, i8 // u8
u64 + I, u64 > I, I >= u64, u64 == I, u64 != I, I < u64, u64 <= I, u64 + 1, u64 > -1
i8 < 1000, u8 == -1, u8 > q, i8 != 2**63, u64 >= q, m == 2, m > q, x < 10**30
p + 1, p * q, q + 1, q / 2, q // 2, q % 2, q**2, -q, abs(p), p < q, divmod(p, 2), ~q
(p > 0) + (q > 0), -(p > 0), (p > 0) & (q > 0), (p > 0) * 2.5, (abs(q) + 1) ** -1
1j * s, s * 1j, 1j * p, (1j * s) * c, 2.0 * s, p * s, k + q, np.sin(p), np.add(p, q)
[round(q + t, 2) for t in (0.675, 0.125, 0.285, -0.005)], round(50.0 * q, -2), round(p, 9)
m**2, e**0.5, e[0] ** 0.5, np.power(e, [0.5] * 5), np.float_power(e, 0.5), e**-2, e**3
round(s), round(p), round(s, 1), round(p, 2), round(k), round(q), round(f[0], 1)
z + x, z * z, z / z[::-1], z**2, z**-1, z**0.5, z**z, abs(z), -z, z == z[0], c * f
z < z[::-1], z >= 0, np.maximum(z, z[::-1]), np.minimum(z, 0), np.sign(z), c + 1.5
A @ B, A @ v, v @ A, v @ w, T @ M.T, A @ T, T @ x, v @ T, T @ T.mT, F @ A, F @ np.eye(3)
I @ I, m @ m, u8 @ u8, i8 @ f, Z @ v, np.outer(m, m) @ m, A[:, :0] @ A[:0]
a = x.copy(); a += y; a -= 1; a *= s; a /= 2; a **= 2; a %= 3; a //= 0.1; a
a = I.copy(); a <<= 2; a |= 1; a &= 29; a ^= k; a >>= 1; a
a = f.copy(); a += x; a *= k; a
a = A.copy(); a @= B; a
a = s; b = a; a += 1; a, b
"""

UFUNCS = """
np.float16(s), np.float16(x) * p, np.sin(i8), np.float16(f) + f, np.float16(x).sum()
np.add(x, y, dtype=np.float32), np.multiply(i8, i8, dtype=int), np.divide(I, 2)
a = np.zeros(4); np.add(x, y, out=a), np.multiply(a, 2, a) is a, a
np.divide(x, I, out=np.zeros(4), where=I != 0), np.sqrt(x, out=y.copy(), where=x > 0)
np.add(x, 1, out=np.zeros(4, int), casting="unsafe"), np.less(x, y, out=np.zeros(4))
np.add(s, 1, out=np.zeros((2, 2))), np.divmod(x, y, out=(None, np.zeros(4)))
np.sin(I), np.sqrt(abs(i8).astype(np.int16) + 200), np.floor(x), np.exp(f), np.fabs(I)
np.add.reduce(M), np.add.reduce(i8), np.maximum.reduce(M, 1, keepdims=True)
np.subtract.reduce(M, 1), np.hypot.reduce(x), np.hypot.reduce(x[:1]), np.logaddexp.reduce(T, (0, 2))
np.logical_and.reduce([m, x > 0]), np.logical_xor.reduce(m), np.bitwise_or.reduce(I)
np.multiply.reduce(x, initial=s, where=m), np.subtract.reduce(x, initial=1.0)
np.add.accumulate(M, 1), np.maximum.accumulate(x), np.subtract.accumulate(M)
np.add.outer(x, v), np.subtract.outer(A, v), np.less.outer(s, x), np.add.outer(p, f)
np.add.reduceat(x, [0, 2]), np.maximum.reduceat(M, [2, 0, 1], axis=1)
a = np.zeros(3); np.add.at(a, I, x); np.negative.at(a, [0, 0, 1]); a
a = v.copy(); np.add.at(a, (L > 0) * 2, L); np.subtract.at(a, [0, 1, 1, 1], x); a
a = A.copy(); np.maximum.at(a, (I, I[::-1]), s); np.multiply.at(a, k, v); a
np.clip(x, -0.5, 0.5), np.clip(x, y, None), x.clip(max=s), np.clip(I, -1, 1.5)
np.clip(f, p, 1), np.clip(s, 0, 1), np.clip(p, -1, 1), np.clip(n, 0, 1), np.clip(0, x, 9)
np.round(x), x.round(2), np.around(100 * x, -1), np.round(17 * I, -1), np.round(z, 1)
np.fix(3 * x), np.angle(z), np.angle(x, deg=True), np.sinc(x), np.sinc(I), np.round(I)
np.nan_to_num(n), np.nan_to_num(e, nan=s, posinf=1), np.nan_to_num(I), np.nan_to_num(s)
a = e.copy(); np.nan_to_num(a, copy=False); a
np.isposinf(e), np.isneginf(e), np.isreal(z), np.iscomplex(z), np.isreal(x)
np.isclose(x, x + 1e-7 * y, atol=0, rtol=1e-7), np.isclose(e, e), np.isclose(p, 0)
np.isclose(e, e[::-1], equal_nan=True), np.isclose(I, 1), np.isclose(u8, u8[::-1])
np.allclose(x, x), np.allclose(I, 0, atol=2), np.array_equal(I, abs(I))
np.array_equal(x, v), np.array_equal(n, n, equal_nan=True), np.array_equiv(I, I[0])
np.real(z), np.imag(z), z.conj(), x.real, x.imag, z[0].real, p.real, (1j * p).imag
(1j * p).conjugate(), s.conjugate(), p.is_integer(), np.floor(s).is_integer()
np.gcd(I, k), np.gcd(u64, u64[::-1]), np.lcm(i8, i8[0]), np.gcd(I + 7540113804746346429, 4660046610375530309), np.gcd(I[:0], 1)
np.power(2, I, out=np.zeros(4, int), where=I >= 0), int(math.gamma(q + 9)), int(math.gamma(2 * q + 15))
"""

SHAPES = """
M.T, T.mT, T.transpose(1, 0, 2), T.transpose((2, 0, 1)), np.transpose(T), s.T
np.swapaxes(T, 0, -1), np.moveaxis(T, [0, 1], [-1, 0]), np.rollaxis(T, 2), M.swapaxes(0, 1)
np.matrix_transpose(T), np.linalg.matrix_transpose(M), np.rollaxis(T, 0, 3)
M.reshape(2, -1), M.reshape((4, 3), order="F"), np.reshape(M.T, 12), s.reshape(1, 1)
np.broadcast_to(A, (2, 3, 3)).ravel("K"), M.ravel(), M.ravel("F"), M.T.ravel("K"), M.T.flatten(), M.T.ravel("A"), (M.T + 1).ravel("K")
M[None, :1].squeeze(), np.squeeze(M[:1, :1], 0), np.expand_dims(M, (0, -1)), x[:1].squeeze()
np.atleast_1d(s), np.atleast_2d(x), np.atleast_3d(M), np.atleast_2d(s, x), np.atleast_1d(p)
np.broadcast_to(x, (2, 4)), np.broadcast_arrays(x, v[:, None]), np.broadcast_to(s, 3)
np.flip(T), np.flip(T, (0, 2)), np.flipud(M), np.fliplr(M), np.rot90(M), np.rot90(T, -1, (2, 1))
np.diagonal(M), M.diagonal(1), np.diagonal(T, -1, 2, 1), np.linalg.diagonal(T), M.diagonal(9)
np.split(x, 2), np.array_split(M, 3, 1), np.split(x, [1, 1, 3]), np.hsplit(M, 2)
np.vsplit(M, [1]), np.dsplit(T, 2), np.hsplit(x, [3])
np.lib.stride_tricks.sliding_window_view(M, 2, axis=1)
np.concatenate([x, v]), np.concatenate((A, M), 1), np.concatenate([A, x], None), np.concatenate(T)
np.concatenate([f, [1], i8]), np.concatenate([x, y], dtype=np.float32), np.concatenate([x[:0], v])
np.stack([x, y], -1), np.stack([s, 1.0, p]), np.hstack([s, x, 2]), np.hstack([A, M])
np.vstack([M, x]), np.dstack([A, B]), np.column_stack([v, A]), np.vstack([s, k])
np.block([[A, v[:, None]], [np.zeros(3), 1]]), np.block([x, s]), np.block([[F], [A]])
np.append(x, s), np.append(M, [x], 0), np.insert(x, 1, s), np.insert(M, [0, 2], v[:2], 1)
np.delete(x, 1), np.delete(M, [0, -1], 1), np.delete(A, k, 0), np.delete(x, slice(1, 3))
np.tile(x, 2), np.tile(A, (2, 1, 2)), np.tile(s, 3), np.resize(x, (3, 3))
np.repeat(x, 2), M.repeat(2, 0), np.repeat(v, [2, 0, 1]), np.repeat(s, 3), M.repeat(2)
np.roll(x, 1), np.roll(M, -5), np.roll(M, (1, 2), (0, 1)), np.roll(x, k), np.roll(M, 0, 1)
np.pad(x, 2), np.pad(A, ((1, 0), (0, 2)), constant_values=(s, 7)), np.pad(I, (0, 1))
np.pad(v, 4, "reflect"), np.pad(A, 1, "edge"), np.pad(v, (4, 1), "wrap"), np.pad(v, 2, "symmetric")
np.r_[x, 0, s], np.r_[0:3, x], np.r_[A, B], np.r_["1", A, M], np.r_[f, 1.0], np.r_[0:1:3j, k]
np.c_[v, w], np.c_[A, v], np.r_["0,2", v, w], np.r_[np.c_[A, v], [[0, 0, 0, 1]]]
"""

CREATION = """
np.array([[s, -s], [0, 1]]), np.array([x, y]), np.array([k, q]), np.array([f[0], 1.0])
np.array([p, 1]), np.array([f[0], f[1]]), np.array([m[0], True]), np.array([s, 1j])
np.array(s), np.array(p), np.asarray(x, np.float32), np.array(x, ndmin=2), np.array([s], int)
np.asanyarray([(s, p), x[:2]]), np.copy(x), np.ascontiguousarray(M.T), np.asfortranarray(M)
np.require(M.T, np.float32, "C"), np.ascontiguousarray(s), np.array(x, dtype=complex)
(300 * x).astype(np.uint8), x.astype(np.float32), (3 * x).astype(int), I.astype(bool), z.astype(bool), s.astype("f4")
np.astype(m, float), z.astype(np.complex64), I.astype(np.uint8), x.astype(float, copy=False)
np.float32(s), np.float64(p), np.int64(3 * s), np.float32(x), np.bool(k), np.complex128(s)
np.complex64(z), np.int8(q), np.int16(k), np.int32(I), np.float64([s, p])
np.uint8(abs(q)), np.uint16(u8), np.uint32(u8), np.uint64(u8)
np.zeros_like(x), np.ones_like(A, int), np.full_like(I, s), np.full((2, 4), x), np.full(2, p)
a = np.empty_like(x, shape=2); a[:] = s; a
np.shape(M)[1], np.ndim(s), np.size(M, 0), np.isscalar(s), np.isscalar(p), np.isscalar(x)
np.iterable(s), np.iterable(x), np.iscomplexobj(z), np.isrealobj(x), len(M), M.size, M.nbytes
np.zeros(1, np.result_type(f, p)), np.zeros(1, np.common_type(f, I)), np.can_cast(f, "f8")
np.linspace(s, 2, 5), np.linspace(x, y, 3, axis=1), np.linspace(0, s, 4, False, True)
np.linspace(f[0], 1, 3), np.linspace(k, 9, 4, dtype=int), np.linspace(s, 1, 1)
np.logspace(s, 1, 3), np.logspace(0, 2, 3, base=abs(s)), np.geomspace(abs(s), 9, 4)
np.meshgrid(x, v), np.meshgrid(x, v, w, indexing="ij", sparse=True)
np.diag(x), np.diag(v, -1), np.diag(M, 1), np.diagflat(A[:2, :2]), np.diag([s, 1, p])
np.tril(M), np.triu(T, 1), np.tril(v, -1), np.triu(m), np.vander(v), np.vander(I, 3, True)
A[np.diag_indices_from(A)], A[np.tril_indices_from(A)], A[np.triu_indices_from(A, 1)]
np.fromiter((2 * t for t in x), float), np.asarray_chkfinite(x), np.mgrid[0:3][k], np.ogrid[:2, :3]
x.tolist(), A.tolist()[1], s.item(), f.item(2), M.item(1, 2), I[:1].item(), m.tolist()
"""

INDEXING = """
x[0], x[-1], M[1], M[1, 2], M[:, 1], T[..., 0], T[1, ..., None, ::2], x[::-1], M[::-2, 3:0:-1]
x[4:], M[:, 9:], x[...], x[0, ...], s[None], s[...], s[()], np.asarray(s)[()], M[None, 1, None]
x[[0, -1, 0]], M[[0, 2]], M[:, [1, 1]], M[[0, 1], [2, 3]], T[[0, 1], :, [1, 2]], x[[]]
T[:, [[0], [2]], [1, 3]], T[0, :, [1, 2]], T[:, 0, [1, 2]], T[[1], None, [0]], T[[1], ..., 0]
T[:, [0], ..., [1]], M[np.ix_([0, 2], [1, 3])], M[np.ix_(I, I)], M[np.array(1)], x[range(2)]
x[[True, False, True, False]], M[np.eye(3, 4, dtype=bool)], T[:, np.arange(3) > 0], x[True]
x[k], M[k], M[:, k], M[k, k], M[q, 1:], T[1, k, ::2], T[0, :, k], x[np.argmax(y)], x[abs(i8[0]) % 4]
x[I], M[I], M[:, I], M[I, I], M[I, k], T[:, I, 0], T[0, :, I], x[[k, 0]], x[k + np.arange(2)]
np.arange(3.0)[k], np.eye(3)[I], np.array([[1, 2], [3, 4]])[m[0] * 1, 1], x[u8 % 4]
a = x.copy(); a[0] = s; a[-1] = 2; a[1:3] = v[:2]; a
a = M.copy(); a[1] = x; a[:, 0] = v; a[1:, 2:] = s; a[::2, ::-1] = y; a[0, 0] = k; a
a = np.zeros((3, 4)); a[...] = x; a[None, 1] = y[None, None]; a[2, :2] = [s, 1]; a[:0] = 1; a
a = np.zeros(4, int); a[0] = 3 * s; a[1:] = 3 * v; a[2] = p; a
a = M.copy(); a[[0, 2]] = x; a[:, [1, 1]] = A[:, :2]; a[[0, 1], [0, 3]] += s; a
a = T.copy(); a[[0, 1], :, [1, 2]] = A[:2]; a[:, [[0], [2]], [1, 3]] = x[:2]; a[0, :, I] = v; a
a = M.copy(); a[k] = x; a[:, q] = v; a[k, k] += 1; a[I, I] = y; a
a = np.zeros(3); a[I] = x; a[I] += 1; a[np.argmin(v)] = 9; a
a = x.copy(); a[a < 0] = 0; a[m] = s; a[[True, False, False, True]] = v[:2]; a
a = x.copy(); a[m] *= 2; a[~m] = np.exp(y[~m]) + x[~m]; a[a < 0] = -a[a < 0]; a
a = M.copy(); a[v > 0] = x; a[:, m] = v[:, None]; a[0, m] += 1; a[M > 1] = 0; a
a = M.copy(); a[v > 0] *= y; a[..., m] = M[..., m] / 2; a[s > 0] = 1; a[w > 0, 1:] = 0; a
a = I.copy(); a[I >= 0] = 2 ** I[I >= 0]; a[m] = 2.7; a
a = x.copy(); i = np.where(m); a[i] = y[i]; a[np.flatnonzero(y > 0)] += 1; a[np.nonzero(I)[0]] *= 2; a
a = M.copy(); a[(M > 0).nonzero()] = 0; a[:, np.where(m)[0]] = 1; a
a = x.copy(); a[m] = np.clip(y[m], 0, s) + np.where(y[m] > 0, 1, x[m]).astype(int).round(); a
a = M.copy(); a[v > 0] = M[v > 0] * w[v > 0][:, None]; a[:, m] *= y[m]; a
j = abs(k); L[j : j + 3], L[2 * j : 2 * (j + 3) : 2], L[-j - 4 : -j - 1], M[1:, j % 3 : j % 3 + 2]
a = np.zeros((6, 6)); a[d[0] : d[0] + 3, d[1] : d[1] + 3] += A; a[d[2] : d[2] + 1][0] = s; a
np.sum(A.flat), np.array(A.T.flat), [t * i[0] for i, t in np.ndenumerate(A)]
a = A.copy(); a.flat[::4] = v; a.flat[1:3] = 0; a.flat[k], a.T.flat[1], list(v.flat), a
np.where(m, x, y), np.where(x > 0, 1, 0), np.where(m, f, 0.0), np.where(s, p, q), np.where(m, i8, u8)
np.where(v[:, None] > 0, x, s), np.where([True, False, True], v, 0), np.where(True, f, p)
np.select([x < 0, x < 1], [y, 1], s), np.select([m], [I]), np.choose(m, [x, y])
np.choose(I, [x, y, 0], mode="wrap"), I.choose([x, y], mode="clip")
np.piecewise(x, [x < 0, x > 1], [np.negative, 1, lambda t: t**2]), np.piecewise(x, m, [2])
np.take(M, I), M.take(k, 1), np.take(T, I[:, None], -1), np.take(v, 5 * I, mode="wrap")
np.take(v, 5 * I, mode="clip"), np.take([1.0, 2.0, 3.0], k), np.take(x, [0, -1])
np.take_along_axis(M, M.argsort(1), 1), np.take_along_axis(A, I[None], 1)
a = M.copy(); np.put_along_axis(a, a.argmax(1, keepdims=True), s, 1); a
np.compress([1, 0, 1], M, 0), M.compress([0, 1]), np.extract(np.eye(3), A)
a = A.copy(); np.put(a, I, v); a.put(20, s, mode="clip"); a
a = x.copy(); np.putmask(a, m, v); np.place(a, y > 0, [s, 7.0]); np.copyto(a, 0, where=I > 0); a
a = M.copy(); np.fill_diagonal(a, s); b = np.eye(3); np.fill_diagonal(b, v); a[0].fill(p); a, b
np.unravel_index(M.argmax(), M.shape), np.ravel_multi_index((abs(I), [0, 1, 2, 0]), (4, 3))
np.unravel_index(abs(I), (2, 3), order="F"), np.apply_along_axis(np.cumsum, 0, M)
np.apply_along_axis(lambda r: r @ r, 1, M), np.apply_along_axis(np.diag, 0, A)
i = d.astype("i4")[0]; j = d.astype("u1")[1]; L[2 * i : 2 * i + 2], L[j : j + 3], L[i : i + np.int64(2)]
a = x.copy(); a[np.where(np.diff(x) > 0)] = 0; a[np.flatnonzero(v > 0)] += y[np.flatnonzero(v > 0)]; a
a = M.copy(); a[np.nonzero(A[:2] > 0)] = 0; a[..., np.flatnonzero(np.r_[m, False])] *= 2; a
np.piecewise(A, [v > 0, v < -1], [1, 2])
"""

PRODUCTS = """
np.dot(A, M), v.dot(w), np.dot(T, x), np.dot(A, T), np.dot(s, x), np.dot(2.0, f), np.dot(m, m)
np.inner(M, T), np.inner(x, y), np.vdot(z, c), np.vdot(A, B), np.outer(x, v), np.outer(A, [1, 2])
np.matmul(A, B, out=np.zeros((3, 3))), np.dot(A, v, out=np.zeros(3)), np.vecdot(Z, v)
np.tensordot(T, M), np.tensordot(A, T, (0, 1)), np.tensordot(x, v, 0), np.tensordot(A, B)
np.tensordot(T, T, ([2, 0], [2, 0])), np.linalg.tensordot(A, M, axes=1), np.linalg.vecdot(M, x)
np.linalg.matmul(A, v), np.linalg.outer(x, v), np.linalg.cross(v, w), np.linalg.trace(T)
np.cross(v, w), np.cross(A, v), np.cross(A, B, axis=0), np.cross([0, 0, 1], v), np.cross(I[:3], u8[:3])
np.trace(A), M.trace(1), np.trace(T, 0, 1, 2), np.trace(np.outer(i8, i8)), np.trace(Z)
np.kron(A, M), np.kron(x, A), np.kron(np.eye(2), F), np.kron(s, v)
np.einsum("ij,jk", A, M), np.einsum("ij,j->i", M, x), np.einsum("i,i", x, y), np.einsum("i,j", x, v)
np.einsum("ii", A), np.einsum("ii->i", A), np.einsum("ji", M), np.einsum("ijk->j", T), np.einsum("i->", i8)
np.einsum("bij,bkj->bik", T, T), np.einsum("...j,...j->...", T, M), np.einsum("i...,i", M, v)
np.einsum("i,ij,j", v, M, x), np.einsum("ab,bc,cd,da", A, B, A, F, optimize=True), np.einsum(",i", s, x)
np.einsum(A, [0, 1], M, [1, 2], [2, 0]), np.einsum(T, [..., 0], x, [0]), np.einsum("i,i", m, m)
np.einsum("ij,ij->ij", A, v[None]), np.einsum("ij,jk->k", M[:, :1], A), np.einsum("iij,Z", T[:, :2], v)
"""

REDUCTIONS = """
x.sum(), M.sum(0), np.sum(T, (0, -1), keepdims=True), np.sum([s, p]), np.sum(s), x[:0].sum()
i8.sum(), u8.sum(), m.sum(), i8.sum(dtype=np.int8), f.sum(dtype=float), z.sum(), M.sum(())
np.sum(M, 1, where=m, initial=s), np.sum(M, 0, out=np.zeros(4)), m.sum(dtype=bool), L.sum(), np.sum(f, out=np.zeros(()))
x.prod(), np.prod(M, 1), i8.prod(), z.prod(), np.prod(M[:0], 0), np.prod(x, where=m)
x.max(), M.min(1), np.amax(n, 1), np.amin(T, (0, 1)), m.max(), u8.min(), z.max(), np.ptp(M, 0)
np.max(x, initial=0), np.min(x, where=m, initial=9), np.max(x[:0], initial=s), np.max([p, 0])
m.any(), m.all(), np.any(M > 1, 0), np.all(I), np.any(z), np.all(x > 0, where=m), m[:0].all()
np.count_nonzero(I), np.count_nonzero(M > 0, 1, keepdims=True)
np.nansum(n), np.nanprod(n, 0), np.nanmax(n, 1), np.nanmin(n), np.nansum(I), np.nanmax(I)
x.cumsum(), np.cumsum(M), M.cumprod(1), np.cumsum(i8), m.cumsum(), np.cumsum(L), np.cumsum(s)
np.nancumsum(n, 1), np.nancumprod(n), np.cumsum(T, -2, np.float32)
x.argmax(), M.argmin(), np.argmax(T, 1, keepdims=True), n.argmax(1), m.argmax(), d.argmin()
np.nanargmax(n, 1), np.nanargmin(n), z.argmax(), np.argmin([s, 0, p])
x.mean(), M.mean(0), np.mean(T, (0, 2), keepdims=True), I.mean(), m.mean(), f.mean(), z.mean()
np.mean(M, 1, where=[True, False, True, True]), np.mean(f, dtype=float), i8.mean(), np.mean(p)
np.var(x, ddof=abs(k)), x.var(), M.std(0, ddof=1), np.var(z), np.std(i8), f.std(), np.var(M, 1, correction=1)
np.var(M, 1, mean=M.mean(1, keepdims=True)), np.std(x, where=[True, False, True, True])
np.nanmean(n, 1), np.nanvar(n), np.nanstd(n, 1, ddof=1), np.nanmean(I)
np.average(M, 0, returned=True), np.average(x, weights=abs(y)), np.average(M, 0, abs(v), True), np.average(I, weights=[1, 2, 3, 4])
np.cov(M), np.cov(x, y), np.cov(x), np.cov(M, rowvar=False, bias=True), np.cov(Z, ddof=0)
np.cov(M, aweights=abs(x), fweights=[1, 2, 1, 3]), np.cov(x, y, rowvar=False), np.cov(f)
np.corrcoef(M), np.corrcoef(x, y), np.corrcoef(Z, rowvar=False)
np.median(x), np.median(M, 0), np.median(d), np.median(n, 1), np.median(f), np.nanmedian(n, 1)
np.quantile(x, 0.3), np.quantile(M, [0, 0.5, 1], 1), np.percentile(d, 40), np.quantile(f, 0.7)
np.quantile(x, abs(np.sin(s))), np.nanquantile(n, 0.4, 1), np.nanpercentile(n, [10, 90])
[np.quantile(d, 0.35, method=how) for how in ("lower", "higher", "nearest", "midpoint", "hazen")]
np.bincount(d, minlength=4), np.bincount(d[:4], x, 5), np.bincount([0, 2, 2], v)
np.histogram(x, [-1, 0, 0.5, 3]), np.histogram(d, 3, (0, 3), True), np.histogram(x, 2, (-1, 1), weights=y)
np.einsum("ij->i", M > 0, out=np.zeros(3, int)), np.einsum("i,i", u8, u8, out=np.zeros(())), np.prod(I * 2**20, out=np.zeros(()))
np.outer(i8, i8, out=np.zeros((4, 4), int)), np.matmul(i8[None], i8, out=np.zeros(1, int)), np.sum(i8, dtype="i1", out=np.zeros((), int))
np.ptp(i8, out=np.zeros((), int)), np.median(f, out=np.zeros(())), np.add.reduce(9 * x, out=np.zeros((), int))
np.cumsum(i8, out=np.zeros(4)), np.mean(f, out=np.zeros(())), np.trace(A > 0, out=np.zeros(())), np.sum(x, out=np.zeros((), complex))
"""

SORTING = """
np.sort(x), np.sort(M, 0), np.sort(n), np.sort(A, None), np.sort(m), np.sort(z), np.sort(x[:1])
np.argsort(x), M.argsort(0), np.argsort(d, kind="stable"), np.argsort(n, stable=True)
a = M.copy(); a.sort(); b = x.copy(); b.partition(1); a, b[1]
np.partition(d, 2)[2], x[np.argpartition(x, 1)[1]], x.argpartition(0)[0], np.lexsort((x, I))
np.sort_complex(x)
np.searchsorted(np.sort(x), s), np.searchsorted([-1, 0, 0, 2], I, "right"), np.sort(d).searchsorted(I)
np.searchsorted(np.linspace(-2, 2, 37), e), np.searchsorted(x, v, sorter=x.argsort())
np.digitize(x, [-9, s / 9, 0.9]), np.digitize(x, [-1, 0, 1]), np.digitize(I, [2, 0, -1], right=True), np.digitize(s, np.sort(y))
np.isin(I, [0, 2]), np.isin(k, I), np.isin(d, I, invert=True)
"""

SIGNALS = """
np.diff(x), np.diff(M, 2), np.diff(M, axis=0, prepend=0), np.diff(m), np.diff(u8), np.diff(I, append=s)
np.ediff1d(A), np.ediff1d(x, to_begin=s, to_end=[1.0, 2.0])
np.gradient(x), np.gradient(M), np.gradient(I, abs(s)), np.gradient(M, 2.0, axis=1, edge_order=2)
np.gradient(x, np.cumsum(abs(y) + 0.1)), np.gradient(x, [0, 1, 3, 7], edge_order=2), np.gradient(f, 0.1)
np.trapezoid(x), np.trapezoid(M, y), np.trapezoid(M, dx=s, axis=0), np.trapezoid(A, B), np.trapezoid(f, dx=p)
np.unwrap(5 * x, period=abs(p) + 1), np.unwrap(5 * x), np.unwrap(3 * M, axis=0, period=2), np.unwrap(3 * d, period=4)
np.interp(x, [-1, 0, 1], v), np.interp(s, np.sort(x), y, left=0, right=p), np.interp(e, [0, 1], [2, 3])
np.interp(I, [-1, 0, 1], z[:3]), np.interp(9 * x, [3, 1, 2], v, period=4), np.interp(x, [0.5], [s])
np.convolve(x, v), np.convolve(v, x, "same"), np.convolve(d, [1, 1], "valid"), np.convolve(d, x, "same")
np.convolve(e, [1, 2]), np.convolve(m, m), np.correlate(x, v), np.correlate(v, z, "full"), np.correlate(x, d, "same"), np.correlate(d, x, "same")
np.polyval(v, s), np.polyval([1, 0, -2], x), np.polyval(I, k), np.polyval([0.5, 2], f)
np.polyder(x), np.polyder(I, 2), np.polyint(v), np.polyadd(x, v), np.polysub(v, I)
np.sort(np.roots(x).real), abs(np.roots(z)).max(), np.real_if_close(x + 1e-17j), np.real_if_close(x)
np.polymul(x, v), np.polymul([0, 1, 2], s)
np.polyfit(np.arange(4), x, 2), np.polyfit([0, 1, 3], M, 1, w=abs(v) + 1), np.polynomial.polynomial.polyval(x, v)
np.fft.fft(x), np.fft.ifft(z, 6), np.fft.rfft(M, axis=0, norm="ortho"), np.fft.irfft(z), np.fft.fft(f)
np.fft.fftshift(M), np.fft.ifftshift(v)
np.fft.rfft(np.r_[x, e], n=4), np.fft.ifft(np.r_[z, e], 3), np.fft.irfft(np.r_[z, e], 7), np.fft.fft(x, 6)
np.geomspace(1.5, 60.3 + abs(p), 4, dtype=int), math.pow(-np.inf if p > 0 else -0.0, 0.5)
np.gradient(n, np.arange(5.0), axis=1), np.gradient(np.r_[s, 1e300, p], np.arange(3))
"""

VIEWS = """
a = A.copy(); a += a.T; a
a = x.copy(); a[1:] = a[:-1]; a[::-1] += a; a
a = A.copy(); r = a[0]; e0 = a[0, 0]; a *= 2; r[1] = s; a, r, e0
a = A.copy(); a[0], a[1] = a[1], a[0]; a[[1, 2]] = a[[2, 1]]; a
a = A.copy(); a.T[0] = v; a.reshape(-1)[4] = s; a.ravel()[8] = 0; a.flatten()[0] = 9; a
a = A.copy(); a.T.reshape(-1)[1] = 9; a.T.ravel()[2] = 9; a[:, 0].ravel()[0] = 9; a
a = A.copy(); a[:, 0].reshape(3, 1)[1] = 9; a[:, :2].reshape(-1)[0] = 7; a.T.ravel("F")[8] = 5; a
a = A.T + 1; a.ravel()[1] = 9; a.T.ravel()[1] = 7; b = A.T.copy(); b.ravel()[1] = 9; a, b
a = A[:, [0, 2]]; a.reshape(-1)[1] = 9; b = A[[0, 2]]; b.reshape(-1)[1] = 9; a, b
a = np.where(A.T > 0, A.T, 0); a.ravel()[1] = 9; b = np.delete(A, 0, 1); b.ravel()[1] = 9; a, b
a = np.array(A.T); a.ravel()[1] = 9; b = A.T.astype("f4"); b.ravel()[1] = 9; a, b
a = np.zeros((2, 2), order="F"); a[0, 1] = s; a.ravel()[0] = 9; a.T.ravel()[1] = p; a
a = A.copy(); r = a[k]; r += 1; a[:, 0] = 0; a[[0]][0] = 9; a[I][0] = 9; a, r
a = A.copy(); g = a.diagonal(); h = np.diag(a); a += 1; np.einsum("ii->i", a)[:] *= 2; a, g, h
a = x.copy(); np.asarray(a)[0] = 1; np.array(a)[1] = 1; a.astype(float)[2] = 1; np.atleast_2d(a)[0, 3] = 1; a
a = x.copy(); np.asarray(a, "f4")[0] = 1; (+a)[1] = 1; a.conj()[2] = 1; np.ascontiguousarray(a[::-1])[0] = 1; a
a = M.copy(); np.flip(a)[0] = x; np.split(a, 2, 1)[1][:] = 0; np.rot90(a)[0] += v; np.roll(a, 0)[0] = 9; a
a = x.copy(); np.concatenate([a])[0] = 9; np.tile(a, 1)[1] = 9; np.clip(a, None, 99)[2] = 9; a.sum(())[3] = 9; a
a = z.copy(); a.real[0] = s; a.imag = x; r = a.real; a *= 2; a, r
a = x.copy(); b = np.broadcast_to(a, (2, 4)); a[0] = 9; b
a = np.array(s); b = a; a += 1; a[...] *= 2; a, b, a + 0, a[()]
a = A.copy(); [row.__imul__(i) for i, row in enumerate(a)]; a
a = np.eye(3); r = a[1]; t = a.T; a[1, 2] = s; t[0, 1] = 5; a, r, t
a = np.arange(4); b = a[::2]; b += 1; a.sort(); np.add(a, 1, out=a); x[a - 1 - (a > 3)], b
a = np.zeros(4); b = np.trim_zeros(np.add(a, [0, 1, 1, 0], out=a)); b[0] = s; a
a = x.copy(); a.view()[0] = 9; np.shares_memory(a[:2], a[1:]), np.may_share_memory(a[:2], a[2:]), a
a = x.copy(); a.shape = (2, 2); a
a = Z.copy(); r = a.real.ravel(); np.ascontiguousarray(a.imag)[0] = 9; a.real.reshape(-1)[1] = 9; a *= 2; a, r
i = q % 2; a = A[i : i + 2, i : i + 2] * 2; a.ravel()[::3] += 100; a, A[:, i : i + 2].ravel("K")
i = q % 2; a = A.copy(); r = a[:, i : i + 1].ravel(); a[:, i : i + 2].reshape(-1, order="F")[:] = 0; a += 1; a, r
a = T.copy(); r = a[q % 2, :, k].ravel(); b = np.lib.stride_tricks.sliding_window_view(a[0, 0], 2).ravel(); a += 1; r, b
"""

if hasattr(np, "matvec"):
    NEWER_NUMPY = """
np.cumulative_sum(x, include_initial=True), np.cumulative_prod(M, axis=1), np.unstack(A)
np.matvec(A, v), np.vecmat(z[:3], Z), np.clip(x, min=0), np.clip(u8, -1, 300), np.clip(i8, -100 * abs(q), 5)
"""

TABLES = {
    name.lower(): text.strip().splitlines()
    for name, text in dict(globals()).items()
    if name.isupper()
}
