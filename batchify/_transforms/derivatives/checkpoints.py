"""Goes back through a loop of any length in a fixed amount of memory.

The steps are undone a segment at a time, last first. A segment's tape is made by
running the loop again from a checkpoint, which is a copy of the state. Checkpoints lie
on a stack. While the top one is more than a segment from the steps still to be undone,
the loop runs on from it and pushes another.

With enough spare slots that is one more pass over the loop. With fewer, checkpoints are
spread evenly, and the same is done between them. Once no slot is spare, each push
halves the distance, and the stack has room for as many halvings as the longest loop
needs. So it cannot overflow, and the cost grows at worst as ``n log n``.
"""

from collections.abc import Callable, Sequence

from batchify._ir import INT64, ceil_div
from batchify._transforms.derivatives import regions
from batchify._transforms.derivatives.expressions import Expr
from batchify._transforms.derivatives.masked import ROW
from batchify._transforms.derivatives.regions import Bundle, Step
from batchify._transforms.derivatives.tapes import Tape

_LONGEST_SEGMENT = 256
_MOST_SPARE_SLOTS = 32

Advance = Callable[[Sequence[Expr], Expr, Expr], Sequence[Expr]]
"""From a state, the steps taken so far and a count: the state that many steps later."""

Undo = Callable[[Sequence[Expr], Expr, Expr, int, Bundle], Bundle]
"""From the same, a bound on the count and the cotangents after those steps: before."""


def undo_in_segments(
    tape: Tape,
    first: Sequence[Expr],
    count: Expr,
    cotangents: Bundle,
    advance: Advance,
    undo: Undo,
) -> Bundle:
    g, half = count.g, tape.budget // 2
    segment = max(1, min(_LONGEST_SEGMENT, half // max(tape.step_bytes, 1)))
    halvings = (ceil_div(tape.steps, segment) - 1).bit_length()
    fitting = half // (INT64.itemsize + sum(x.nbytes for x in tape.state))
    spare = max(1, min(_MOST_SPARE_SLOTS, fitting - halvings))
    zero = g.constant(0, INT64)
    # A checkpoint is the number of steps taken, and the state after them.
    empty = [x.broadcast((spare + halvings, *x.shape)) for x in (zero, *first)]

    def undo_last_segment(_: Expr, given: Bundle) -> Step:
        left, top, *stacks = given.values[: 2 + len(empty)]

        def push(_: Expr, given: Bundle) -> Step:
            top, *stacks = given.values
            taken, *state = (stack.row(top) for stack in stacks)
            parts = (spare - top).apply("maximum", 2)
            stride = _ceil_div(_ceil_div(left - taken, segment), parts) * segment
            later = zip(
                stacks, [taken + stride, *advance(state, taken, stride)], strict=True
            )
            stacks = [stack.write(ROW, [top + 1], x) for stack, x in later]
            return Step(left - taken - stride > segment, Bundle([top + 1, *stacks]))

        is_far = left - stacks[0].row(top) > segment
        pushed = regions.loop(
            is_far, Bundle([top, *stacks]), push, steps=spare + halvings
        )
        top, *stacks = pushed.state.values
        taken, *state = (stack.row(top) for stack in stacks)
        after = Bundle(given.values[2 + len(empty) :], given.derivatives)
        values, derivatives = undo(state, taken, left - taken, segment, after)
        return Step(taken > 0, Bundle([taken, top - 1, *stacks, *values], derivatives))

    start = Bundle([count, zero, *empty, *cotangents.values], cotangents.derivatives)
    segments = ceil_div(tape.steps, segment)
    last = regions.loop(count > 0, start, undo_last_segment, steps=segments).state
    return Bundle(last.values[2 + len(empty) :], last.derivatives)


def _ceil_div(a: Expr, b: Expr | int) -> Expr:
    return (a - 1) // b + 1
