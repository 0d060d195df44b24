"""Chooses where a kernel asks whether it should stop, so that Ctrl-C is heard.

Asking is slow, so a kernel keeps a count, its fuel. Each pass through a long loop or a
large branch subtracts the statements in it, and only when the fuel runs out does the
kernel poll, and fill up again. Short loops stay as they are: they are paid for in
advance by whatever holds them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchify._ir.scalar_ops import ELEMENTARY_FUNCTIONS
from batchify._kernel.builder import bounds
from batchify._kernel.ir import Break, If, Loop, Op, Statement

# Statements between two polls: a millisecond or so of work, on either kind of device.
CPU_FUEL = 1 << 22
GPU_FUEL = 1 << 17

# To pay this part of the fuel for work that is then skipped, or for one of many loops,
# makes polls hardly more frequent.
_SMALL_PART = 32

_COSTS_FOR_FLOATS = {
    **dict.fromkeys(ELEMENTARY_FUNCTIONS, 32),
    **dict.fromkeys(("sqrt", "divide"), 4),
}
# If the exponents are far apart, C's fmod divides bit by bit, for microseconds.
_CALLS_FMOD = "fmod", "remainder", "floor_divide"
_FMODS_BETWEEN_POLLS = 512


class Polls(NamedTuple):
    """What a body costs, in statements.

    Attributes:
        charges: The fuel to subtract before the first statement of some inner bodies.
        prepaid: The most that the body can execute outside those.
    """

    charges: dict[Statement, int]
    prepaid: int


def plan_polls(
    body: Sequence[Statement],
    fuel: int,
    can_poll: Callable[[Loop | If], bool] = lambda _: True,
) -> Polls:
    charges: dict[Statement, int] = {}
    prepaid = sum(_cost(statement, fuel) for statement in body)
    for block in body:
        if not isinstance(block, Loop | If) or not block.body:
            continue
        inner = plan_polls(block.body, fuel, can_poll)
        charges |= inner.charges
        most = _most_passes(block) * inner.prepaid
        is_short = most <= fuel // _SMALL_PART or (
            _always_runs_through(block) and prepaid + most <= fuel
        )
        if is_short or not can_poll(block):
            prepaid += most
        else:
            charges[block.body[0]] = min(inner.prepaid, fuel)
    return Polls(charges, prepaid)


def _cost(statement: Statement, fuel: int) -> int:
    if not isinstance(statement, Op) or statement.dtype.kind != "f":
        return 1
    if statement.name in _CALLS_FMOD:
        return fuel // _FMODS_BETWEEN_POLLS
    return _COSTS_FOR_FLOATS.get(statement.name, 1)


def _most_passes(block: Loop | If) -> int:
    if isinstance(block, If):
        return 1
    return max(bounds(block.stop)[1] - bounds(block.start)[0], 0)


def _always_runs_through(block: Loop | If) -> bool:
    return isinstance(block, Loop) and not any(type(s) is Break for s in block.body)
