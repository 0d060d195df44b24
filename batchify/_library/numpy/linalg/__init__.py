"""``np.linalg`` on traced arrays."""

from batchify._library.numpy.linalg import (  # noqa: F401
    decompositions,
    eigenvalues,
    least_squares,
    norms,
    products,
    solvers,
)
