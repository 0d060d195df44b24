"""``loop`` and ``cond`` in a kernel, with their state in registers if it fits."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from batchify._ir import Graph, Node, Value, carried, known_steps, overwritten
from batchify._kernel.frame import Frame, Writable
from batchify._kernel.scalars import Scalar
from batchify._kernel.tensors import Stored, Tensor, filled
from batchify._kernel.workspace import Workspace
from batchify._transforms import count_steps, is_cheap

LowerRegion = Callable[[Graph, Frame], list[Tensor]]

# A side that takes this many times fewer steps than the other is never skipped.
_SLIGHT = 8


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


def lower_cond(
    frame: Frame,
    cond: Node,
    lower_region: LowerRegion,
    storage: Callable[[Value], Stored],
) -> list[Tensor]:
    """Each side in turn, for its own items. A costly one is skipped if it has none."""
    w, in_place = frame.w, overwritten(cond)
    lent = {
        i: (frame.take_over(cond, i) or frame.copy(cond, i)).stored
        for i in in_place.values()
    }
    operands = [lent.get(i, x) for i, x in enumerate(frame.operands(cond))]
    flag = operands[0][()]
    costlier, cheaper = sorted(
        zip(cond.regions, (flag, ~flag), strict=True),
        key=lambda side: -count_steps(side[0]),
    )
    buffers = {i: lent[operand] for i, operand in in_place.items()}
    new = {i: storage(x) for i, x in enumerate(cond.outputs) if i not in in_place}
    for stored in new.values():
        w.write(stored, filled(stored.shape, w.constant(0, stored.dtype)))

    def lower(side: Graph, active: Scalar) -> list[Tensor]:
        writable = [Writable(stored, active) for stored in lent.values()]
        return lower_region(side, Frame(w, side, operands, writable, active))

    def run(side: Graph, taken: Scalar, *, keeps_others: bool) -> None:
        active = _both(frame.active, taken)
        with nullcontext() if is_cheap(side) else w.when(active, together=True):
            values = lower(side, active)
            for i, stored in new.items():  # No side reads these, so they need no copy.
                target = Writable(stored, active if keeps_others else None)
                w.write(stored, target.masked(values[i]))
            targets = [Writable(stored, active) for stored in buffers.values()]
            _assign(w, targets, [values[i] for i in buffers])

    run(*costlier, keeps_others=False)
    side, taken = cheaper
    is_slight = is_cheap(side) or _SLIGHT * count_steps(side) < count_steps(costlier[0])
    if in_place or not is_slight:
        run(side, taken, keeps_others=True)
        return [(buffers | new)[i] for i in range(len(cond.outputs))]
    # Blended, this side fuses with what reads it, as if there were no branch.
    values = lower(side, _both(frame.active, taken))
    return [Writable(new[i], taken).masked(x) for i, x in enumerate(values)]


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
