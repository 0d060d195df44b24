"""Moves chosen eigenvalues to the top of a triangular Schur form."""

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix


def chosen_first(t: Matrix, z: Matrix, chosen: Matrix) -> tuple[Matrix, Matrix]:
    """A bubble sort, in which a rotation exchanges two neighbours."""
    t, z, chosen = t.copy(), z.copy(), chosen.copy()
    while (chosen[1:] & ~chosen[:-1]).any():
        for k in range(len(t) - 1):
            if chosen[k + 1] & ~chosen[k]:
                first, second = t[k, k], t[k + 1, k + 1]
                # The eigenvector of `second` in their block becomes its first axis.
                c, s = t[k, k + 1], second - first
                length = np.hypot(np.abs(c), np.abs(s))
                c, s = c / length, s / length
                turn = np.array([[c, -s.conj()], [s, c.conj()]])
                t[k : k + 2] = turn.conj().T @ t[k : k + 2]
                t[:, k : k + 2] = t[:, k : k + 2] @ turn
                z[:, k : k + 2] = z[:, k : k + 2] @ turn
                t[k, k], t[k + 1, k + 1], t[k + 1, k] = second, first, 0
                chosen[k], chosen[k + 1] = True, False
    return t, z
