"""Keeps a few long items from holding up the lanes beside them.

All lanes of a tile stay in a loop until the last has finished. Once the idle ones have
wasted more than it would cost to start the others afresh, the tile gives those up. They
are the *stragglers*, and run again later, packed together. An item's result is the same
whichever items run beside it, so this changes no bits.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchify._backends.cpu.placement import Placement
from batchify._backends.cpu.scalar_ops import cast
from batchify._backends.cpu.usage import count_steps, ends_early, typical_steps
from batchify._backends.cpu.writer import BYTE, Function, Reg, Variable
from batchify._ir import BOOL, INT64
from batchify._kernel.ir import Break, If, Loop, Op, Statement, walk

FLAGS = "%stragglers"  # Points to a byte for each item of the tile, which starts as 0.

_LONG_LOOP = 64  # In steps. The sweeps of a factorisation are fewer.
_PATIENCE = 2  # The waste must be this many times the cost of starting afresh.
# To gather an item and put its results back, in the steps of `count_steps`.
_STEPS_TO_MOVE, _STEPS_TO_MOVE_A_BYTE = 400, 2


class Uneven(NamedTuple):
    """The test of a loop that may give items up.

    Attributes:
        overhead: What else it takes to run an item again, in steps of that loop.
    """

    loop: Loop
    test: Break
    overhead: int


def find_uneven_loop(placement: Placement) -> Uneven | None:
    """It must be the only long one: an unfinished item could spin in the next.

    What an item adds into a target cannot be done twice, and ragged items are packed
    by their lengths beforehand.
    """
    kernel = placement.kernel
    names = {statement.name for statement in walk(kernel.body) if type(statement) is Op}
    loops = [loop for loop in _outermost_loops(kernel.body) if _may_be_long(loop)]
    if placement.lanes == 1 or len(loops) != 1 or names & {"scatter", "peek"}:
        return None
    (loop,) = loops
    test = next((x for x in loop.body if isinstance(x, Break)), None)
    if test is None or not test.condition.varying or loop.stop.offset < _LONG_LOOP:
        return None
    step = max(count_steps([loop]) // typical_steps(loop), 1)
    moved = sum(a.nbytes for a in placement.places if a.space in ("input", "output"))
    rest = count_steps(kernel.body) - count_steps([loop])
    overhead = rest + _STEPS_TO_MOVE + _STEPS_TO_MOVE_A_BYTE * moved
    return Uneven(loop, test, overhead // step + 1)


def _outermost_loops(body: Sequence[Statement]) -> Iterator[Loop]:
    for statement in body:
        if isinstance(statement, Loop):
            yield statement
        elif isinstance(statement, If):
            yield from _outermost_loops(statement.body)


def _may_be_long(loop: Loop) -> bool:
    return any(
        isinstance(inner, Loop)
        and inner.stop.offset >= _LONG_LOOP
        and ends_early(inner)
        for inner in walk([loop])
    )


class Stragglers:
    """Counts the waste in one tile.

    Attributes:
        given_up: The lanes whose results and alarms are void.
    """

    def __init__(self, code: Function, uneven: Uneven, lanes: int) -> None:
        self._code, self._overhead, self._lanes = code, uneven.overhead, lanes
        # A tile that is not full is the last, and has nobody to pack its items with.
        is_full = Reg(code, "%last", INT64, 1).equals(lanes - 1)
        self._waste = Variable(is_full.select(code.constant(0), -(1 << 62)))
        self.given_up = Variable(code.constant(False, BOOL, lanes))

    def leave_if_few(self, running: Reg, step: Reg, label: str) -> None:
        code, lanes = self._code, self._lanes
        bits = code.define(f"bitcast {running} to i{lanes}")
        busy = code.emit(f"zext i{lanes} {bits} to i64", INT64).intrinsic("ctpop")
        self._waste.set(waste := self._waste.get() + lanes - busy)
        with code.when(waste > busy * (step + self._overhead) * _PATIENCE):
            self.given_up.set(running)
            code.store(FLAGS, cast(running, BYTE))
            code.write(f"br label %{label}")
            code.start_block(code.new_label())
