"""Estimates the registers that a kernel needs, from the values alive at once."""

import itertools
from collections.abc import Sequence

from batchify._kernel import Kernel
from batchify._kernel.ir import Array, If, Loop, Op, Statement, Store, operands, walk

# A longer private array is a sequence that lives in memory anyway.
_LARGEST_ARRAY_IN_REGISTERS = 2048


def peak_registers(kernel: Kernel) -> int:
    first: dict[Op | Array, int] = {}
    last: dict[Op | Array, int] = {}
    clock = itertools.count()

    def visit(body: Sequence[Statement]) -> None:
        for statement in body:
            now = next(clock)
            for holder in _holders(statement):
                first.setdefault(holder, now)
                last[holder] = now
            if isinstance(statement, Loop | If):
                visit(statement.body)
            if isinstance(statement, Loop):  # The next step needs them again.
                end = next(clock)
                for inner in walk(statement.body):
                    for holder in _holders(inner):
                        if first[holder] < now:
                            last[holder] = end

    visit(kernel.body)
    changes = [0] * (next(clock) + 1)
    for holder, born in first.items():
        changes[born] += _registers(holder)
        changes[last[holder]] -= _registers(holder)
    return max(itertools.accumulate(changes))


def _holders(statement: Statement) -> list[Op | Array]:
    holders: list[Op | Array] = [*operands(statement)]
    if isinstance(statement, Op | Store) and statement.array:
        holders.append(statement.array)
    return [*holders, statement] if isinstance(statement, Op) else holders


def _registers(holder: Op | Array) -> int:
    if isinstance(holder, Array):
        held = (
            holder.space == "private" and holder.nbytes <= _LARGEST_ARRAY_IN_REGISTERS
        )
        return holder.size * max(1, holder.dtype.itemsize // 4) if held else 0
    if holder.name == "constant" or (holder.array and holder.array.space == "private"):
        return 0
    return max(1, holder.dtype.itemsize // 4)
