"""Passes from graph to graph. None of them changes the graph that it is given."""

from batchify._transforms.branching import make_branches
from batchify._transforms.failures import resolve_failures
from batchify._transforms.flops import count_flops, count_steps, is_cheap
from batchify._transforms.hoisting import hoist_shared
from batchify._transforms.reduction import Reduction, neutral, widen_outputs, with_tally
from batchify._transforms.simplifier import simplify
from batchify._transforms.stacking import stack_rows

__all__ = [
    "Reduction",
    "count_flops",
    "count_steps",
    "hoist_shared",
    "is_cheap",
    "make_branches",
    "neutral",
    "resolve_failures",
    "simplify",
    "stack_rows",
    "widen_outputs",
    "with_tally",
]
