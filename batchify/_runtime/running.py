"""Runs a program on the arguments of one call."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from batchify._data.casting import as_dtype
from batchify._data.ragged import Ragged
from batchify._devices import (
    Array,
    all_true,
    arithmetic_device,
    array_module,
    fresh_copy,
    move,
)
from batchify._ir import Shape, is_half, number_kind
from batchify._library.random.stream import draw_key
from batchify._runtime.blocks import Job, Target
from batchify._runtime.call import Call
from batchify._runtime.failures import failure_error, find_failed
from batchify._runtime.folding import Folding, Totals
from batchify._runtime.program import NEED_ITEMS, Program
from batchify._runtime.ragged import NewRows, readable
from batchify._transforms.failures import BLANKS

T = TypeVar("T")


def run(program: Program, call: Call) -> Any:
    """The result in new arrays. The call's device must be the current one."""
    shape, device, leaves = call.shape, call.device, call.leaves
    if program.folded:
        folding = Folding(reading_job(program, call, device))
        totals = _with_shared(folding.run, program, call)
        return conclude_reduction(program, call, totals)
    engine = program.engine(device)
    outputs = program.allocate(shape, device)
    if call.is_flat and engine.needs_no_plan(shape[0]):
        inputs = program.pick_read(leaves)
        if program.prelude.outputs:
            inputs = (*inputs, *program.hoisted(call.shared))
        failed = engine.run(shape[0], inputs, outputs)
    else:
        leaves = broadcast_leaves(program, call)
        inputs, targets = program.pick_read(leaves), list(map(Target, outputs))
        job = Job(engine, shape, device, inputs, program.counters, targets)
        kept = {i: leaves[leaf].keep() for i, leaf in program.ragged_outputs.items()}
        failed = run_job(job, program, call)
        outputs = [kept.get(i, array) for i, array in enumerate(outputs)]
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


def reading_job(program: Program, call: Call, device: str) -> Job:
    """The call as a job with no outputs."""
    inputs = program.pick_read(broadcast_leaves(program, call))
    return Job(program.engine(device), call.shape, device, inputs, program.counters)


def shared_inputs(program: Program, call: Call) -> Sequence[Array]:
    """Those of the body, if there are items. This advances the call's generators."""
    for generator, key, _ in call.generators:
        call.shared[key] = draw_key(generator)
    return () if 0 in call.shape else program.hoisted(call.shared)


def run_job(job: Job, program: Program, call: Call) -> bool:
    if 0 in job.shape:
        shared_inputs(program, call)
        return False
    return _with_shared(job.run, program, call)


def _with_shared(
    work: Callable[[Sequence[Any], str], T], program: Program, call: Call
) -> T:
    """Do `work` with the body's inputs that follow the items': shared ones, targets."""
    shared = shared_inputs(program, call)
    if not program.accumulations:
        return work(shared, program.name)
    device, count = call.device, math.prod(call.shape)
    engine = program.engine(device)
    with ExitStack() as stack:
        accumulators = [
            stack.enter_context(
                engine.accumulator(n, call.shared[i], x.kind, device, count)
            )
            for n, (i, x) in enumerate(program.scattered_into)
        ]
        return work([*shared, *accumulators], program.name)


def conclude_reduction(program: Program, call: Call, totals: Totals) -> Any:
    """The result's struct. Nothing here waits for a GPU."""
    values, ok, failed = totals
    home, reduction = arithmetic_device(call.device), program.options.reduce
    xp = array_module(home)
    masks = program.options.on_error == "mask"
    count = math.prod(call.shape)
    if not count and not masks and reduction in ("max", "min"):
        raise ValueError(
            f'{program.name} has reduce="{reduction}", but the batch has no items. '
            'With on_error="mask" the result is NaN or 0 instead.'
        )
    if failed:
        count -= len(failed.indices)
    elif program.has_tally:
        *values, tally = values
        count = tally if reduction == "mean" else tally == 1
    if reduction == "mean":
        with np.errstate(all="ignore"):
            values = [_mean(move(x, home), count) for x in values]
    elif reduction in NEED_ITEMS and (program.has_tally or not count):
        blanks = [x.dtype.type(BLANKS[number_kind(x.dtype)]) for x in values]
        some = xp.asarray(count, bool)
        values = [xp.where(some, *pair) for pair in zip(values, blanks, strict=True)]
    with np.errstate(all="ignore"):
        values = [
            as_dtype(x, item.dtype) if is_half(item.dtype) else x
            for x, item in zip(values, program.traced.graph.outputs, strict=True)
        ]
    values = [move(x, call.device)[()] for x in values]
    result = program.traced.result_tree.unflatten(values)
    if failed:
        raise failure_error(failed, program.failures, call.shape, result)
    if not masks:
        return result
    return result, all_true(call.shape, call.device) if ok is None else ok


def _mean(total: Array, count: Any) -> Array:
    """Divides in double precision, which holds any count, and rounds once."""
    wide = np.promote_types(total.dtype, np.float64)
    return as_dtype(as_dtype(total, wide) / count, total.dtype)


def conclude(
    program: Program, call: Call, result: Any, outputs: Sequence[Array], failed: bool
) -> Any:
    """Report failed items in the way that `on_error` asks for."""
    if failed:
        found = find_failed(outputs[-1], call.device)
        raise failure_error(found, program.failures, call.shape, result)
    if program.options.on_error == "raise":
        return result
    if program.failures:
        return result, outputs[-1]
    return result, all_true(call.shape, call.device)


def broadcast_leaves(program: Program, call: Call) -> list[Array]:
    """The batched arrays as views that all have the call's batch shape.

    After them come the ragged rows that the program writes.
    """
    leaves = [
        readable(leaf).broadcast(call.shape)
        if isinstance(leaf, Ragged)
        else _broadcast(leaf, call, value.shape)
        for leaf, value in zip(call.leaves, program.batched_inputs, strict=False)
    ]
    return leaves + [NewRows(leaves[i], row, cuts) for i, row, cuts in program.new_rows]


def spread(value: Array, call: Call) -> Array:
    """A shared value as a leaf of a batch, safe from later edits to the original."""
    return _broadcast(move(fresh_copy(value), call.device), call, value.shape)


def _broadcast(array: Array, call: Call, item: Shape) -> Array:
    if array.shape == call.shape + item:
        return array
    return array_module(call.device).broadcast_to(array, call.shape + item)
