"""The per-item array graph: what tracing builds and every engine runs."""

from batchify._ir.builder import GraphBuilder
from batchify._ir.dtypes import (
    BOOL,
    DTYPES,
    INT64,
    native,
    neutral_of,
    real_dtype,
    real_parts,
)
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
    UncatchableFailure,
    Value,
)
from batchify._ir.keys import graph_key, node_key
from batchify._ir.markers import MARKER_OPS, CustomRule
from batchify._ir.op_groups import ELEMENTWISE_OPS, MATRIX_OPS, VIEW_OPS
from batchify._ir.printer import format_graph
from batchify._ir.ranges import Ranges, compare_bounds, fixed_difference
from batchify._ir.regions import (
    NO_STEP_LIMIT,
    Emit,
    carried,
    close,
    emit_cond,
    emit_like,
    emit_loop,
    has_effect,
    holds_open_ended_loop,
    input_like,
    known_steps,
    live_nodes,
    may_not_end,
    scatters,
)
from batchify._ir.scalar_ops import SCALAR_OPS
from batchify._ir.sizes import Shape, as_slices, ceil_div, round_up
from batchify._ir.typing_rules import InvalidGraphError, result_types
from batchify._ir.updates import (
    SMALL_ARRAY,
    Path,
    PathStep,
    follow,
    may_collide,
    overwritten,
)
from batchify._ir.verifier import verify

__all__ = [
    "BOOL",
    "DTYPES",
    "ELEMENTWISE_OPS",
    "FLAG_TYPE",
    "INDEX_TYPE",
    "INT64",
    "MARKER_OPS",
    "MATRIX_OPS",
    "MAX_ROWS",
    "NO_STEP_LIMIT",
    "SCALAR_OPS",
    "SMALL_ARRAY",
    "VIEW_OPS",
    "ArrayType",
    "CustomRule",
    "Emit",
    "Failure",
    "Graph",
    "GraphBuilder",
    "InvalidGraphError",
    "Node",
    "Path",
    "PathStep",
    "Ranges",
    "Reservation",
    "Shape",
    "Source",
    "UncatchableFailure",
    "Value",
    "as_slices",
    "carried",
    "ceil_div",
    "close",
    "compare_bounds",
    "emit_cond",
    "emit_like",
    "emit_loop",
    "fixed_difference",
    "follow",
    "format_graph",
    "graph_key",
    "has_effect",
    "holds_open_ended_loop",
    "input_like",
    "known_steps",
    "live_nodes",
    "may_collide",
    "may_not_end",
    "native",
    "neutral_of",
    "node_key",
    "overwritten",
    "real_dtype",
    "real_parts",
    "result_types",
    "round_up",
    "scatters",
    "verify",
]
