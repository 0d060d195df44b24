"""Runs a program on the arguments of one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._batch.devices import (
    CPU,
    Array,
    array_module,
    fresh_copy,
    move,
)
from batchify._front.arguments import Call
from batchify._front.blocks import Job, Shape, Target
from batchify._front.failures import failure_error
from batchify._front.memory import allocate
from batchify._front.program import Program


def run(program: Program, call: Call) -> Any:
    """The result in new arrays. The call's device must be the current one."""
    shape, device, leaves = call.shape, call.device, call.leaves
    engine = program.engine(device)
    if call.is_flat and 0 < shape[0] <= engine.brief:
        empty, outputs = np.empty if device == CPU else array_module(device).empty, []
        try:
            for item, dtype in program.output_types:
                outputs.append(empty(shape + item, dtype))
        except MemoryError:
            outputs.clear()
            outputs = allocate(program.output_types, shape, device)
        inputs = program.pick_read(leaves)
        if call.shared or program.prelude.outputs:
            inputs = (*inputs, *program.hoisted(call.shared))
        failed = engine.run(shape[0], inputs, outputs)
    else:
        outputs = allocate(program.output_types, shape, device)
        leaves = broadcast_leaves(call)
        inputs = program.pick_read(leaves)
        job = Job(engine, shape, device, inputs, list(map(Target, outputs)))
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


def broadcast_leaves(call: Call) -> list[Array]:
    """The batched arrays as views that all have the call's batch shape."""
    return [
        _broadcast(leaf, call, type.shape)
        for batch in call.batches
        for leaf, type in zip(batch._leaves, batch._layout.types, strict=True)
    ]


def spread(value: Array, call: Call) -> Array:
    """A shared value as a leaf of a batch, safe from later edits to the original."""
    return _broadcast(move(fresh_copy(value), call.device), call, value.shape)


def _broadcast(array: Array, call: Call, item: Shape) -> Array:
    if array.shape == call.shape + item:
        return array
    return array_module(call.device).broadcast_to(array, call.shape + item)
