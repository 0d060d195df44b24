"""Decides what a loop keeps of each step for the way back. That record is its tape.

It keeps the state, from which the body is computed again. But a buffer, which is a
large part of the state that is changed in place, would cost its whole size in each
step. Of a buffer, only what the step reads is kept: ``x[k + 1] = f(x[k])`` keeps the
row ``x[k]``. A buffer that is merely filled costs nothing.
"""

from collections.abc import Iterable
from typing import TypeAlias

from batchify._ir import INT64, SMALL_ARRAY, VIEW_OPS, Node, Value, carried, overwritten

Key: TypeAlias = "Value | tuple[Node, Key | None]"
"""Names what is kept of a step: a value of the body, or something of an inner loop.

``(loop, key)`` is that entry of the inner loop's tape, and ``(loop, None)`` is how many
steps it took.
"""

# Their result is a part or a later version of their first operand.
_ALIASING_OPS = VIEW_OPS | {"gather", "update"}
# A tape within this many times the buffers takes less room than checkpoints of them.
_BUFFERS_IN_A_TAPE = 4


class Tape:
    """The plan for one loop.

    Args:
        budget: The bytes that an item's tape should stay within.
        borrowed: The positions of captured operands that are an outer loop's buffers.

    Attributes:
        kept: The bytes of each thing that is kept of a step.
        inner: The loops in the body that read a buffer. Their tapes are kept too.
        fits: Whether every step can be kept at once.
    """

    def __init__(self, loop: Node, budget: int, borrowed: Iterable[int] = ()) -> None:
        (body,), self.budget, self.steps = loop.regions, budget, loop.attrs["steps"]
        self.state = body.inputs[1 : carried(loop)]
        in_place = (body.inputs[position] for position in overwritten(loop))
        self.buffers = {x for x in in_place if x.size > SMALL_ARRAY}
        self.kept: dict[Key, int] = {}
        self.inner: dict[Node, Tape] = {}
        self._keep(x for x in self.state if x not in self.buffers)
        # The buffers, their later versions, and views of either.
        self._aliases = self.buffers | {body.inputs[i] for i in borrowed}
        for node in body.nodes:
            if not self._aliases.isdisjoint(node.inputs):
                self._visit(node)
        self.step_bytes = sum(self.kept.values())
        buffer_bytes = sum(x.nbytes for x in self.buffers)
        room = max(budget, _BUFFERS_IN_A_TAPE * buffer_bytes)
        self.fits = self.steps * max(self.step_bytes, 1) <= room

    def _keep(self, values: Iterable[Value]) -> None:
        self.kept.update((x, x.nbytes) for x in values)

    def _visit(self, node: Node) -> None:
        """Keep the aliases that `node` computes with, unless it only makes another."""
        aliases, read = self._aliases, node.inputs
        if node.op in _ALIASING_OPS and read[0] in aliases:
            aliases.update(node.outputs)
            read = read[1:]
        if not (carried(node) and self._keep_inner_tape(node)):
            self._keep(x for x in read if x in aliases)

    def _keep_inner_tape(self, loop: Node) -> bool:
        """In the place of the buffers that it reads. False if the tape is too big."""
        count, (body,) = carried(loop), loop.regions
        borrowed = [i for i, x in enumerate(loop.inputs) if x in self._aliases]
        tape = Tape(loop, self.budget, (i for i in borrowed if i >= count))
        if not tape.fits:
            return False
        self.inner[loop] = tape
        self.kept[loop, None] = INT64.itemsize
        for key, size in tape.kept.items():
            self.kept[loop, key] = size * tape.steps
        changed = (i for i in borrowed if body.inputs[i] in tape.buffers)
        self._aliases.update(loop.outputs[i] for i in changed)
        self._keep(x for x in loop.outputs if x not in self._aliases)
        return True
