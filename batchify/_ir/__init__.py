"""The per-item array graph: what tracing builds and every engine runs."""

from batchify._ir.builder import GraphBuilder
from batchify._ir.dtypes import BOOL, DTYPES, INT64, native, real_dtype, real_parts
from batchify._ir.graph import (
    FLAG_TYPE,
    INDEX_TYPE,
    MAX_ROWS,
    ArrayType,
    Failure,
    Graph,
    Node,
    Reservation,
    Source,
    Value,
)
from batchify._ir.keys import attributes_key, graph_key
from batchify._ir.op_groups import ELEMENTWISE_OPS, MATRIX_OPS, VIEW_OPS
from batchify._ir.printer import format_graph
from batchify._ir.scalar_ops import SCALAR_OPS
from batchify._ir.sizes import Shape, as_slices, ceil_div, round_up
from batchify._ir.typing_rules import InvalidGraphError, result_types
from batchify._ir.verifier import verify

__all__ = [
    "BOOL",
    "DTYPES",
    "ELEMENTWISE_OPS",
    "FLAG_TYPE",
    "INDEX_TYPE",
    "INT64",
    "MATRIX_OPS",
    "MAX_ROWS",
    "SCALAR_OPS",
    "VIEW_OPS",
    "ArrayType",
    "Failure",
    "Graph",
    "GraphBuilder",
    "InvalidGraphError",
    "Node",
    "Reservation",
    "Shape",
    "Source",
    "Value",
    "as_slices",
    "attributes_key",
    "ceil_div",
    "format_graph",
    "graph_key",
    "native",
    "real_dtype",
    "real_parts",
    "result_types",
    "round_up",
    "verify",
]
