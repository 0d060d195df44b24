"""Finds the loops whose steps can run side by side in the lanes of a vector."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from batchify._kernel.ir import (
    WRITES,
    Access,
    Array,
    Break,
    If,
    Index,
    Loop,
    Op,
    Store,
    accesses,
    operands,
    walk,
)

# How the partial results of each kind of fold are combined.
COMBINED_BY = {"fma": "add"} | {
    name: name for name in ("add", "maximum", "minimum", "bitwise_and", "bitwise_or")
}


class Independence(NamedTuple):
    """Why the steps of a loop do not depend on one another.

    Attributes:
        varying: The values that differ from step to step.
        local: Scratch arrays that each step fills for itself.
        folds: The stores that fold one more term into a variable.
    """

    varying: set[Op]
    local: set[Array]
    folds: list[Store]


def prove_independent(loop: Loop, uses: Counter[Array]) -> Independence | None:
    """`uses` counts the loads and stores of each array in the whole kernel."""
    by_array: dict[Array, list[Access]] = defaultdict(list)
    for array, _, access in accesses(loop.body):
        by_array[array].append(access)
    written = {a: xs for a, xs in by_array.items() if any(type(x) is Store for x in xs)}
    varying = {loop.counter}
    for statement in walk(loop.body):
        differs = not varying.isdisjoint(operands(statement))
        if isinstance(statement, Op):
            if statement.name in WRITES:  # Nothing is known of where it writes.
                return None
            if differs or statement.array in written:
                varying.add(statement)
        elif isinstance(statement, If | Break) or (type(statement) is Loop and differs):
            return None

    proof = Independence(varying, set(), [])
    for array, found in written.items():
        indices = [access.index for access in found if access.index]
        moving = {op for index in indices for op, _ in index.terms} & varying
        if moving == {loop.counter} and _one_column_each(loop, indices):
            continue
        if moving or array.space != "private":
            return None
        # Each step goes through the same places as the first, which has no earlier
        # values to read.
        if len(found) == uses[array]:
            proof.local.add(array)
        elif fold := _fold(loop, array, found):
            proof.folds.append(fold)
        else:
            return None
    return proof


def _one_column_each(loop: Loop, indices: Sequence[Index]) -> bool:
    """Whether step ``j`` stays in column ``j`` of rows that are long enough."""
    pitch = 0
    for index in indices:
        factors = dict(index.terms)
        if factors.pop(loop.counter, 0) != 1:
            return False
        pitch = math.gcd(pitch, index.offset - indices[0].offset, *factors.values())
    assert loop.counter.bounds
    first, last = loop.counter.bounds
    return not 0 < pitch <= last - first


def _fold(loop: Loop, array: Array, found: Sequence[Access]) -> Store | None:
    """The store of ``total = combine(total, term)``, if nothing else sees the total."""
    match found:
        case [Op() as old, Store(value=new) as store] if array.size == 1:
            readers = [
                (statement, op)
                for statement in walk(loop.body)
                for op in operands(statement)
                if op is old or op is new
            ]
            combines = new.name in COMBINED_BY and readers == [(new, old), (store, new)]
            as_addend = new.name != "fma" or new.args[2] is old
            together = old in loop.body and store in loop.body
            if combines and as_addend and together:
                return store
    return None
