"""Writes a result into an existing batch, as if every input were read first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._data import Batched, ItemType
from batchify._data.ragged import Ragged
from batchify._devices import CPU, Array, array_module, device_of, fresh_copy, move
from batchify._runtime.arguments import named_leaves, with_items
from batchify._runtime.blocks import Job, Target, copy_budget
from batchify._runtime.call import Call
from batchify._runtime.overlap import Region, allocation, region_of
from batchify._runtime.program import Program
from batchify._runtime.ragged import NewRows
from batchify._runtime.running import broadcast_leaves, conclude, run_job, spread
from batchify._runtime.targets import require_apart
from batchify._structs import StructureError, join_path

_MAX_REMEMBERED_OUTS = 16


class _Slot(NamedTuple):
    """The leaf of `out` that takes one leaf of the result."""

    batch: int
    leaf: int
    path: str


def run_into(program: Program, call: Call, out: Any) -> Any:
    """The call's device must be the current one."""
    given = Call((out,), {})
    if call.is_lazy or given.is_lazy:
        raise TypeError(
            "into cannot read or write a Dask batch. Call the function, and write the "
            "result's .arrays with dask.array.store."
        )
    key, batches = tuple(given.key), given.batches
    known = program.slots.get(key)
    if known is None:
        if len(program.slots) >= _MAX_REMEMBERED_OUTS:
            program.slots.clear()
        slots = _find_slots(program, out)
        known = program.slots[key] = slots, _new_item_types(program, slots, batches)
    slots, item_types = known
    shape, device = call.shape, call.device
    for batch in batches:
        if batch._shape != shape or batch._device != device:
            raise ValueError(
                f"out has the batch shape {batch._shape} on {batch._device}, but the "
                f"result has {shape} on {device}."
            )
    arrays, borrowed = [], []
    for number, leaf, _ in slots:
        arrays.append(batches[number]._leaves[leaf])
        borrowed.append(leaf in batches[number]._borrowed)
    if program.accumulations:
        paths = (slot.path for slot in slots)
        require_apart(program, call, zip(paths, arrays, strict=True))
    status = program.allocate_status(shape, device) if program.failures else []
    failed = _run_if_simple(program, call, arrays, borrowed, status)
    if failed is None:
        job = _plan_job(program, call, arrays, borrowed, [slot.path for slot in slots])
        job = job._replace(outputs=[*job.outputs, *map(Target, status)])
        failed = run_job(job, program, call)
    for number, item_type in item_types:
        batches[number]._item_type = item_type
    return conclude(program, call, out, status, failed)


def written_arrays(program: Program, call: Call, out: Any) -> list[Array]:
    """The arrays of `out`, except those that are passed through and so stay as is."""
    batches, written = Call((out,), {}).batches, []
    slots = _find_slots(program, out)
    for slot, (source, position) in zip(slots, program.origins, strict=True):
        array = batches[slot.batch]._leaves[slot.leaf]
        is_kept = isinstance(array, Ragged) or (
            source == "batched"
            and region_of(array).is_same_view(region_of(call.leaves[position]))
        )
        if not is_kept:
            written.append(array)
    return written


def _find_slots(program: Program, out: Any) -> list[_Slot]:
    found, tree = named_leaves("out", out)
    for path, value in found:
        if not isinstance(value, Batched):
            raise TypeError(
                f"{path} is a {type(value).__name__}, but into writes to a Batched, "
                "given before the arguments. Wrap arrays with Batched.from_arrays."
            )
    try:
        order = program.traced.result_tree.match(
            with_items(tree, (b for _, b in found))
        )
    except StructureError as error:
        raise ValueError(
            f"{join_path('out', error.path)} holds {error.found}, but the result has "
            f"{error.expected} there."
        ) from None
    slots = [
        _Slot(number, leaf, join_path(path, inner))
        for number, (path, batch) in enumerate(found)
        for leaf, inner in enumerate(batch._item_type.tree.paths)
    ]
    slots = [slots[position] for position in order]
    for slot, wanted in zip(slots, program.types, strict=True):
        held = found[slot.batch][1]._item_type.types[slot.leaf]
        if (held.kind == "ragged") != (wanted.kind == "ragged"):
            raise ValueError(f"Only one of {slot.path} and the result there is ragged.")
        if (held.shape, held.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(
                f"{slot.path} holds {held.dtype} items of shape {held.shape}, but the "
                f"result has {wanted.dtype} of shape {wanted.shape}. into never casts: "
                "convert inside the function, or start from a first result's .copy()."
            )
    return slots


def _new_item_types(
    program: Program, slots: list[_Slot], batches: list[Batched[Any]]
) -> list[tuple[int, ItemType]]:
    """Where `out` holds Python numbers and the result NumPy's, or the reverse."""
    types = [list(batch._item_type.types) for batch in batches]
    for slot, wanted in zip(slots, program.types, strict=True):
        types[slot.batch][slot.leaf] = wanted
    return [
        (number, ItemType(batch._item_type.tree, types[number]))
        for number, batch in enumerate(batches)
        if tuple(types[number]) != batch._item_type.types
    ]


def _run_if_simple(
    program: Program,
    call: Call,
    arrays: list[Array],
    borrowed: list[bool],
    status: list[Array],
) -> bool | None:
    """Whether an item failed, or None if the call needs `_plan_job` and did not run.

    Planning costs ten times what a small call does. It can be skipped if one block is
    enough and each written leaf lies in an allocation of its own.
    """
    engine, leaves = program.engine(call.device), call.leaves
    if not call.is_flat or not 0 < call.shape[0] <= engine.brief:
        return None
    read = set(map(allocation, leaves))
    for value in call.shared:
        if not isinstance(value, np.generic):
            read.add(allocation(value))
    owners = list(map(allocation, arrays))
    if None in read or None in owners or len(set(owners)) < len(owners):
        return None
    outputs, writes, room = [], [], copy_budget(engine)
    for i, (source, position) in enumerate(program.origins):
        array = arrays[i]
        if source == "batched" and array is leaves[position]:
            continue
        if borrowed[i] or source == "shared" or not _suits_an_engine(array):
            return None
        if source == "batched":
            if allocation(leaves[position]) in owners:
                return None
            writes.append((array, leaves[position]))
        elif owners[i] in read:
            room -= array.nbytes
            if room < 0:
                return None
            outputs.append(array_module(call.device).empty(array.shape, array.dtype))
            writes.append((array, outputs[-1]))
        else:
            outputs.append(array)
    inputs = (*program.pick_read(leaves), *program.hoisted(call.shared))
    failed = engine.run(call.shape[0], inputs, outputs + status)
    for array, values in writes:
        array[...] = values
    return failed


def _suits_an_engine(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return array.flags.carray and array.dtype.isnative
    return bool(array.flags.c_contiguous)


def _plan_job(
    program: Program,
    call: Call,
    arrays: list[Array],
    borrowed: list[bool],
    paths: list[str],
) -> Job:
    """Decide what is buffered. Shared values that would be overwritten are copied."""
    leaves = broadcast_leaves(program, call)
    regions = [region_of(x.data if isinstance(x, Ragged) else x) for x in arrays]
    sources: dict[int, Array] = {}
    written = []
    for i, (source, position) in enumerate(program.origins):
        if isinstance(arrays[i], Ragged):
            if source == "batched" and arrays[i] is call.leaves[position]:
                continue
            raise ValueError(
                f"{paths[i]} is ragged, and into writes no ragged field. Nothing was "
                "written. Call the function, and keep what it returns."
            )
        if source == "batched":
            if regions[i].is_same_view(region_of(leaves[position])):
                continue
            sources[i] = leaves[position]
        elif source == "shared":
            if _repeats(arrays[i], call.shared[position], len(call.shape)):
                continue
            sources[i] = spread(call.shared[position], call)
        if arrays[i].size:
            _require_writable(i, arrays[i], borrowed[i], regions, paths)
            written.append(i)
    guard = _Guard({i: regions[i] for i in written}, len(call.shape))
    inputs = [guard.protect(leaf)[0] for leaf in program.pick_read(leaves)]
    copies = []
    for i in sorted(sources.keys() & set(written)):
        source_array, in_place = guard.protect(sources[i])
        copies.append((source_array, Target(arrays[i], in_place)))
    computed = [i for i, o in enumerate(program.origins) if o.source == "computed"]
    outputs = [
        Target(arrays[i], i in guard.read_by_item or not _suits_an_engine(arrays[i]))
        for i in computed
    ]
    call.shared = [fresh_copy(x) if guard.touches(x) else x for x in call.shared]
    engine = program.engine(call.device)
    return Job(
        engine, call.shape, call.device, inputs, program.counters, outputs, copies
    )


class _Guard:
    """Keeps inputs from being overwritten before they are read.

    Attributes:
        read_by_item: The written leaves whose items are their own items' inputs.
    """

    def __init__(self, written: dict[int, Region], ndim: int) -> None:
        self._written, self._ndim = written, ndim
        self.read_by_item: set[int] = set()

    def touches(self, shared: Array) -> bool:
        if isinstance(shared, np.generic):
            return False
        region = region_of(shared)
        return any(r.may_overlap(region) for r in self._written.values())

    def protect(self, leaf: Array) -> tuple[Array, bool]:
        """What to read instead of `leaf`, and whether each block is overwritten."""
        if isinstance(leaf, NewRows):
            return leaf, False
        if isinstance(leaf, Ragged):
            data = fresh_copy(leaf.data) if self.touches(leaf.data) else leaf.data
            return Ragged(data, leaf.spans), False
        region = region_of(leaf)
        hit = {i: r for i, r in self._written.items() if r.may_overlap(region)}
        if all(r.pairs_items_with(region, self._ndim) for r in hit.values()):
            self.read_by_item.update(hit)
            return leaf, bool(hit)
        # Items overwrite each other's inputs, so no order of blocks need be safe.
        once = tuple(slice(None if step else 1) for step in leaf.strides)
        xp = array_module(device_of(leaf))
        return xp.broadcast_to(fresh_copy(leaf[once]), leaf.shape), False


def _repeats(array: Array, value: Array, ndim: int) -> bool:
    """Whether `array` is a broadcast of `value`, as an earlier result would hold."""
    if any(region_of(array).strides[:ndim]) or not array.size:
        return False
    first = move(array[(0,) * ndim + (...,)], CPU)
    return bool(fresh_copy(first).tobytes() == move(value, CPU).tobytes())


def _require_writable(
    i: int, array: Array, borrowed: bool, regions: Sequence[Region], paths: list[str]
) -> None:
    twins = (j for j, r in enumerate(regions) if j != i and regions[i].overlaps(r))
    if borrowed:
        problem = "is borrowed from another batch or array, which would change too"
    elif regions[i].overlaps_itself():
        problem = "holds the same memory for several values"
    elif (twin := next(twins, None)) is not None:
        problem = f"shares memory with {paths[twin]}"
    elif isinstance(array, np.ndarray) and not array.flags.writeable:
        problem = "is read-only"
    else:
        return
    raise ValueError(
        f"{paths[i]} {problem}. Nothing was written. Use out = out.copy() first."
    )
