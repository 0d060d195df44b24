"""Primitives that passes and engines treat alike."""

from batchify._ir.scalar_ops import SCALAR_OPS

VIEW_OPS = frozenset({"reshape", "transpose", "broadcast", "slice"})
ELEMENTWISE_OPS = frozenset({*SCALAR_OPS, "cast", "select"})
MATRIX_OPS = frozenset(
    {
        "matmul",
        "cholesky",
        "lu",
        "triangular_solve",
        "qr",
        "eigh",
        "svd",
        "eig",
        "schur",
    }
)
ARITHMETIC_OPS = frozenset({*SCALAR_OPS, *MATRIX_OPS, "reduce"})
