"""Runs NumPy code on symbolic arrays and records the graph.

This package resolves views, assignment and concrete values. What each NumPy function
means is registered by `batchify._library.numpy`.
"""

from batchify._tracing.convert import (
    as_matrix,
    bind,
    bind_all,
    buffer_of,
    cast,
    contents_of,
    fail_if,
    kind_of,
    map_matrices,
    matrices_in,
    may_alias,
    repeat_while,
    stand_in,
    static_value,
    value_of,
)
from batchify._tracing.dispatch import call_concretely, call_numpy, refuse_argument
from batchify._tracing.matrix import (
    BatchedMatrix,
    is_concrete,
    known_value,
    loop_type,
    view_of,
    wrap,
)
from batchify._tracing.origins import user_source
from batchify._tracing.registry import (
    Function,
    implements,
    lookup,
    name_of,
    registered,
    substitute,
)
from batchify._tracing.trace import (
    Changes,
    Data,
    Kind,
    LeafKind,
    Mark,
    Scope,
    Trace,
    active_trace,
    current_trace,
    refuse,
)

__all__ = [
    "BatchedMatrix",
    "Changes",
    "Data",
    "Function",
    "Kind",
    "LeafKind",
    "Mark",
    "Scope",
    "Trace",
    "active_trace",
    "as_matrix",
    "bind",
    "bind_all",
    "buffer_of",
    "call_concretely",
    "call_numpy",
    "cast",
    "contents_of",
    "current_trace",
    "fail_if",
    "implements",
    "is_concrete",
    "kind_of",
    "known_value",
    "lookup",
    "loop_type",
    "map_matrices",
    "matrices_in",
    "may_alias",
    "name_of",
    "refuse",
    "refuse_argument",
    "registered",
    "repeat_while",
    "stand_in",
    "static_value",
    "substitute",
    "user_source",
    "value_of",
    "view_of",
    "wrap",
]
