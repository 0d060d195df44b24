"""Runs NumPy code on symbolic arrays and records the graph.

This package resolves views, assignment and concrete values. What each NumPy function
means is registered by `batchify._numpy_api`.
"""

from batchify._tracing.convert import (
    as_matrix,
    bind,
    bind_all,
    buffer_of,
    cast,
    fail_if,
    kind_of,
    may_alias,
    static_value,
    value_of,
)
from batchify._tracing.dispatch import call_numpy
from batchify._tracing.matrix import (
    BatchedMatrix,
    is_concrete,
    known_value,
    loop_type,
    wrap,
)
from batchify._tracing.registry import implements, lookup, registered, substitute
from batchify._tracing.trace import (
    Changes,
    Kind,
    LeafKind,
    Mark,
    Scope,
    Trace,
    active_trace,
    current_trace,
    refuse,
    user_source,
)

__all__ = [
    "BatchedMatrix",
    "Changes",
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
    "call_numpy",
    "cast",
    "current_trace",
    "fail_if",
    "implements",
    "is_concrete",
    "kind_of",
    "known_value",
    "lookup",
    "loop_type",
    "may_alias",
    "refuse",
    "registered",
    "static_value",
    "substitute",
    "user_source",
    "value_of",
    "wrap",
]
