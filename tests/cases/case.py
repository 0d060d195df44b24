"""One row of a table of programs that were written with no knowledge of batchify."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    """`fn(*make(rng))` runs one item in plain NumPy.

    Attributes:
        shared: The positions of the arguments that all items share.
        tol: As a share of the largest element. It is wider where a solver stops early,
            or where differences are taken.
    """

    fn: Callable
    make: Callable
    shared: tuple[int, ...] = ()
    tol: float = 1e-7
