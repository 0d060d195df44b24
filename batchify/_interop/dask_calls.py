"""Turns a call on Dask batches into one task for each chunk of items.

This module imports Dask, so it is itself imported only for such a call.
"""

import contextlib
import copy
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from batchify._data import Batched
from batchify._data.batched import assemble_lazy, pending_of
from batchify._data.lazy import NO_RAGGED, Pending, as_dask, empty_on, evaluate
from batchify._devices import CPU, fresh_copy, is_dask, move
from batchify._interop import dask_tasks
from batchify._ir import FLAG_TYPE, ArrayType, Shape
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call
from batchify._runtime.failures import BatchError, failure_error
from batchify._runtime.program import Program, map_batches
from batchify._runtime.running import conclude_reduction, shared_inputs
from batchify._structs import flatten

Chunks = tuple[tuple[int, ...], ...]

_FAN_IN = 8


def run_lazily(program: Program, call: Call, rerun: Callable[[Shape], Any]) -> Any:
    """A lazy result; or under ``reduce=``, which gives no batch, a computed one.

    `rerun` goes into the `BatchError`, whenever that is raised.
    """
    _refuse_ragged(call)
    program.engine(call.device)  # What no engine can run is refused now.
    graph = _CallGraph(program, call)
    if program.folded:
        totals = graph.totals()
        with _offering(rerun):
            return conclude_reduction(program, call, totals)
    if program.options.on_error == "mask":
        return graph.result(graph.pending), graph.ok()
    if not program.failures:
        return graph.result(graph.pending)
    raise_failures = _offering(rerun)(graph.raise_failures)
    return graph.result((*graph.pending, raise_failures), guarded=True)


@contextlib.contextmanager
def _offering(rerun: Callable[[Shape], Any]) -> Iterator[None]:
    try:
        yield
    except BatchError as error:
        error._rerun = rerun
        raise


def without_data(program: Program, call: Call) -> Call:
    """The call on arrays that take no memory, to be planned."""
    _refuse_ragged(call)
    hollow = copy.copy(call)
    hollow.leaves = [
        np.broadcast_to(np.zeros((), value.dtype), call.shape + value.shape)
        for value in program.batched_inputs
    ]
    return hollow


def first_chunk(
    program: Program, call: Call, args: Args, kwargs: Kwargs
) -> tuple[Args, Kwargs]:
    """The arguments with each batch cut to the call's first chunk, and computed."""
    box = [slice(sizes[0]) for sizes in _common_chunks(program, call)]
    leaves, tree = flatten((args, kwargs))
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, Batched):
            leaves[i] = leaf[tuple(box[-len(leaf._shape) :])].compute()
    args, kwargs = tree.unflatten(leaves)
    return args, kwargs


class _CallGraph:
    """A task for each chunk gives an outcome, from which cheap tasks pick outputs."""

    def __init__(self, program: Program, call: Call) -> None:
        self._program, self._call = program, call
        self.pending = pending_of(call.batches)
        self._chunks = _common_chunks(program, call)
        self._blocks = list(np.ndindex(*map(len, self._chunks)))
        self._token = uuid.uuid4().hex
        self._name = f"{program.name.rpartition('.')[2].strip('<>')}-{self._token}"
        self._outcomes = [(self._name, *block) for block in self._blocks]
        # Copies, since the caller may change the originals before anything runs.
        shared = [fresh_copy(move(x, CPU)) for x in shared_inputs(program, call)]
        self._passed: list[Any] = [
            fresh_copy(x) if ("shared", i) in program.origins else None
            for i, x in enumerate(call.shared)
        ]
        self._graph = self._add_tasks(shared)

    def _add_tasks(self, shared: Sequence[Any]) -> HighLevelGraph:
        program, call, ndim = self._program, self._call, len(self._chunks)
        recipe = dask_tasks.Recipe(
            program.name,
            program.body,
            program.counters,
            program.failures,
            program.options.engine,
            program.folded,
        )
        work = dask_tasks.Work(
            cloudpickle.dumps(recipe), shared, call.shape, call.device
        )
        read = program.pick_read(range(len(call.leaves)))
        inputs = [
            self._aligned(call.leaves[leaf], program.batched_inputs[leaf].shape)
            for i, leaf in enumerate(read)
            if i not in program.counters
        ]
        starts = [list(itertools.accumulate(c, initial=0)) for c in self._chunks]
        layer: dict[Any, Any] = {f"work-{self._token}": work}
        for block in self._blocks:
            origin, shape = _picked(starts, block), _picked(self._chunks, block)
            places = [_block_of(x, block) for x in inputs]
            pairs = list(zip(inputs, places, strict=True))
            shapes = [_picked(x.chunks[:ndim], place[:ndim]) for x, place in pairs]
            layer[self._name, *block] = (
                functools.partial(
                    dask_tasks.run_chunk, dask_tasks.Chunk(origin, shape, shapes)
                ),
                f"work-{self._token}",
                *((x.name, *place) for x, place in pairs),
            )
        return HighLevelGraph.from_collections(self._name, layer, inputs)

    def _aligned(self, leaf: Any, item: Shape) -> Any:
        """In whole items, and in the call's chunks where it does not broadcast."""
        leaf = leaf[(None,) * (len(self._chunks) + len(item) - leaf.ndim) + (...,)]
        pairs = zip(leaf.shape, self._chunks, strict=False)
        chunks = [(1,) if length == 1 else sizes for length, sizes in pairs]
        chunks += [(length,) for length in item]
        if not leaf.size:  # Dask would leave it in the chunks that it has.
            meta = empty_on(self._call.device, leaf.ndim, leaf.dtype)
            return da.empty_like(meta, shape=leaf.shape, chunks=tuple(chunks))
        return as_dask(leaf, tuple(chunks)).rechunk(tuple(chunks))

    def _spread(self, leaf: Any, item: Shape) -> Any:
        """Broadcast to the call's batch shape, in its chunks."""
        chunks = (*self._chunks, *((length,) for length in item))
        shape = self._call.shape + item
        return da.broadcast_to(self._aligned(leaf, item), shape, chunks)

    def _array(self, pick: Callable[..., Any], type: ArrayType, *others: Any) -> Any:
        """An array whose chunks `pick` takes from the outcomes and from `others`."""
        name, zeros = f"field-{uuid.uuid4().hex}", (0,) * len(type.shape)
        layer = {
            (name, *block, *zeros): (
                pick,
                (self._name, *block),
                *((x.name, *block, *zeros) for x in others),
            )
            for block in self._blocks
        }
        chunks = (*self._chunks, *((length,) for length in type.shape))
        meta = empty_on(self._call.device, len(chunks), type.dtype)
        return da.Array(self._extended(name, layer, others), name, chunks, meta=meta)

    def _extended(self, name: str, layer: Any, others: Sequence[Any] = ()) -> Any:
        """The call's graph, with a `layer` that reads its outcomes and `others`."""
        outcomes = Delayed(self._outcomes[0], self._graph, layer=self._name)
        return HighLevelGraph.from_collections(name, layer, [outcomes, *others])

    def _gathered(self, join: Callable[..., Any]) -> Delayed:
        """The outcomes as one, joined a few at a time."""
        name, keys = f"combine-{uuid.uuid4().hex}", self._outcomes
        layer: dict[Any, Any] = {}
        while len(keys) > _FAN_IN:
            groups = [keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN)]
            keys = [(name, len(layer) + i) for i in range(len(groups))]
            layer.update({k: (join, *g) for k, g in zip(keys, groups, strict=True)})
        return Delayed(name, self._extended(name, {**layer, name: (join, *keys)}))

    def result(self, pending: Pending, guarded: bool = False) -> Any:
        """If `guarded`, to compute a chunk in which an item failed raises."""
        program, call = self._program, self._call
        pick = dask_tasks.output_or_raise if guarded else dask_tasks.output_of
        outputs = [
            self._array(functools.partial(pick, i), value.type)
            for i, value in enumerate(program.body.outputs)
        ]
        # With no output but the status, only these can raise for a failed item.
        must_raise = guarded and len(outputs) == 1
        sources = {
            "batched": zip(call.leaves, program.batched_inputs, strict=True),
            "shared": zip(self._passed, program.shared_inputs, strict=True),
        }
        passed = [
            self._passed_through(leaf, value.type, must_raise)
            if (source, i) in program.origins
            else None
            for source, pairs in sources.items()
            for i, (leaf, value) in enumerate(pairs)
        ]
        result = program.result((*outputs, *passed), call.shape, call.device)

        def lazy(batch: Batched[Any]) -> Batched[Any]:
            return assemble_lazy(*batch._storage, pending)

        return map_batches(lazy, result)

    def _passed_through(self, leaf: Any, type: ArrayType, must_raise: bool) -> Any:
        """An argument that the function returns, as a Dask array over all items."""
        is_ready = is_dask(leaf) and leaf.shape == self._call.shape + type.shape
        if is_ready and not must_raise:
            return leaf
        leaf = self._spread(self._here(leaf), type.shape)
        return self._array(dask_tasks.unless_failed, type, leaf) if must_raise else leaf

    def _here(self, leaf: Any) -> Any:
        return leaf if is_dask(leaf) else move(leaf, self._call.device)

    def ok(self) -> Any:
        if self._program.failures:
            return self._array(dask_tasks.ok_of, FLAG_TYPE)
        return self._spread(self._here(np.ones((), bool)), ())

    def raise_failures(self) -> None:
        failed = self._gathered(dask_tasks.join_failures).compute().failed
        if failed is not None:
            result = self.result(self.pending)
            raise failure_error(
                failed, self._program.failures, self._call.shape, result
            )

    def totals(self) -> Any:
        program = self._program
        assert program.folded
        combine = functools.partial(dask_tasks.combine, program.folded.reduction)
        masks = program.options.on_error == "mask" and program.failures
        wanted = self._gathered(combine), self.ok() if masks else None
        outcome, ok = evaluate(wanted, self.pending)
        return dask_tasks.as_totals(outcome, ok, self._call.device)


def _refuse_ragged(call: Call) -> None:
    if any(batch._item_type.has_ragged for batch in call.batches):
        raise TypeError(NO_RAGGED)


def _common_chunks(program: Program, call: Call) -> Chunks:
    """Along each batch axis, a chunk ends wherever one of any argument does."""
    ends = [{length} for length in call.shape]
    for leaf, value in zip(call.leaves, program.batched_inputs, strict=True):
        if is_dask(leaf):
            own = leaf.chunks[
                : leaf.ndim - value.ndim
            ]  # They line up at the last axis.
            for axis, sizes in enumerate(own, len(ends) - len(own)):
                if sum(sizes) == call.shape[axis]:
                    ends[axis].update(end for end in itertools.accumulate(sizes) if end)
    return tuple(tuple(np.diff([0, *sorted(axis)]).tolist()) for axis in ends)


def _picked(rows: Sequence[Sequence[int]], block: Shape) -> Shape:
    """A block's entry along each axis, such as its sizes from all chunks' sizes."""
    return tuple(row[i] for row, i in zip(rows, block, strict=True))


def _block_of(array: Any, block: Shape) -> Shape:
    """Which chunk of an aligned array serves a block of the call."""
    padded = itertools.zip_longest(array.numblocks, block, fillvalue=0)
    return tuple(i if count > 1 else 0 for count, i in padded)
