"""The per-item array graph: what tracing builds and every engine runs."""

from batchify._ir.builder import GraphBuilder
from batchify._ir.graph import (
    MAX_ROWS,
    ArrayType,
    Failure,
    Graph,
    Node,
    Reservation,
    Source,
    Value,
)
from batchify._ir.printer import format_graph
from batchify._ir.scalar_ops import DTYPES, SCALAR_OPS
from batchify._ir.typing_rules import InvalidGraphError, real_dtype
from batchify._ir.verifier import verify

__all__ = [
    "DTYPES",
    "MAX_ROWS",
    "SCALAR_OPS",
    "ArrayType",
    "Failure",
    "Graph",
    "GraphBuilder",
    "InvalidGraphError",
    "Node",
    "Reservation",
    "Source",
    "Value",
    "format_graph",
    "real_dtype",
    "verify",
]
