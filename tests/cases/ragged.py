import numpy as np

from tests.support import Each

LENGTHS = (5, 0, 1, 9, 2, 0, 17, 3, 3, 4, 1)
FILLED = tuple(n for n in LENGTHS if n)


class Series(Each):
    """Items that are packed with ``ragged=True``."""

    ragged = True


def series(*row, lengths=LENGTHS, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)

    def one(length):
        real, imag = 3 * rng.standard_normal((2, length, *row))
        return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)

    return Series(map(one, lengths))
