"""Prepares a graph whose outputs are to be combined over all items."""

from typing import Any, Literal

import numpy as np

from batchify._ir import (
    INT64,
    Graph,
    GraphBuilder,
    Precision,
    arithmetic_dtype,
    with_precision,
)

Reduction = Literal["sum", "mean", "max", "min", "logsumexp"]


def reduced_dtype(reduction: Reduction, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """That of every partial result: NumPy's, but float32 for a half."""
    dtype = arithmetic_dtype(dtype)
    if reduction in ("max", "min") or dtype.kind in "fc":
        return dtype
    if reduction in ("mean", "logsumexp"):
        return np.dtype(np.float64)
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def neutral(reduction: Reduction, dtype: np.dtype[Any]) -> Any:
    """The NumPy scalar that changes no partial result."""
    if reduction in ("sum", "mean"):
        return dtype.type(0)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return dtype.type(limits.min if reduction == "max" else limits.max)
    least, greatest = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    return dtype.type(greatest if reduction == "min" else least)


def widen_outputs(
    graph: Graph, reduction: Reduction, precision: Precision = None
) -> Graph:
    """The graph with each output in its `reduced_dtype`."""
    g = GraphBuilder.after(graph)
    outputs = []
    for value in graph.outputs:
        dtype = with_precision(reduced_dtype(reduction, value.dtype), precision)
        outputs.append(g.emit("cast", value, dtype=dtype))
    return g.finish(outputs)


def with_tally(graph: Graph, reduction: Reduction) -> Graph:
    """Adds an output that reduces to the number of items, or tells if there are any.

    It is 1 for each item, and so `neutral` only if all have failed.
    """
    g = GraphBuilder.after(graph)
    return g.finish([*graph.outputs, g.constant(1, INT64)])
