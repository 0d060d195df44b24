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


def run_chunk(chunk: Chunk, work: Work, *arrays: Any) -> tuple[Any, ...]:
    """The failed items, an error for them, and the outputs.

    Under ``reduce=``, the outputs are the totals and then ``ok``.
    """
    recipe, engine = _prepared(work.recipe, device_kind(work.device))
    device = work.device
    if arrays and not engine.on_host and device_of(arrays[0]) != "cpu":
        device = device_of(arrays[0])  # Each worker may have its own GPU.
    with on_device(device):
        inputs = _inputs(recipe, chunk, work.shape, arrays, device)
        job = Job(engine, chunk.shape, device, inputs, ())
        if recipe.folded:
            values, ok, failed = Folding(job).run(work.shared, recipe.name)
            outputs = [*values, ok]
        else:
            outputs = Allocator(engine.output_types)(chunk.shape, device)
            job = job._replace(outputs=list(map(Target, outputs)))
            alarm = 0 not in chunk.shape and job.run(work.shared, recipe.name)
            failed = find_failed(outputs[-1], device) if alarm else None
    if failed is None:
        return None, None, *outputs
    place = np.unravel_index(failed.indices, chunk.shape)
    failed = failed._replace(indices=_flat(place, chunk.origin, work.shape))
    return failed, failure_error(failed, recipe.failures, work.shape, None), *outputs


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


def output_of(position: int, outcome: tuple[Any, ...]) -> Any:
    return outcome[2:][position]


def output_or_raise(position: int, outcome: tuple[Any, ...]) -> Any:
    return unless_failed(outcome, output_of(position, outcome))


def unless_failed(outcome: tuple[Any, ...], array: Array) -> Array:
    if outcome[1] is not None:
        raise outcome[1]
    return array


def join_failures(*outcomes: tuple[Any, ...]) -> tuple[Failed | None]:
    """The outcome of several chunks, with nothing but their failed items."""
    return (join_failed([failed for failed, *_ in outcomes if failed is not None]),)


def combine(reduction: Reduction, *outcomes: tuple[Any, ...]) -> tuple[Any, ...]:
    """The outcome of several chunks under ``reduce=``, without their ``ok``."""
    stacks = [outcome[2:-1] for outcome in outcomes]
    device = device_of(stacks[0][0]) if stacks[0] else "cpu"
    tree = Tree(reduction, device)
    with on_device(device), np.errstate(all="ignore"):
        for number, values in enumerate(stacks):
            tree.add(number, [move(x, device)[None].copy() for x in values])
        return *join_failures(*outcomes), None, *tree.finish(), None


def as_totals(outcome: tuple[Any, ...], ok: Array | None, device: str) -> Totals:
    return Totals([move(x, device) for x in outcome[2:-1]], ok, outcome[0])
