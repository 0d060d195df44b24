"""Moves each load down to its first use.

A block of a product fits the registers only in that order, which LLVM does not find.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from batchify._kernel.ir import If, Kernel, Loop, Op, Statement, Store, operands


def sink_loads(kernel: Kernel) -> Kernel:
    return replace(kernel, body=list(_sunk(kernel.body)))


def _sunk(body: Sequence[Statement]) -> Iterator[Statement]:
    """A load passes neither a store to its array, nor a loop, a branch or a break."""
    waiting: dict[Op, None] = {}
    for statement in body:
        due = [op for op in operands(statement) if op in waiting]
        if isinstance(statement, Store):
            due += [op for op in waiting if op.array is statement.array]
        elif not isinstance(statement, Op):
            due += waiting
        for op in dict.fromkeys(due):
            del waiting[op]
            yield op
        if isinstance(statement, Op) and statement.name == "load":
            waiting[statement] = None
        elif isinstance(statement, Loop | If):
            yield replace(statement, body=list(_sunk(statement.body)))
        else:
            yield statement
    yield from waiting
