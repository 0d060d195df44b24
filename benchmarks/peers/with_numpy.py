"""NumPy on stacked arrays, and the plain loop."""

import numpy as np

from benchmarks.cell import Entry, computed_leaves, leaves
from benchmarks.peers import version_of

_LOOP_ITEMS = 200


def update(C, A, B):
    C = A @ C
    return C, B @ C


def _forward_substitute(L, B):
    """In place, a row at a time: NumPy has no triangular solve."""
    for i in range(L.shape[-1]):
        if i:
            B[:, i] -= np.einsum("bk,bkj->bj", L[:, i, :i], B[:, :i])
        B[:, i] /= L[:, i, i, None]
    return B


def _transposed(a):
    """A copy, which `matmul` multiplies faster than a view."""
    return np.ascontiguousarray(a.mT)


def _factor(P, F, Q, H, R):
    P = F @ P @ _transposed(F)
    P += Q
    HP = H @ P
    S = HP @ _transposed(H)
    S += R
    return P, HP, np.linalg.cholesky(S)


def _apply(a, x):
    return np.einsum("bij,bj->bi", a, x)


def kalman(x, P, F, Q, H, R, z):
    x = _apply(F, x)
    P, HP, L = _factor(P, F, Q, H, R)
    W = _forward_substitute(L, HP)
    v = _forward_substitute(L, (z - _apply(H, x))[..., None])[..., 0]
    x += _apply(W.mT, v)
    P -= _transposed(W) @ W
    return x, P


def kalman_cov(P, F, Q, H, R):
    P, HP, L = _factor(P, F, Q, H, R)
    W = _forward_substitute(L, HP)
    P -= _transposed(W) @ W
    return (P,)


def kalman_filter(x, P, F, Q, H, R, zs):
    for z in zs.swapaxes(0, 1):
        x, P = kalman(x, P, F, Q, H, R, z)
    return x, P


_VERSIONS = {
    "update": update,
    "kalman": kalman,
    "kalman_cov": kalman_cov,
    "filter": kalman_filter,
    "eigh": np.linalg.eigh,
    "svd": np.linalg.svd,
    "solve": lambda a, b: (np.linalg.solve(a, b[..., None])[..., 0],),
}


def prepare(cell):
    function = version_of(cell, _VERSIONS)
    arguments = leaves(cell.batched) + leaves(cell.shared)
    return Entry(lambda: function(*arguments))


def prepare_loop(cell):
    """Only for a published function, which no other peer can run as it is written."""
    count = min(version_of(cell, {"FKinSpace": _LOOP_ITEMS}), cell.distinct)

    def stack(results):
        columns = zip(*map(computed_leaves, results), strict=True)
        return [cell.device.xp.asarray(np.stack(column)) for column in columns]

    return Entry(lambda: [cell.loop_item(i) for i in range(count)], stack, items=count)
