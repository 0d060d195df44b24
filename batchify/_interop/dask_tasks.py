"""What a Dask worker does with one chunk of a call.

It is sent the traced graph and not the function. So it needs none of the user's code,
and computes with the values that globals had at the call.
"""

import functools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._backends.executable import Folded
from batchify._data.lazy import checked_chunk
from batchify._devices import (
    Array,
    array_module,
    device_kind,
    device_of,
    move,
    on_device,
)
from batchify._ir import Failure, Graph, Shape
from batchify._runtime.blocks import Job, Target
from batchify._runtime.engines import Engine, EngineName
from batchify._runtime.failures import Failed, failure_error, find_failed, join_failed
from batchify._runtime.folding import Folding, Totals, Tree
from batchify._runtime.memory import Allocator
from batchify._transforms import Reduction


class Recipe(NamedTuple):
    """The parts of a `Program` that a worker needs."""

    name: str
    body: Graph
    counters: Sequence[int]
    failures: Sequence[Failure]
    engine: EngineName
    folded: Folded | None


class Chunk(NamedTuple):
    """A box of items, and the batch shapes of the inputs that broadcast to it."""

    origin: Shape
    shape: Shape
    input_shapes: Sequence[Shape]


class Outcome(NamedTuple):
    """What a chunk gives, or several that have been joined.

    Attributes:
        outputs: Those of the body. Under ``reduce=``, their totals.
        failed: The items that failed, by their positions in the whole batch.
        error: For those items alone.
        ok: Under ``reduce=`` and ``on_error="mask"``, which items counted.
    """

    outputs: Sequence[Array]
    failed: Failed | None = None
    error: Exception | None = None
    ok: Array | None = None


class Work:
    """All that the tasks of one call have in common. Dask does not look inside it."""

    def __init__(
        self, recipe: bytes, shared: Sequence[Array], shape: Shape, device: str
    ) -> None:
        self.recipe, self.shared = recipe, shared
        self.shape, self.device = shape, device


@functools.lru_cache(maxsize=64)
def _prepared(pickled: bytes, kind: str) -> tuple[Recipe, Engine]:
    recipe: Recipe = pickle.loads(pickled)
    # Dask has a thread for each core already.
    return recipe, Engine(recipe.body, recipe.engine, kind, recipe.folded, alone=True)


def run_chunk(chunk: Chunk, work: Work, *arrays: Any) -> Outcome:
    recipe, engine = _prepared(work.recipe, device_kind(work.device))
    device = work.device
    if arrays and not engine.on_host and device_of(arrays[0]) != "cpu":
        device = device_of(arrays[0])  # Each worker may have its own GPU.
    with on_device(device):
        inputs = _inputs(recipe, chunk, work.shape, arrays, device)
        job = Job(engine, chunk.shape, device, inputs, ())
        if recipe.folded:
            outputs, ok, failed = Folding(job).run(work.shared, recipe.name)
        else:
            outputs = Allocator(engine.output_types)(chunk.shape, device)
            job = job._replace(outputs=list(map(Target, outputs)))
            any_failed = 0 not in chunk.shape and job.run(work.shared, recipe.name)
            failed, ok = find_failed(outputs[-1], device) if any_failed else None, None
    if failed is None:
        return Outcome(outputs, ok=ok)
    place = np.unravel_index(failed.indices, chunk.shape)
    failed = failed._replace(indices=_flat(place, chunk.origin, work.shape))
    error = failure_error(failed, recipe.failures, work.shape, None)
    return Outcome(outputs, failed, error, ok)


def _inputs(
    recipe: Recipe, chunk: Chunk, whole: Shape, arrays: Sequence[Any], device: str
) -> list[Array]:
    given = zip(arrays, chunk.input_shapes, strict=True)
    inputs = []
    for i, value in enumerate(v for v in recipe.body.inputs if v.batched):
        if i in recipe.counters:
            array = _flat(np.indices(chunk.shape, sparse=True), chunk.origin, whole)
        else:
            array = checked_chunk(*next(given), value.type)
        shape = chunk.shape + value.shape
        inputs.append(array_module(device).broadcast_to(move(array, device), shape))
    return inputs


def _flat(place: Sequence[Any], origin: Shape, whole: Shape) -> Any:
    """Positions in a chunk as flat ones in the whole batch."""
    flat: Any = 0
    for index, start, length in zip(place, origin, whole, strict=True):
        flat = flat * length + start + index.astype(np.int64)
    return flat


def output_of(position: int, outcome: Outcome) -> Array:
    return outcome.outputs[position]


def output_or_raise(position: int, outcome: Outcome) -> Array:
    return unless_failed(outcome, outcome.outputs[position])


def unless_failed(outcome: Outcome, array: Array) -> Array:
    if outcome.error is not None:
        raise outcome.error
    return array


def ok_of(outcome: Outcome) -> Array:
    """Without ``reduce=``, the mask is the body's last output."""
    return outcome.outputs[-1] if outcome.ok is None else outcome.ok


def join_failures(*outcomes: Outcome) -> Outcome:
    """The outcome of several chunks, with nothing but their failed items."""
    parts = [outcome.failed for outcome in outcomes if outcome.failed is not None]
    return Outcome((), join_failed(parts))


def combine(reduction: Reduction, *outcomes: Outcome) -> Outcome:
    """The outcome of several chunks under ``reduce=``, without their ``ok``."""
    totals = outcomes[0].outputs
    device = device_of(totals[0]) if totals else "cpu"
    tree = Tree(reduction, device)
    with on_device(device), np.errstate(all="ignore"):
        for number, outcome in enumerate(outcomes):
            tree.add(number, [move(x, device)[None].copy() for x in outcome.outputs])
        return join_failures(*outcomes)._replace(outputs=tree.finish())


def as_totals(outcome: Outcome, ok: Array | None, device: str) -> Totals:
    return Totals([move(x, device) for x in outcome.outputs], ok, outcome.failed)
