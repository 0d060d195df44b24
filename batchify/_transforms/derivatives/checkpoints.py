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
from batchify._transforms.derivatives.regions import Bundle, Step
from batchify._transforms.derivatives.tapes import Tape

_LONGEST_SEGMENT = 256
_MOST_SPARE_SLOTS = 32

Advance = Callable[[Sequence[Expr], Expr, Expr], Sequence[Expr]]
"""``advance(state, taken, count)`` runs `count` steps on from those `taken`."""

Undo = Callable[[Sequence[Expr], Expr, Expr, int, Bundle], Bundle]
"""``undo(state, taken, count, most, cotangents)`` goes back through those same steps.

There are at `most` so many. It maps the cotangents after them to those before.
"""


def undo_in_segments(
    tape: Tape,
    first: Sequence[Expr],
    count: Expr,
    cotangents: Bundle,
    advance: Advance,
    undo: Undo,
) -> Bundle:
    """The cotangents before the `count` steps that began in the `first` state."""
    g, half = count.g, tape.budget // 2  # One half for a tape, one for checkpoints.
    segment = max(1, min(_LONGEST_SEGMENT, half // max(tape.step_bytes, 1)))
    segments = ceil_div(tape.steps, segment)
    halvings = (segments - 1).bit_length()
    checkpoint_bytes = INT64.itemsize + sum(x.nbytes for x in tape.state)
    spare = max(1, min(_MOST_SPARE_SLOTS, half // checkpoint_bytes - halvings))
    slots, zero = spare + halvings, g.constant(0, INT64)
    # A checkpoint is the number of steps taken, and the state after them. Each of those
    # has a stack of its own, and `top` is the row of the latest.
    first_stacks = [x.broadcast((slots, *x.shape)) for x in (zero, *first)]
    own = 2 + len(first_stacks)  # The values carried for us. The rest are the caller's.

    def undo_last_segment(_: Expr, given: Bundle) -> Step:
        end, top, *stacks = given.values[:own]  # Steps from `end` on are undone.

        def push(_: Expr, given: Bundle) -> Step:
            top, *stacks = given.values
            taken, *state = (stack.row(top) for stack in stacks)
            parts = (spare - top).apply("maximum", 2)
            stride = _ceil_div(_ceil_div(end - taken, segment), parts) * segment
            checkpoint = [taken + stride, *advance(state, taken, stride)]
            pairs = zip(stacks, checkpoint, strict=True)
            stacks = [stack.with_row(top + 1, x) for stack, x in pairs]
            return Step(end - taken - stride > segment, Bundle([top + 1, *stacks]))

        is_far = end - stacks[0].row(top) > segment
        pushed = regions.loop(is_far, Bundle([top, *stacks]), push, steps=slots)
        top, *stacks = pushed.state.values
        taken, *state = (stack.row(top) for stack in stacks)
        after = Bundle(given.values[own:], given.derivatives)
        values, derivatives = undo(state, taken, end - taken, segment, after)
        return Step(taken > 0, Bundle([taken, top - 1, *stacks, *values], derivatives))

    values = [count, zero, *first_stacks, *cotangents.values]
    start = Bundle(values, cotangents.derivatives)
    last = regions.loop(count > 0, start, undo_last_segment, steps=segments).state
    return Bundle(last.values[own:], last.derivatives)


def _ceil_div(a: Expr, b: Expr | int) -> Expr:
    return (a - 1) // b + 1
