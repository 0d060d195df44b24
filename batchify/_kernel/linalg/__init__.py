"""The factorisations, each written once for every schedule.

Each takes the workspace, one matrix of each operand, the place for each result and the
node's attributes. The caller adds the closing barrier.

In the iterative ones, `bases` holds the matrix of vectors if that is wanted and is
empty if not, so that ``for basis in bases`` serves both cases.
"""

from collections.abc import Callable

from batchify._kernel.linalg.cholesky import cholesky
from batchify._kernel.linalg.eig import eig
from batchify._kernel.linalg.eigh import eigh
from batchify._kernel.linalg.lu import lu
from batchify._kernel.linalg.qr import qr
from batchify._kernel.linalg.schur import schur
from batchify._kernel.linalg.svd import svd
from batchify._kernel.linalg.triangular import triangular_solve

FACTORISATIONS: dict[str, Callable[..., None]] = {
    "cholesky": cholesky,
    "lu": lu,
    "triangular_solve": triangular_solve,
    "qr": qr,
    "eigh": eigh,
    "svd": svd,
    "eig": eig,
    "schur": schur,
}
