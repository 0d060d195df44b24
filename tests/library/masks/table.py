"""Uses of masks, one to a line. Statements before the last ``; `` prepare the result.

`m` and `n` are masks of the rows of `x`, `y`, `X` and `S`, and `c` is one of the
three columns of `X`. `z` and `Z` are NaN wherever `m` is false. `S` is positive
definite, `I` holds positions, and `k` is an integer of either sign.
"""

# ruff: noqa: E501

# These hold for masks of any length, and for empty selections.
ANY_LENGTH = """
z[m], x[~m], X[m], X[:, c], X[m][:, c], X[np.ix_(m, c)], X[X > 0], X[m, 1], X[m, 1:]
X[None, m, None], X[..., c], X[1, c], X[k % 3, c], X.T[c][:, m].T, x[x[0] > 0]
len(z[m]), z[m].size, X[m].shape, X[np.ix_(m, c)].size, np.shape(z[m]), np.ndim(X[m])
z[m].sum(), z[m].prod(), z[m].mean(), z[m].std(), z[m].var(ddof=1), np.nansum(z[n])
Z[m].sum(0), Z[m].sum(1), Z[m].mean(0), Z[m].std(1), Z[m].sum(0, keepdims=True)
np.nanmean(z[n]), np.nanstd(z[n]), z[n].mean(), np.sum(x[m], where=y[m] > 0)
I[m].sum(), I[m].mean(), np.count_nonzero(I[m]), (z[m] > 0).any(), np.all(z[m] > 0)
z[m].max(initial=-1.0), Z[m].min(0, initial=0.5), Z[m].max(1), Z[m].argmax(1)
np.median(z[m]), np.median(Z[m], 0), np.nanmedian(z[n]), np.median(z[n]), np.median(I[m])
np.add.reduce(Z[m]), np.logical_or.reduce(Z[m] > 0), np.average(z[m])
f = x.astype(np.float32); f[m].mean(), f[m].std(), np.median(f[m]), f[m] * 2.0
w = x + 1j * y; w[m].sum(), w[m].mean(), w[m].real, np.vdot(w[m], w[m]), abs(w[m])
np.linalg.norm(z[m]), np.linalg.norm(Z[m], axis=1), np.linalg.norm(Z[m], 1, 0)
np.exp(z[m]) + y[m], Z[m] * z[m][:, None], Z[m] - X[0], np.clip(z[m], 0, y[m] ** 2)
np.where(z[m] > 0, z[m], 0), z[m].astype(np.float32), np.round(z[m], 1), -z[m]
2 ** (I - 9 * ~m)[m], I[m] // (I + m - 1 + ~m)[m], *divmod(z[m], 0.5)
a = z[m]; a += 1; a *= y[m]; np.sqrt(a, out=a, where=a > 0); a
a = x.copy(); a[m] = z[m] ** 2; a[n] += 1; a[~m] = np.arange((~m).sum()); a
a = X.copy(); a[m] = X[0]; a[:, c] *= 2; a[a > 1] = 0; a[np.ix_(n, c)] -= 5; a
a = X.copy(); a[m, 0] = z[m]; a[k % 3, c] = 7; a.T[c] = X.T[c][::-1]; a
a = np.zeros(len(x)); a[: m.sum()] = z[m]; a
a = z[m]; b = a[1:]; b *= 2; a[a > 1] = 1; a[:1] = 9; a
a = z[m]; b = a.copy(); c = np.asarray(a); c[:] = 0; a, b
i = np.flatnonzero(m); i, z[i], X[i, 0], S[np.ix_(i, i)], S[i][:, i], S[i, i]
(i,) = np.where(m); i += 1; i, x[i - 1], np.argwhere(X > 1), *np.nonzero(X[m] > 0)
a = x.copy(); a[I[m]] = z[m]; a
a = X.copy(); i = np.flatnonzero(m); a[i, I[i] % 3] = z[i]; a
a = x.copy(); np.add.at(a, I[m], z[m]); np.maximum.at(a, I[n], y[n]); a
z[m][1:], z[m][:-1], z[m][::-1], z[m][1::2], z[m][-2::-2], z[m][:k], z[m][z[m] > 0]
z[m][1:] - z[m][:-1], z[m] * z[m][::-1], z[m][np.argsort(y[m])], x[I[m]]
x[:k], x[k:], x[k::-1], X[1 : k + 2, 0], x[:k].sum()
a = x.copy(); a[k:] = 0; b = a[:k]; b += 1; a
j = m.sum(); np.eye(j), np.eye(j, 2), np.eye(j, k=1), np.identity(j), np.zeros((j, 2))
j = len(z[m]); np.ones(j) * z[m], np.full(j, x[0]), np.arange(j), np.arange(1, j)
j = np.count_nonzero(m); np.linspace(0, x[0], j), np.ones(j + 1), np.empty(j).shape, np.ones_like(z[m])
a = x.copy(); np.place(a, m, 2 * z[m]); np.place(a, m & n, Z[m]); a
np.compress(m, z), np.extract(X > 0, X), np.delete(x, m), np.delete(x, I[n]), X.compress(c, 1)
np.unique(I), *np.unique(I[m], return_counts=True), np.unique(z), np.trim_zeros(I * m)
np.cumsum(z[m]), Z[m].cumprod(0), np.diff(z[m]), np.diff(Z[m], 2, 0), np.diff(z[m], prepend=0)
np.sort(z[n]), np.argsort(z[n], kind="stable"), np.sort(Z[m], 0), np.sort(I[m]), np.flip(Z[m])
a = z[m]; a.sort(); a, np.searchsorted(a, y), np.searchsorted(np.sort(y), a), np.isin(I, I[m])
np.trapezoid(z[m], y[m]), np.trapezoid(Z[m], dx=0.5, axis=0), np.polyval(X[0], z[m])
np.histogram(z[m], 4, (-2, 2))[0], np.bincount(I[m], minlength=len(x)), np.digitize(z[m], [0, 1])
np.concatenate([z[m], y[n], [1.0]]), np.append(z[m], 2), np.r_[0, z[m]], np.hstack([Z[m], X[m]])
np.stack([z[m], y[m]]), np.array([z[m], y[m]]), np.vstack([Z[m], X[0]]), np.c_[z[m], Z[m]]
np.column_stack([z[m], np.ones(m.sum())]), np.block([[S[np.ix_(m, m)], Z[m]], [Z[m].T, np.eye(3)]])
z[m].reshape(-1, 1), z[m].reshape(1, len(z[m])), Z[m].ravel(), Z[m].T.flatten(), np.atleast_2d(z[m])
z[m] @ z[m], Z[m].T @ Z[m], Z[m] @ X[0], Z[m] @ X[n].T, np.dot(z[m], Z[m]), np.inner(Z[m], X)
np.outer(z[m], y[n]), np.einsum("ij,i,ik->jk", Z[m], z[m], X[m]), np.tensordot(Z[m], X[m], (0, 0))
np.cross(Z[m], X[0]), np.vecdot(Z[m], X[m]), np.linalg.multi_dot([Z[m].T, np.diag(z[m]), X[m]])
R = S[np.ix_(m, m)]; np.diag(R), np.trace(R), np.tril(R), np.triu(R, 1), np.diag(S[np.ix_(m, n)])
R = S[np.ix_(m, m)]; np.fill_diagonal(R, 3.0); R
R = S[np.ix_(m, m)]; np.linalg.solve(R, z[m]), np.linalg.inv(R), np.linalg.solve(R, Z[m])
R = S[m][:, m]; np.linalg.det(R), np.linalg.slogdet(R)[1], np.linalg.cholesky(R)
R = S[m][:, m]; np.linalg.solve(R + np.eye(len(R)), z[m][::-1]), np.linalg.matrix_power(R, 2)
R = S[m][:, m]; linalg.cho_solve(linalg.cho_factor(R), z[m]), linalg.solve(R, z[m], assume_a="pos")
R = S[m][:, m]; linalg.solve_triangular(linalg.cholesky(R), z[m]), linalg.inv(R), linalg.det(R)
np.linalg.lstsq(Z[m], z[m])
np.linalg.lstsq(X[:, c], X[:, :2] + y[:, None])
np.linalg.pinv(Z[m]), np.linalg.svdvals(Z[m]), np.linalg.pinv(X[:, c])
np.cov(Z[m].T), np.cov(z[m], y[m], ddof=0), np.cov(X[m], rowvar=False, bias=True)
np.float64(sum(z[m]) + sum(v * v for v in z[m])), any(z[m] > 0), all(v > 0 for v in z[m]), max(z[n], default=x[0])
np.union1d(I[m], I[n]), np.intersect1d(I[m], I[n]), np.setdiff1d(np.arange(len(x)), I), np.tri(m.sum(), 2)
R = S[m][:, m]; R[np.diag_indices_from(R)] += 1; R[np.diag_indices(len(R))], R[np.triu_indices(len(R), 1)], R[np.tril_indices(len(R))]
np.broadcast_to(X[0], Z[m].shape), np.broadcast_to(z[m], (2, m.sum())), np.tile(z[m], (2, 2)), Z[m][None].squeeze(0)
np.roll(z[m], k), np.roll(Z[m], 2, 0), np.unwrap(3 * z[m]), np.select([z[m] > 0, y[m] > 0], [z[m], 1.0]), np.select([z[m] > 0, y[m] > 0], [z[m].astype(np.float32), 1.0])
np.array_equal(z[m], x[n]), np.array_equal(Z[m], X[m]), np.take_along_axis(Z[m], Z[m].argmax(1)[:, None], 1)
*np.linalg.qr(Z[m]), *np.linalg.qr(Z[m], "complete"), np.linalg.qr(Z[m], "r")
u, s, v = np.linalg.svd(Z[m], False); abs(u), s, abs(v), u * s @ v
u, s, v = np.linalg.svd(Z[m]); u.T @ u, v @ v.T, u[:, : len(s)] * s @ v[: len(s)]
special.erf(z[m]), np.allclose(z[m], x[m]), np.piecewise(x, [m], [np.exp, 0.0])
""".strip().splitlines()

# Some items fail in these, most for an empty selection.
FAILING = """
a = x.copy(); np.place(a, x > 0, z[m]); a
z[m].max(), Z[m].min(0), np.ptp(z[m]), I[m].max(), np.nanmax(z[m])
z[m].argmax(), Z[m].argmin(0), np.nanargmax(z[m]), Z[m].argmax()
max(z[m]), min(z[m])
z[m][0], z[m][-1], np.where(m)[0][0], Z[m][0]
z[m][k], Z[m][[0, 1]]
np.average(z[m], weights=y[m] ** 2), np.average(Z[m], 0, y[m] ** 2)
z[m] + y[n]
z[m] + np.ones(3)
z[m] @ y[n]
z[m][np.r_[True, y[n] > 0]]
a = x.copy(); a[m] = y[n]; a
a = x.copy(); a[m] = [1.0, 2.0]; a
x[I[m] + 2]
I[m] ** (I[m] - 1)
np.linalg.inv(S[np.ix_(m, n)] + 5 * np.eye(m.sum(), n.sum()))
np.interp(y, np.sort(x)[m], z[m]), np.interp(y[n], np.sort(x)[m], z[m], -1, 1)
np.polyfit(z[m], y[m], 0), np.polyfit(z[m], X[m], 0, w=y[m])
np.zeros(m.sum() - 1)
np.partition(z[m], 1)[1], np.linalg.cond(Z[m])
z[m][0], *linalg.lstsq(Z[m], z[m])[::2]
special.softmax(z[m])
np.max(z[m]), np.quantile(z[m], [0.2, 0.9]), np.percentile(Z[m], 30, axis=0), special.logsumexp(z[m])
np.max(z[m]), np.linalg.matrix_rank(Z[m]), np.linalg.norm(z[m], np.inf)
""".strip().splitlines()

# These have no rule, and are traced once for each count.
SHORT = """
np.linalg.eigvalsh(S[np.ix_(m, m)]).sum(), np.convolve(np.append(z[m], 1), y[:2])
np.kron(z[m], y[:2]), np.pad(z[m], 1), np.repeat(z[m], 2), np.array_equal(z[m], y[n])
a = z[m]; np.putmask(a, a > 0, 1.0); a
np.sum([v for v in z[m]]), np.sum(z[m].tolist()), math.fsum(z[m])
""".strip().splitlines()
