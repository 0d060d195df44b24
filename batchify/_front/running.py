"""Runs a program on the arguments of one call."""

from collections.abc import Sequence
from typing import Any

from batchify._batch.devices import (
    Array,
    array_module,
    fresh_copy,
    move,
)
from batchify._capture import draw_key
from batchify._front.arguments import Call
from batchify._front.blocks import Job, Shape, Target
from batchify._front.failures import failure_error
from batchify._front.program import Program


def run(program: Program, call: Call) -> Any:
    """The result in new arrays. The call's device must be the current one."""
    shape, device, leaves = call.shape, call.device, call.leaves
    engine = program.engine(device)
    outputs = program.allocate(shape, device)
    if call.is_flat and 0 < shape[0] <= engine.brief:
        inputs = program.pick_read(leaves)
        if program.prelude.outputs:
            inputs = (*inputs, *program.hoisted(call.shared))
        failed = engine.run(shape[0], inputs, outputs)
    else:
        leaves = broadcast_leaves(program, call)
        inputs, targets = program.pick_read(leaves), list(map(Target, outputs))
        job = Job(engine, shape, device, inputs, program.counters, targets)
        failed = run_job(job, program, call)
    arrays = (*outputs, *leaves)
    if program.passes_shared:
        arrays += tuple(
            spread(value, call) if ("shared", position) in program.origins else None
            for position, value in enumerate(call.shared)
        )
    result = program.result(arrays, shape, device)
    if failed or program.options.on_error == "mask":
        return conclude(program, call, result, outputs, failed)
    return result


def run_job(job: Job, program: Program, call: Call) -> bool:
    for generator, key, _ in call.generators:
        call.shared[key] = draw_key(generator)
    return 0 not in job.shape and job.run(program.hoisted(call.shared), program.name)


def conclude(
    program: Program, call: Call, result: Any, outputs: Sequence[Array], failed: bool
) -> Any:
    """Report failed items in the way that `on_error` asks for."""
    if failed:
        raise failure_error(outputs[-1], program.failures, call.device, result)
    if program.options.on_error == "raise":
        return result
    if program.failures:
        return result, outputs[-1]
    return result, array_module(call.device).ones(call.shape, bool)


def broadcast_leaves(program: Program, call: Call) -> list[Array]:
    """The batched arrays as views that all have the call's batch shape."""
    pairs = zip(call.leaves, program.batched_inputs, strict=True)
    return [_broadcast(leaf, call, value.shape) for leaf, value in pairs]


def spread(value: Array, call: Call) -> Array:
    """A shared value as a leaf of a batch, safe from later edits to the original."""
    return _broadcast(move(fresh_copy(value), call.device), call, value.shape)


def _broadcast(array: Array, call: Call, item: Shape) -> Array:
    if array.shape == call.shape + item:
        return array
    return array_module(call.device).broadcast_to(array, call.shape + item)
