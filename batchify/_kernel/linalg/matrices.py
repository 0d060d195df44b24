"""Small operations on whole matrices, which several factorisations need."""

from contextlib import nullcontext
from typing import TypeVar

from batchify._kernel.indexing import is_same
from batchify._kernel.linalg.ranges import pairs, skipped_unless, tasks_for
from batchify._kernel.scalars import select
from batchify._kernel.tensors import Stored, Tensor
from batchify._kernel.workspace import Workspace

T = TypeVar("T", bound=Tensor)


def diagonal_of(a: T) -> T:
    return a.view(a.shape[:1], lambda position: (position[0], position[0]))


def identity(w: Workspace, like: Tensor) -> Stored:
    """As wide as `like`, and of its dtype."""
    n = like.shape[1]
    eye = w.allocate((n, n), like.dtype)
    for i in w.range(n):
        for j in tasks_for(w, eye, n):
            eye[i, j] = is_same(w.builder, i, j).astype(like.dtype)
    w.barrier()
    return eye


def sort_columns(
    w: Workspace, keys: Stored, matrices: list[Stored], *, descending: bool
) -> None:
    """Sort `keys` in place, and move the columns of all `matrices` with them."""
    for p, q in pairs(w, keys.size):
        swap = keys[p] < keys[q] if descending else keys[q] < keys[p]
        w.barrier()
        with nullcontext() if w.unrolled else skipped_unless(w, swap):
            for a in [keys.reshape((1, keys.size)), *matrices]:
                for i in w.tasks(a.shape[0]):
                    x, y = a[i, p], a[i, q]
                    a[i, p], a[i, q] = select(swap, y, x), select(swap, x, y)
        w.barrier()
