"""Passes from graph to graph. None of them changes the graph that it is given."""

from batchify._passes.failures import resolve_failures
from batchify._passes.flops import count_flops
from batchify._passes.hoisting import hoist_shared
from batchify._passes.reduction import Reduction, neutral, widen_outputs, with_tally
from batchify._passes.simplifier import simplify

__all__ = [
    "Reduction",
    "count_flops",
    "hoist_shared",
    "neutral",
    "resolve_failures",
    "simplify",
    "widen_outputs",
    "with_tally",
]
