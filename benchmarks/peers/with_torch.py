"""``torch.vmap(f)``, eager or under ``torch.compile``."""

import torch
from torch.linalg import solve_triangular

from benchmarks.cell import Entry, NotApplicableError, leaves
from benchmarks.peers import version_of

_MOST_EIGH_ITEMS = 100_000  # For a million, cuSOLVER asks for 265 GiB of workspace.

torch.set_float32_matmul_precision("highest")


def update(C, A, B):
    C = A @ C
    return C, B @ C


def _factor(P, F, Q, H, R):
    P = F @ P @ F.mT + Q
    HP = H @ P
    return P, HP, torch.linalg.cholesky_ex(HP @ H.mT + R)[0]  # This form never waits.


def kalman(x, P, F, Q, H, R, z):
    x = F @ x
    P, HP, L = _factor(P, F, Q, H, R)
    solved = solve_triangular(L, torch.cat([HP, (z - H @ x)[:, None]], 1), upper=False)
    W, v = solved[:, :-1], solved[:, -1]
    return x + v @ W, P - W.mT @ W


def kalman_cov(P, F, Q, H, R):
    P, HP, L = _factor(P, F, Q, H, R)
    W = solve_triangular(L, HP, upper=False)
    return (P - W.mT @ W,)


def kalman_filter(x, P, F, Q, H, R, zs):
    for z in zs:
        x, P = kalman(x, P, F, Q, H, R, z)
    return x, P


_VERSIONS = {
    "update": update,
    "kalman": kalman,
    "kalman_cov": kalman_cov,
    "filter": kalman_filter,
    "eigh": lambda a: tuple(torch.linalg.eigh(a)),
    "svd": lambda a: tuple(torch.linalg.svd(a)),
    "solve": lambda a, b: (torch.linalg.solve_ex(a, b)[0],),
}


def prepare(cell, compiled=False):
    function = version_of(cell, _VERSIONS)
    batched, shared = leaves(cell.batched), leaves(cell.shared)
    f = torch.vmap(function, (0,) * len(batched) + (None,) * len(shared))
    if compiled:
        if function is kalman_filter:
            raise NotApplicableError  # It would unroll every step.
        torch.compiler.reset()  # Past a few shapes it silently stops compiling.
        f = torch.compile(f, dynamic=False)
    if cell.device.name == "cuda":
        torch.cuda.empty_cache()
    items = None
    if cell.device.name == "cuda" and cell.name == "eigh":
        items = min(cell.count, _MOST_EIGH_ITEMS)
        batched = [x[:items] for x in batched]
    arguments = [torch.from_dlpack(x) for x in batched + shared]
    return Entry(
        lambda: f(*arguments),
        lambda results: [cell.device.xp.from_dlpack(x) for x in results],
        items=items,
    )
