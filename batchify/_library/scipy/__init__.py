"""``scipy.linalg`` and ``scipy.special`` on traced arrays. SciPy is never imported."""

from batchify._library.scipy import basics, decompositions, expm, solvers, special  # noqa: F401
