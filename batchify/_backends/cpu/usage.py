"""Estimates, from a kernel's text, how often its statements run."""

from collections.abc import Iterator, Mapping, Sequence

from batchify._kernel.ir import (
    Array,
    Break,
    If,
    Index,
    Loop,
    Op,
    Statement,
    Store,
    is_variable,
    operands,
)

_TYPICAL_STEPS = 8  # Of a loop that ends when its items have converged.
MISPREDICTION_STEPS = 40  # At the end of a loop whose length keeps changing.
_SHORT_LATENCY = 3
_LATENCIES = {
    "fma": 4,
    "power": 24,
    "divide": 12,
    "sqrt": 18,
    "negative": 0,
    "index": 0,
}


def executions(
    body: Sequence[Statement], times: int = 1
) -> Iterator[tuple[Statement, int]]:
    """Every statement, and about how often it runs. A loop counts each of its steps."""
    for statement in body:
        count = times * typical_steps(statement) if type(statement) is Loop else times
        yield statement, count
        if isinstance(statement, Loop | If):
            yield from executions(statement.body, count)


def count_steps(
    body: Sequence[Statement], weights: Mapping[Statement, int] | None = None
) -> int:
    """About how long the body takes, in simple instructions."""
    total = 0
    for statement, count in executions(body):
        total += count * (weights or {}).get(statement, not is_variable(statement))
        if type(statement) is Loop and (statement.start.terms or statement.stop.terms):
            total += count // typical_steps(statement) * MISPREDICTION_STEPS
    return total


def outside_branches(body: Sequence[Statement]) -> Sequence[Statement]:
    """What is left if the branches that hold most of the work are skipped, else all."""
    rest = [statement for statement in body if not isinstance(statement, If)]
    if len(rest) < len(body) and 2 * count_steps(rest) < count_steps(body):
        return rest
    return body


def longest_chain(body: Sequence[Statement]) -> int:
    """About how many cycles the body takes if only its dependencies hold it up."""
    ready: dict[object, int] = {}
    now = longest = 0
    for statement in body:
        start = max([now, *(ready.get(op, 0) for op in operands(statement))])
        match statement:
            case Op(array=Array() as array, index=index):
                ready[statement] = max(start, ready.get((array, index), 0))
            case Op(name=name):
                ready[statement] = start + _LATENCIES.get(name, _SHORT_LATENCY)
                longest = max(longest, ready[statement])
            case Store(array=array, index=index):
                ready[array, index] = start
            case Loop() | If():
                steps = typical_steps(statement) if isinstance(statement, Loop) else 1
                now = longest = longest + steps * longest_chain(statement.body)
    return longest


def typical_steps(loop: Loop) -> int:
    steps = max(1, round(_middle(loop.stop) - _middle(loop.start)))
    return min(steps, _TYPICAL_STEPS) if ends_early(loop) else steps


def ends_early(loop: Loop) -> bool:
    return any(isinstance(statement, Break) for statement in loop.body)


def _middle(index: Index) -> float:
    return index.offset + sum(sum(op.bounds or ()) / 2 * k for op, k in index.terms)
