"""``np.linalg`` on traced arrays."""

from batchify._library.numpy.linalg import (  # noqa: F401
    decompositions,
    least_squares,
    norms,
    products,
    solvers,
)
