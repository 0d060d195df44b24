"""What a lowering works with: loops, memory, and the threads that share an item.

Code written against a `Workspace` serves every schedule. Its loops are Python loops
when the operation is small and kernel loops when it is not; its tasks are dealt out to
the item's threads, or simply run in turn when there is one.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import BOOL, INT64, Shape, ceil_div, real_dtype
from batchify._kernel.builder import KernelBuilder
from batchify._kernel.indexing import (
    At,
    Position,
    clamp,
    divide,
    is_below,
    to_int64,
    unravel,
)
from batchify._kernel.ir import ROWS_PER_BAND, Array, Index, Space
from batchify._kernel.scalars import Scalar, constant, stored_dtype
from batchify._kernel.schedule import Schedule
from batchify._kernel.tensors import Stored, Tensor, filled
from batchify._kernel.tiling import (
    dense_layout,
    pad,
    paired_position,
    tile_product,
    vector_length,
)

# Unrolling keeps a factorisation in registers, but does little for work on team arrays
# except to crowd the instruction cache.
_TEAM_LOOP_BIAS = 8


class Workspace:
    """One kernel in the making.

    With several threads, all of them run whatever is outside `tasks`, so scalars and
    `private` arrays need no exchange. A thread sees another's writes after a `barrier`.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.team_size = schedule, schedule.team_size
        self.builder = KernelBuilder()
        self.unrolled = True
        self.member: At = 0
        if self.team_size > 1:
            self.member = Index(
                0, ((self.builder.variable("member", 0, self.team_size - 1), 1),)
            )

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Scalar:
        return constant(self.builder, value, dtype)

    # Control

    def is_small(self, steps: int) -> bool:
        return steps <= self.schedule.unroll_limit * self.team_size

    @contextmanager
    def operation(self, steps: int) -> Iterator[None]:
        """Inside, `range` unrolls if about `steps` scalar operations are few enough."""
        outer, self.unrolled = self.unrolled, self.is_small(steps)
        yield
        self.unrolled = outer

    def range(self, start: At, stop: At | None = None) -> Iterator[At]:
        """Like ``range``. A kernel loop runs the Python body once: do not ``break``."""
        if stop is None:
            start, stop = 0, start
        if not (isinstance(start, int) and isinstance(stop, int)):
            return self.loop(start, stop)
        straight = self.unrolled or stop - start < 2
        return iter(range(start, stop)) if straight else self.loop(start, stop)

    def loop(self, start: At, stop: At) -> Iterator[At]:
        """A kernel loop. What it changes must be in memory, as a `variable` is."""
        return self.builder.loop(start, stop)

    def steps(self, count: int, *, reverse: bool) -> Iterator[Scalar]:
        """A kernel loop over ``range(count)``, however long, as int64 scalars."""
        for at in self.loop(0, count):
            assert isinstance(at, Index)
            ((counter, _),) = at.terms
            if counter.dtype == INT64:
                step = Scalar(self.builder, counter)
                yield self.constant(count - 1, INT64) - step if reverse else step
            else:
                yield to_int64(self.builder, count - 1 - at if reverse else at)

    def blocks(self, count: int, size: int) -> Iterator[tuple[At, int]]:
        """The start and length of each whole block, then of the remainder."""
        for block in self.range(count // size):
            yield block * size, size
        if count % size:
            yield count - count % size, count % size

    def leave_loop_if(self, done: Scalar) -> None:
        """An item that is done may be dragged through more steps by its neighbours."""
        self.builder.leave_loop_if(done.re)

    def when(
        self, condition: Scalar, *, together: bool = False
    ) -> AbstractContextManager[None]:
        """Skips a block that does nothing unless `condition`.

        To hold a barrier it must be run `together`, by the whole team or not at all.
        """
        return self.builder.when(condition.re, together=together and self.team_size > 1)

    def barrier(self) -> None:
        if self.team_size > 1:
            self.builder.barrier()

    def shares(self, count: int) -> Iterator[tuple[At, Scalar]]:
        """This thread's part of ``range(count)``, and whether it is really its own.

        A thread with nothing to do repeats the last task, and must then store nothing.
        """
        for turn in self.range(ceil_div(count, self.team_size)):
            task = turn * self.team_size + self.member
            if self.team_size > 1:
                own = is_below(self.builder, task, count)
                yield clamp(self.builder, task, 0, count - 1), own
            else:
                yield task, self.constant(True, BOOL)

    def tasks(self, count: int) -> Iterator[At]:
        """This thread's part of ``range(count)``. A task holds no barrier."""
        for task, own in self.shares(count):
            with self.when(own):
                yield task

    def row_of_member(self) -> At:
        """The threads renumbered, so that neighbours' rows lie in different banks."""
        if not self.schedule.skew or self.team_size % ROWS_PER_BAND:
            return self.member
        row, band = divide(self.builder, self.member, self.team_size // ROWS_PER_BAND)
        return band * ROWS_PER_BAND + row

    # Memory

    def declare(
        self, space: Space, shape: Shape, dtype: np.dtype[Any], *, padded: bool = False
    ) -> Stored:
        layout = dense_layout(shape, dtype)
        if padded:
            layout = pad(layout, real_dtype(dtype).itemsize, self.schedule.skew)
        array = Array(space, stored_dtype(dtype), layout)
        return Stored(self.builder, shape, dtype, array)

    def private(self, shape: Shape, dtype: np.dtype[Any]) -> Stored:
        """An array of which each thread has its own."""
        return self.declare("private", shape, dtype)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> Stored:
        """An array common to the item's threads. Each keeps its own copy of a scalar.

        A matrix of one element is no scalar: a task may write it for all the threads.
        """
        if self.team_size == 1 or not shape or 0 in shape:
            return self.private(shape, dtype)
        return self.declare("team", shape, dtype, padded=True)

    def variable(self, value: Scalar) -> Stored:
        """A scalar that a loop can change, read and written as ``variable[()]``."""
        variable = self.private((), value.dtype)
        variable[()] = value
        return variable

    def table(self, data: NDArray[Any]) -> Tensor:
        if data.tobytes() == data.flat[0].tobytes() * data.size:
            return filled(data.shape, self.constant(data.flat[0], data.dtype))
        table = self.declare("table", data.shape, data.dtype)
        table.array.data = data.ravel().view(table.array.dtype)
        return table

    def copy(self, source: Tensor) -> Stored:
        copy = self.allocate(source.shape, source.dtype)
        self.write(copy, source)
        return copy

    def put(self, target: Stored, position: Position, value: Scalar) -> None:
        """Store a scalar that every thread has computed. No barrier follows."""
        alone = target.array.space == "private"
        with self.when(is_below(self.builder, 0 if alone else self.member, 1)):
            target[position] = value

    def write(self, target: Stored, source: Tensor) -> None:
        """``target[...] = source``, for all threads to see afterwards."""
        if not source.size:
            return
        # As a stack of matrices, whatever its rank.
        shape = (1, 1, *(length for length in source.shape if length > 1))
        slack = target.slack
        target, source = target.reshape(shape), source.reshape(shape)
        steps = source.size * max(1, source.steps)
        if self.team_size > 1 and target.array.space != "private":
            with self.operation(steps * _TEAM_LOOP_BIAS):
                self._write_together(target, source, slack)
        else:
            with self.operation(steps):
                self._write_alone(target, source)

    def _write_alone(self, target: Stored, source: Tensor) -> None:
        *stack, m, n = source.shape
        rows, columns = self.schedule.block
        if not source.sums:
            rows, columns = 1, self.schedule.loop_unroll
        elif m == 1:
            columns = min(rows * columns, 8)
        for layer in self.range(math.prod(stack)):
            leading = unravel(self.builder, layer, stack)
            for top, height in self.blocks(m, rows):
                for left, width in self.blocks(n, columns):
                    block = [
                        (*leading, top + i, left + j)
                        for i in range(height)
                        for j in range(width)
                    ]
                    for position, value in zip(block, source.read(block), strict=True):
                        target[position] = value

    def _write_together(self, target: Stored, source: Tensor, slack: int) -> None:
        *stack, m, n = source.shape
        layers, itemsize = math.prod(stack), source.dtype.itemsize
        if source.sums:
            rows, columns, _ = tile_product(layers, m, n, itemsize, self.team_size)
        else:
            share = ceil_div(source.size, self.team_size)
            widest = min(n, vector_length(itemsize), share)
            rows, columns = 1, 1 << widest.bit_length() - 1  # A power of two.
        down, across = ceil_div(m, rows), ceil_div(n, columns)
        # A thread's columns come in runs. Usually it has one: with two threads across
        # and vectors of two, they take columns 0-3 and 4-7. If the layout shifts its
        # bands of rows by enough, they take turns instead, as 0 1 4 5 and 2 3 6 7. One
        # access of the warp then covers adjacent vectors, which lie in different banks.
        takes_turns = across <= self.schedule.skew
        run = math.gcd(columns, vector_length(itemsize)) if takes_turns else columns
        for task, own in self.shares(layers * down * across):
            layer, tile = divide(self.builder, task, down * across)
            i, j = (
                paired_position(self.builder, tile, down, across)
                if source.sums
                else divide(self.builder, tile, across)
            )
            leading = unravel(self.builder, layer, stack)
            block = [
                (*leading, i * rows + r, (c // run * across + j) * run + c % run)
                for r in range(rows)
                for c in range(columns)
            ]
            self._store_inside(target, block, source.read(block), own, slack)
        self.barrier()

    def _store_inside(
        self,
        target: Stored,
        positions: Sequence[Position],
        values: Sequence[Scalar],
        own: Scalar,
        slack: int,
    ) -> None:
        """Store what lies in the target's matrices, or in the `slack` after a row."""
        m, n = target.shape[-2:]
        stores = []
        for position, value in zip(positions, values, strict=True):
            inside = own & is_below(self.builder, position[-2], m)
            inside &= is_below(self.builder, position[-1], n + slack)
            stores.append((inside.re, position, value))
        for condition, group in itertools.groupby(stores, lambda store: store[0]):
            with self.builder.when(condition):
                for _, position, value in group:
                    target[position] = value
