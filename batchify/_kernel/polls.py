"""Chooses where a kernel asks whether it should stop, so that Ctrl-C is heard.

Asking is slow, so a kernel keeps a count, its fuel. Each pass through a long loop or a
large branch subtracts the statements in it, and only when the fuel runs out does the
kernel poll, and fill up again. Short loops stay as they are: they are paid for in
advance by whatever holds them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchify._kernel.builder import bounds
from batchify._kernel.ir import Break, If, Loop, Op, Statement

FUEL = 1 << 17

# To pay this much for work that is then skipped makes polls hardly more frequent.
_MOST_PREPAID_IF_UNCERTAIN = FUEL // 16

# C's fmod divides bit by bit, for microseconds if the exponents are far apart.
_CALLS_FMOD = "fmod", "remainder", "floor_divide"
_FMOD_COST = 256


class Polls(NamedTuple):
    """What a body costs, in statements.

    Attributes:
        charges: The fuel to subtract before the first statement of some inner bodies.
        prepaid: The most that the body can execute outside those.
    """

    charges: dict[Statement, int]
    prepaid: int


def plan_polls(
    body: Sequence[Statement], can_poll: Callable[[Loop | If], bool] = lambda _: True
) -> Polls:
    charges: dict[Statement, int] = {}
    prepaid = sum(map(_cost, body))
    for block in body:
        if not isinstance(block, Loop | If) or not block.body:
            continue
        inner = plan_polls(block.body, can_poll)
        charges |= inner.charges
        most = _most_passes(block) * inner.prepaid
        if most > _most_prepaid(block) and can_poll(block):
            charges[block.body[0]] = min(inner.prepaid, FUEL)
        else:
            prepaid += most
    return Polls(charges, prepaid)


def _cost(statement: Statement) -> int:
    if isinstance(statement, Op) and statement.name in _CALLS_FMOD:
        return _FMOD_COST if statement.dtype.kind == "f" else 1
    return 1


def _most_passes(block: Loop | If) -> int:
    if isinstance(block, If):
        return 1
    return max(bounds(block.stop)[1] - bounds(block.start)[0], 0)


def _most_prepaid(block: Loop | If) -> int:
    uncertain = isinstance(block, If) or any(type(s) is Break for s in block.body)
    return _MOST_PREPAID_IF_UNCERTAIN if uncertain else FUEL
