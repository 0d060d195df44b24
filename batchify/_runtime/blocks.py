"""Feeds an engine a batch of any shape and size, one block of items at a time.

Blocks bound the memory of replay and of every copy that an engine needs (inputs that
broadcast, outputs that overlap or have gaps), and let a progress bar move.
"""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._backends.gathering import Run, run_by_length
from batchify._config import config
from batchify._data.ragged import Ragged
from batchify._devices import Array, array_module
from batchify._ir import Shape, ceil_div, native
from batchify._runtime.engines import Engine
from batchify._runtime.progress import Progress, is_watched
from batchify._runtime.ragged import NewRows, spans_at

_HOST_COPY_BYTES = 8 << 20
_SECONDS_PER_BLOCK = 0.2
_MAX_GROWTH = 16
_ALIGNMENT = 256  # In items: whole tiles, and each block as aligned as the first.


class Target(NamedTuple):
    """An array to fill. If `buffered`, a block is written only after all its reads."""

    array: Array
    buffered: bool = False


class Job(NamedTuple):
    """All arrays but the shared ones have `shape` as their leading axes.

    Attributes:
        counters: The inputs to replace by the items' flat positions.
        copies: Arrays that are passed through, each with where it goes.
    """

    engine: Engine
    shape: Shape
    device: str
    inputs: Sequence[Array]
    counters: Sequence[int]
    outputs: Sequence[Target] = ()
    copies: Sequence[tuple[Array, Target]] = ()

    def copied_bytes_per_item(self) -> int:
        """Inputs that cannot be viewed as one run of items, and buffered outputs."""
        ndim = len(self.shape)
        arrays = [x for x in self.inputs if not isinstance(x, Ragged | NewRows)]
        copied = [x for x in arrays if not _flattens(x, ndim)]
        copied += [self.inputs[i] for i in self.counters]
        targets = [*self.outputs, *(target for _, target in self.copies)]
        copied += [target.array for target in targets if target.buffered]
        return sum(x.itemsize * math.prod(x.shape[ndim:]) for x in copied)

    def temporary_row_bytes(self) -> int:
        """What an item of average length holds in ragged arrays between its loops."""
        total = sum(x.temporary_bytes for x in self.inputs if isinstance(x, NewRows))
        return ceil_div(total, max(math.prod(self.shape), 1))

    def largest_block(self) -> int:
        """The most items that stay within the budget. One item is always allowed."""
        budget, copied = config.memory_budget, self.copied_bytes_per_item()
        count = math.prod(self.shape)
        if copied:
            count = min(count, copy_budget(self.engine) // copied)
        copied += self.temporary_row_bytes()
        if count * copied + self.engine.scratch_bytes(count) > budget:
            count = budget // (copied + self.engine.scratch_bytes(1))
        return max(count, 1)

    def run(self, shared: Sequence[Array], name: str) -> bool:
        """Do the work on the current device, and say whether any item failed."""
        total, largest = math.prod(self.shape), self.largest_block()
        watched = is_watched() and not self.engine.alone
        wanted = self.engine.first_block() if watched else total
        done, failed = 0, False
        at_once = watched and self.engine.takes_long(min(wanted, largest))
        with Progress(name, total, at_once) as progress:
            while done < total:
                limit = min(wanted, largest)
                if _ALIGNMENT < limit < total - done:
                    limit -= limit % _ALIGNMENT
                index, count = block_at(self.shape, done, limit)
                started = time.perf_counter()
                failed |= self._run_block(index, done, count, shared)
                # Blocks grow until each takes long enough, and the bar still moves.
                pace = _SECONDS_PER_BLOCK / (time.perf_counter() - started + 1e-9)
                wanted = max(wanted, int(count * min(pace, _MAX_GROWTH)))
                done += count
                if watched:
                    progress.advance_to(done)
        return failed

    def block_inputs(
        self, index: tuple[Any, ...], start: int, count: int, shared: Sequence[Array]
    ) -> list[Array]:
        """What the engine reads for the box of items that `block_at` gave."""
        inputs = [*(self._rows(x, index, count) for x in self.inputs), *shared]
        for i in self.counters:
            xp = array_module(self.device)
            inputs[i] = xp.arange(start, start + count, dtype=np.int64)
        return inputs

    def run_engine(
        self, run: Run, count: int, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> bool:
        """`run` on `block_inputs`. A CPU's kernel gets ragged items by length."""
        if self.engine.on_host and self.engine.name == "fused":
            for x, spans in zip(self.inputs, inputs, strict=False):
                if isinstance(x, Ragged):
                    batched = [i < len(self.inputs) for i in range(len(inputs))]
                    return run_by_length(run, spans[:, 1], inputs, batched, outputs)
        return run(count, inputs, outputs)

    def _rows(self, array: Array, index: tuple[Any, ...], count: int) -> Array:
        if isinstance(array, Ragged):
            return spans_at(array, index)
        if isinstance(array, NewRows):
            return array.addresses(index)
        return array[index].reshape(count, *array.shape[len(self.shape) :])

    def _run_block(
        self, index: tuple[Any, ...], start: int, count: int, shared: Sequence[Array]
    ) -> bool:
        xp, ndim = array_module(self.device), len(self.shape)
        writes, outputs = [], []
        for array, buffered in self.outputs:
            if buffered:
                block = xp.empty(array[index].shape, native(array.dtype))
                writes.append((array, block))
            outputs.append(
                block.reshape(count, *array.shape[ndim:])
                if buffered
                else self._rows(array, index, count)
            )
        inputs = self.block_inputs(index, start, count, shared)
        failed = self.engine.has_work and self.run_engine(
            self.engine.run, count, inputs, outputs
        )
        for source, (array, buffered) in self.copies:
            writes.append((array, source[index].copy() if buffered else source[index]))
        for array, block in writes:
            array[index] = block
        return failed


def copy_budget(engine: Engine) -> int:
    """Bytes to copy at once: few enough for a CPU's cache, or enough to fill a GPU."""
    budget = config.memory_budget
    return min(budget, _HOST_COPY_BYTES) if engine.on_host else budget


def _flattens(array: Array, ndim: int) -> bool:
    """Whether the first `ndim` axes can be viewed as one."""
    pairs = zip(array.shape[:ndim], array.strides, strict=False)
    axes = [(length, stride) for length, stride in pairs if length > 1]
    return all(a[1] == b[0] * b[1] for a, b in itertools.pairwise(axes))


def block_at(shape: Shape, start: int, limit: int) -> tuple[tuple[Any, ...], int]:
    """The index and size of the largest box of items that starts at a flat position.

    A box is a run of items that one basic index selects. In a batch of shape (4, 5), a
    `limit` of 12 gives ``[1:3]`` from position 5 on, but ``[1, 2:5]`` from position 7.
    """
    position = [int(i) for i in np.unravel_index(start, shape)]
    axis, row = len(shape) - 1, 1
    while axis > 0 and position[axis] == 0 and row * shape[axis] <= limit:
        row *= shape[axis]
        axis -= 1
    first = position[axis]
    rows = min(shape[axis] - first, limit // row)
    return (*position[:axis], slice(first, first + rows)), rows * row


def boxes_between(
    shape: Shape, start: int, stop: int
) -> Iterator[tuple[tuple[Any, ...], int, int]]:
    """The index, flat start and size of the boxes that make up a run of items."""
    while start < stop:
        index, count = block_at(shape, start, stop - start)
        yield index, start, count
        start += count
