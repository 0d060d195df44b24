"""Finds the shared arguments that a function adds into, and refuses what else it does.

A first write to one starts tracing again, with that argument as a `Target`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from batchify._control.attempts import Attempt
from batchify._ir import INDEX_TYPE, ArrayType, Graph, Node, Value
from batchify._tracing import BatchedMatrix, Refusal, refuse, user_source
from batchify._tracing.matrix import TracedArray
from batchify._tracing.targets import ON_A_COPY
from batchify._tracing.trace import Target
from batchify._tracing.views import View
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.scatters import nodes_by_handle


class Accumulation(NamedTuple):
    """What the items do to one target.

    Attributes:
        argument: The input of the graph that it is given as, which nothing reads.
        handle: The input that the ``scatter`` nodes take.
    """

    argument: Value
    handle: Value
    kind: str


def as_target(trace: Attempt, given: BatchedMatrix) -> tuple[BatchedMatrix, Value]:
    """What the function gets in place of that argument, and its handle."""
    argument = given._view.buffer.data
    assert isinstance(argument, Value)
    handle = trace.builder.input(INDEX_TYPE, batched=True, name=argument.name)
    target = Target(handle, ArrayType(argument.shape, argument.dtype))
    target.layout = given._view.buffer.layout
    return TracedArray(View(target), argument.shape, argument.dtype), handle


def review_targets(
    trace: Attempt, graph: Graph, handles: Mapping[Value, Value]
) -> tuple[Accumulation, ...]:
    """`handles` has that of each argument that was traced as a target."""
    if not handles:
        return ()
    uses = nodes_by_handle(remove_dead_code(graph))
    found = []
    for argument, handle in handles.items():
        nodes = [node for node, _ in uses.get(handle, ())]
        if any(node.op == "target" for node in nodes):
            _refuse_reading(trace, argument, nodes, is_alone=len(handles) == 1)
        kinds = dict.fromkeys(node.attrs["kind"] for node in nodes)
        if len(kinds) > 1:
            refuse(
                f"the argument {argument.name} takes both np.{' and np.'.join(kinds)}, "
                "so the order of the items would matter",
                "Use an array for each, and combine them after the call.",
                nodes[-1].source,
            )
        found += [Accumulation(argument, handle, kind) for kind in kinds]
    return tuple(found)


def _refuse_reading(
    trace: Attempt, argument: Value, uses: list[Node], *, is_alone: bool
) -> None:
    last = {node.op: node.source for node in uses}
    read = last["target"]
    # What is read once the function has returned is given the caller's line.
    where = f" in line {read.line}" if read and read != user_source() else ""
    why = Refusal(
        f"this writes to the argument {argument.name}, which the function also "
        f"{'reads' if where else 'returns'}{where}",
        f"{ON_A_COPY} For all items to add into it, read a copy that you pass as "
        "another argument, and do not return it.",
    )
    if not is_alone:
        refuse(why.cause, why.fix, last.get("scatter"))
    # Only the items that write must fail, and there may be none.
    trace.lessons.targets[trace.shared_values[argument][0]] = why
    trace.retry_afresh()
