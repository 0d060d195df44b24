"""``loop`` and ``cond`` in a kernel, with their state in registers if it fits."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from batchify._ir import Graph, Node, Value, carried, known_steps, overwritten
from batchify._kernel.frame import Frame, Writable
from batchify._kernel.scalars import Scalar
from batchify._kernel.tensors import Stored, Tensor, filled
from batchify._kernel.workspace import Workspace
from batchify._transforms import is_cheap

LowerRegion = Callable[[Graph, Frame], list[Tensor]]


def lower_loop(
    frame: Frame,
    loop: Node,
    lower_region: LowerRegion,
    storage: Callable[[Value], Stored],
) -> list[Stored]:
    w, (body,), count = frame.w, loop.regions, carried(loop)
    in_place = overwritten(loop)
    state = [
        (i in in_place and frame.take_over(loop, i)) or frame.copy(loop, i)
        for i in range(count)
    ]
    captured = frame.operands(loop)[count:]
    stacked = [storage(value) for value in loop.outputs[count:]]
    flag, active = state[0].stored, frame.active
    stops_each_item = loop.outputs[0].batched
    if stops_each_item and active is not None:
        flag[()] &= active  # An item that is dragged along must not keep it running.
    for step in w.steps(loop.attrs["steps"], reverse=loop.attrs["reverse"]):
        if known_steps(loop) is None:
            w.leave_loop_if(~flag[()])
        if stops_each_item:
            active = flag[()]
            state = [Writable(stored, active) for stored, _ in state]
        inputs = [filled((), step), *(stored for stored, _ in state[1:]), *captured]
        results = lower_region(body, Frame(w, body, inputs, state, active))
        for rows, row in zip(stacked, results[count:], strict=True):
            w.write(rows.take(inputs[0]), row)
        _assign(w, state, results[:count])
    return [*(stored for stored, _ in state), *stacked]


def lower_cond(frame: Frame, cond: Node, lower_region: LowerRegion) -> list[Stored]:
    """Each side in turn, for its own items. A costly one is skipped if it has none."""
    w, in_place = frame.w, overwritten(cond)
    lent = {
        i: (frame.take_over(cond, i) or frame.copy(cond, i)).stored
        for i in in_place.values()
    }
    operands = [lent.get(i, x) for i, x in enumerate(frame.operands(cond))]
    results = [
        lent[in_place[i]] if i in in_place else frame.allocate(value)
        for i, value in enumerate(cond.outputs)
    ]
    new = [stored for i, stored in enumerate(results) if i not in in_place]
    flag = operands[0][()]
    sides = [(cond.regions[0], flag), (cond.regions[1], ~flag)]
    sides.sort(key=lambda side: not is_cheap(side[0]))
    if not is_cheap(sides[0][0]):  # The second side reads what the first may skip.
        for stored in new:
            w.write(stored, filled(stored.shape, w.constant(0, stored.dtype)))
    for side, taken in sides:
        active = _both(frame.active, taken)
        is_first = side is sides[0][0]
        targets = [
            Writable(x, None if is_first and x in new else active) for x in results
        ]
        with nullcontext() if is_cheap(side) else w.when(active, together=True):
            writable = [Writable(stored, active) for stored in lent.values()]
            inner = Frame(w, side, operands, writable, active)
            _assign(w, targets, lower_region(side, inner))
    return results


def _both(active: Scalar | None, flag: Scalar) -> Scalar:
    return flag if active is None else active & flag


def _assign(
    w: Workspace, targets: Sequence[Writable], values: Sequence[Tensor]
) -> None:
    """All at once: any of the new values may still read any of the old."""
    changed = [
        (target.stored, w.copy(target.masked(new)))
        for target, new in zip(targets, values, strict=True)
        if new is not target.stored
    ]
    w.barrier()
    for stored, new in changed:
        w.write(stored, new)
