"""``scipy.linalg`` and ``scipy.special`` on traced arrays. SciPy is never imported."""

from batchify._library.scipy import (  # noqa: F401
    basics,
    decompositions,
    eigenvalues,
    expm,
    matrix_equations,
    matrix_functions,
    ndimage,
    problems,
    signal,
    solvers,
    special,
)
