"""``scan`` and ``while`` as kernel loops, with their state in registers if it fits."""

from collections.abc import Callable, Sequence

from batchify._ir import Node
from batchify._kernel.indexing import to_int64
from batchify._kernel.scalars import select
from batchify._kernel.tensors import Stored, Tensor, elementwise, filled
from batchify._kernel.workspace import Workspace

Body = Callable[[Sequence[Tensor]], list[Tensor]]


def lower_scan(
    w: Workspace,
    node: Node,
    operands: Sequence[Tensor],
    body: Body,
    stacked: Sequence[Stored],
) -> list[Stored]:
    count, length = node.attrs["states"], node.attrs["length"]
    state = [w.copy(x) for x in operands[:count]]
    for counter in w.loop(0, length):
        step = length - 1 - counter if node.attrs["reverse"] else counter
        results = body(
            [filled((), to_int64(w.builder, step)), *state, *operands[count:]]
        )
        for rows, emitted in zip(stacked, results[count:], strict=True):
            w.write(rows.part(step), emitted)
        _replace(w, state, results[:count])
    return [*state, *stacked]


def lower_while(
    w: Workspace, node: Node, operands: Sequence[Tensor], body: Body
) -> list[Stored]:
    count = len(node.outputs)
    state = [w.copy(x) for x in operands[:count]]
    for _ in w.loop(0, node.attrs["max_steps"]):
        running = state[0][()]
        w.leave_loop_if(~running)
        results = body([*state[1:], *operands[count:]])
        kept = [
            elementwise(select, old.dtype, filled(old.shape, running), new, old)
            for new, old in zip(results, state, strict=True)
        ]
        _replace(w, state, kept)
    return state


def _replace(w: Workspace, state: Sequence[Stored], values: Sequence[Tensor]) -> None:
    """Assign all at once: any of the new values may still read any of the old."""
    changed = [
        (old, w.copy(new))
        for old, new in zip(state, values, strict=True)
        if new is not old
    ]
    w.barrier()
    for old, new in changed:
        w.write(old, new)
