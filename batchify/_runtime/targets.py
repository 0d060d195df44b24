"""Refuses a target that would not end up as in the loop, before anything is written."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from batchify._config import config
from batchify._data.ragged import Ragged
from batchify._devices import Array, address_of, device_kind, device_of
from batchify._runtime.accumulators import is_usable_in_place
from batchify._runtime.call import Call
from batchify._runtime.overlap import allocation, region_of
from batchify._runtime.program import Program

_COPIERS = {
    "cpu": "np.ascontiguousarray",
    "cuda": "cupy.ascontiguousarray",
    "opencl": 'Batched.from_arrays(x).to("opencl").copy().arrays',
}


def require_targets(program: Program, call: Call, again: Call) -> None:
    """`again` is from the same arguments. It shows which arrays are only copies."""
    for position, name in _targets(program):
        array, start = call.shared[position], f"{program.name} adds into {name}"
        if call.is_lazy:
            raise TypeError(
                f"{start}, but a Dask batch runs later and elsewhere. Call it on each "
                'chunk\'s .compute(), or return the terms and use reduce="sum".'
            )
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise ValueError(f"{start}, which is read-only. Pass np.array({name}).")
        if array.size and address_of(array) != address_of(again.shared[position]):
            raise ValueError(
                f"{start}, of which only a converted copy can be had. Pass a plain "
                "array with native byte order, and let a struct's flatten give that."
            )
        if not array.flags.c_contiguous and region_of(array).overlaps_itself():
            raise ValueError(
                f"{start}, whose elements share memory. Pass {name}.copy()."
            )
        if not is_usable_in_place(array, call.device):
            _require_room(start, array, call.device)
    require_apart(program, call, _others(program, call))


def _require_room(start: str, array: Array, device: str) -> None:
    if array.nbytes > config.memory_budget:
        is_there = device_of(array) == device
        problem = "not aligned and in C order" if is_there else f"not on {device}"
        fix = _COPIERS[device_kind(device)]
        raise ValueError(
            f"{start}, which is {problem}, and a copy would exceed "
            f"config.memory_budget. Raise that, or add into a copy made by {fix}."
        )


def _targets(program: Program) -> Iterator[tuple[int, str]]:
    return ((i, each.argument.name) for i, each in program.accumulations.items())


def _others(program: Program, call: Call) -> Iterator[tuple[str, Array]]:
    for value, leaf in zip(program.batched_inputs, call.leaves, strict=False):
        yield value.name, leaf
    for i, value in enumerate(program.shared_inputs):
        if not isinstance(call.shared[i], np.generic):
            yield value.name, call.shared[i]
    for array in program.traced.captured:
        yield "an array that it reads from outside", array


def require_apart(
    program: Program, call: Call, others: Iterable[tuple[str, Array]]
) -> None:
    """No target may share memory with one of the `others`, but for itself."""
    named: Sequence[tuple[str, Array]] = list(others)
    for position, name in _targets(program):
        array = call.shared[position]
        own = allocation(array)
        for other_name, other in named:
            other = other.data if isinstance(other, Ragged) else other
            is_itself = other is array and other_name == name
            if is_itself or (own and allocation(other) not in (None, own)):
                continue
            if region_of(array).may_overlap(region_of(other)):
                raise ValueError(
                    f"{program.name} adds into {name}, which shares memory with "
                    f"{other_name}, so each item would depend on those before it. "
                    "Nothing was written. Pass a copy of one of them."
                )
