"""``np.linalg``, ``scipy.linalg`` and ``scipy.special`` on traced arrays.

Importing this registers them. SciPy itself is never imported.
"""

from batchify._linalg import (
    decompositions,
    expm,
    least_squares,
    norms,
    products,
    scipy_decompositions,
    scipy_solvers,
    solvers,
    special,
)

__all__ = [
    "decompositions",
    "expm",
    "least_squares",
    "norms",
    "products",
    "scipy_decompositions",
    "scipy_solvers",
    "solvers",
    "special",
]
