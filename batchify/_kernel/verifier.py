"""Checks a kernel's scopes and types, and that no access can leave its array."""

from collections.abc import Sequence

from batchify._ir import InvalidGraphError
from batchify._kernel.builder import bounds
from batchify._kernel.ir import (
    Barrier,
    If,
    Kernel,
    Loop,
    Op,
    Statement,
    Store,
    operands,
    walk,
)

# How many leading operands, flags and addresses, need not have the others' dtype.
_UNTYPED_ARGS = {"select": 1, "peek": 2, "poke": 2, "scatter": 3}


def verify_kernel(kernel: Kernel) -> None:
    """Raise `InvalidGraphError` at the first broken rule."""
    _verify_body(kernel.body, set())


def _verify_body(body: Sequence[Statement], outer: set[Op]) -> None:
    visible = set(outer)
    for statement in body:
        for op in operands(statement):
            _require(op in visible or op.name in ("constant", "member"), "out of scope")
        if isinstance(statement, Op | Store) and statement.array and statement.index:
            low, high = bounds(statement.index)
            _require(low >= 0 and high < statement.array.size, "out of bounds")
        if isinstance(statement, Op):
            typed = statement.args[_UNTYPED_ARGS.get(statement.name, 0) :]
            _require(len({arg.dtype for arg in typed}) <= 1, "of mixed dtypes")
            visible.add(statement)
        elif isinstance(statement, Store):
            _require(statement.value.dtype == statement.array.dtype, "of mixed dtypes")
        elif isinstance(statement, Loop):
            varying = statement.start.varying or statement.stop.varying
            _require(not varying, "bounded by a value that differs between items")
            _verify_body(statement.body, visible | {statement.counter})
        elif isinstance(statement, If):
            waits = any(isinstance(inner, Barrier) for inner in walk(statement.body))
            _require(
                statement.together or not waits, "a barrier that some threads skip"
            )
            _verify_body(statement.body, visible)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidGraphError(f"a statement of the kernel is {problem}")
