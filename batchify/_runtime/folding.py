"""Combines the outputs of all items, holding only a chunk of them at a time.

Chunks are fixed by the program and combined along a fixed binary tree, so a sum is a
pairwise one, and its bits do not depend on which thread finishes first.
"""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from batchify._backends.executable import Folded
from batchify._backends.replay.device import elementwise, is_flushed
from batchify._backends.threads import in_blocks
from batchify._config import config
from batchify._devices import CPU, Array, arithmetic_device, array_module, device_of
from batchify._ir import ceil_div
from batchify._runtime.blocks import Job, boxes_between
from batchify._runtime.failures import Failed, find_failed, join_failed
from batchify._runtime.progress import Progress
from batchify._transforms import Reduction, neutral

_COMBINE = {
    "sum": "add",
    "mean": "add",
    "max": "maximum",
    "min": "minimum",
    "logsumexp": "logaddexp",
}
_SHRINK = 8  # A chunk is folded by this much while it is in the cache.


class Totals(NamedTuple):
    """What some items come to.

    Attributes:
        values: For each output, without the failed items. A mean is still a sum.
        ok: Which items did not fail, if some can under ``"mask"``.
        failed: The items that did under ``"raise"``, if any.
    """

    values: list[Array]
    ok: Array | None
    failed: Failed | None


class Tree:
    """Combines numbered leaves in pairs, in whatever order they come.

    A leaf is a stack of rows for each output. It is overwritten.
    """

    def __init__(self, reduction: Reduction, device: str) -> None:
        self._op, self._on_host = _COMBINE[reduction], device == CPU
        self._combine = getattr(array_module(device), self._op)
        self._waiting: dict[tuple[int, int], list[Array]] = {}
        self._lock = threading.Lock()

    def add(self, number: int, leaf: list[Array]) -> None:
        level = 0
        while True:
            with self._lock:
                sibling = self._waiting.pop((level, number ^ 1), None)
                if sibling is None:
                    self._waiting[level, number] = leaf
                    return
            leaf = (
                self._join(sibling, leaf) if number & 1 else self._join(leaf, sibling)
            )
            level, number = level + 1, number >> 1

    def finish(self) -> list[Array]:
        """One item for each output. There must have been a leaf."""
        leaf, *larger = (self._waiting[key] for key in sorted(self._waiting))
        for other in larger:
            leaf = self._join(other, leaf)
        return [self.shrink(rows, 1)[0, ...] for rows in leaf]

    def shrink(self, rows: Array, most: int) -> Array:
        """At most `most` rows that come to the same, in new memory if any were cut."""
        count = len(rows)
        if count <= most:
            return rows
        if self._op == "logaddexp":  # In pairs, each item would cost a logarithm too.
            return _log_sum_exp(rows)
        while count > most:
            half, count = count // 2, count - count // 2
            self._absorb(rows, rows[count : count + half])
        return rows[:count].copy()

    def _join(self, first: list[Array], second: list[Array]) -> list[Array]:
        joined = []
        for a, b in zip(first, second, strict=True):
            long, short = (a, b) if len(a) >= len(b) else (b, a)
            self._absorb(long, short)
            joined.append(long)
        return joined

    def _absorb(self, rows: Array, fewer: Array) -> None:
        target = rows[: len(fewer)]  # CuPy copies an input unless it is `out` itself.
        if self._on_host or self._op == "logaddexp" or not is_flushed(rows.dtype):
            self._combine(target, fewer, out=target)
        else:
            target[...] = elementwise(self._op, [target, fewer])


def _log_sum_exp(rows: Array) -> Array:
    """As one row. Taking the largest out keeps the exponentials from overflowing."""
    xp = array_module(device_of(rows))
    largest = rows.max(axis=0, keepdims=True)
    shift = xp.where(xp.isfinite(largest), largest, 0)
    total = xp.exp(rows - shift).sum(axis=0, dtype=np.float64, keepdims=True)
    return (xp.log(total) + shift).astype(rows.dtype)


class Folding:
    """One pass over the items of a job that has no outputs of its own."""

    def __init__(self, job: Job) -> None:
        engine = self._engine = job.engine
        assert engine.folded
        self._job, self._count = job, math.prod(job.shape)
        self._folded: Folded = engine.folded
        self._types = engine.output_types[: self._folded.outputs]
        self._status = engine.output_types[self._folded.outputs :]
        self._masks = any(type.dtype == bool for type in self._status)
        self._item_bytes = sum(math.prod(s) * d.itemsize for s, d in self._types)
        # Bytes for each item of a chunk.
        self._held = job.copied_bytes_per_item() + job.temporary_row_bytes()
        self._held += 0 if self._masks else sum(d.itemsize for _, d in self._status)
        self._held += 0 if engine.folds_itself else self._item_bytes
        self._chunk = self._chunk_items()
        self._chunks = ceil_div(self._count, self._chunk)

    def peak_bytes(self) -> int:
        ok = self._count if self._masks else 0
        # A leaf waits on each level of the tree. One of few items is not a copy.
        leaves = self._leaf_bytes() * self._chunks.bit_length()
        if self._count <= self._leaf_rows() and not self._engine.folds_itself:
            leaves = 0
        busy = min(self._threads(), max(self._count / self._chunk, 1))
        return ok + leaves + round(busy * self._thread_bytes())

    def run(self, shared: Sequence[Array], name: str) -> Totals:
        if not (scattered := self._folded.scattered):
            return self._run(shared, name)
        device, count = self._job.device, self._count
        sums = {i: array_module(device).zeros(*type) for i, type in scattered}
        with ExitStack() as stack:
            accumulators = [
                stack.enter_context(
                    self._engine.accumulator(n, x, "add", device, count)
                )
                for n, x in enumerate(sums.values(), start=-len(sums))
            ]
            totals = self._run([*shared, *accumulators], name)
        values = [sums.get(i, x) for i, x in enumerate(totals.values)]
        return totals._replace(values=values)

    def _run(self, shared: Sequence[Array], name: str) -> Totals:
        job, reduction = self._job, self._folded.reduction
        ok = array_module(job.device).empty(job.shape, bool) if self._masks else None
        home = arithmetic_device(job.device)
        xp = array_module(home)
        if not self._count or not self._engine.has_work:
            values = [xp.full(s, neutral(reduction, d), d) for s, d in self._types]
            return Totals(values, ok, None)
        tree = Tree(reduction, home)
        failed: list[Failed] = []
        caller, threads = threading.get_ident(), self._threads()
        engine, first = self._engine, min(self._chunk, self._count)
        at_once = engine.takes_long(first) and not engine.alone
        with Progress(name, self._count, at_once) as progress:

            def new_worker() -> Callable[[int, int], bool]:
                fold = self._worker(shared, tree, ok, failed)

                def work(start: int, stop: int) -> bool:
                    with np.errstate(all="ignore"):
                        fold(start, stop)
                    if threading.get_ident() == caller and not engine.alone:
                        progress.advance_to(stop)
                    return False

                return work

            in_blocks(new_worker, self._count, self._chunk, threads)
        with np.errstate(all="ignore"):
            return Totals(tree.finish(), ok, join_failed(failed))

    def _worker(
        self, shared: Sequence[Array], tree: Tree, ok: Array, failed: list[Failed]
    ) -> Callable[[int, int], None]:
        job, engine, size = self._job, self._engine, min(self._chunk, self._count)
        xp = array_module(job.device)
        status = [xp.empty(size, d) for _, d in self._status if not self._masks]
        empty = array_module(arithmetic_device(job.device)).empty
        run = engine.run if self._threads() == 1 else engine.run_alone
        kept = self._leaf_rows()
        # What the tree will not keep is used again, so that it stays in the cache.
        reused: list[Array] = []
        if kept < size and not engine.folds_itself:
            reused = [empty((size, *shape), dtype) for shape, dtype in self._types]

        def run_box(index: Any, start: int, count: int, outputs: list[Array]) -> None:
            if self._masks:
                outputs = [*outputs, ok.reshape(-1)[start : start + count]]
            outputs = [*outputs, *(codes[:count] for codes in status)]
            inputs = job.block_inputs(index, start, count, shared)
            arguments = count, inputs, outputs
            if (
                run(*arguments)
                if engine.folds_itself
                else job.run_engine(run, *arguments)
            ):
                positions, codes = find_failed(outputs[-1], job.device)
                failed.append(Failed(positions + start, codes))

        def fold_chunk(first: int, stop: int) -> None:
            boxes = list(boxes_between(job.shape, first, stop))
            rows = len(boxes) if engine.folds_itself else stop - first
            if reused and rows > kept:
                stacks = [stack[:rows] for stack in reused]
            else:
                stacks = [empty((rows, *shape), dtype) for shape, dtype in self._types]
            row = 0
            for index, start, count in boxes:
                end = row + (1 if engine.folds_itself else count)
                run_box(index, start, count, [stack[row:end] for stack in stacks])
                row = end
            tree.add(first // self._chunk, [tree.shrink(x, kept) for x in stacks])

        return fold_chunk

    def _chunk_items(self) -> int:
        """A power of two. On a CPU it does not depend on the batch or the threads."""
        engine = self._engine
        each = self._held + engine.scratch_bytes_per_item
        items = min(
            engine.chunk, config.memory_budget // each if each else engine.chunk
        )
        return 1 << max(items, 1).bit_length() - 1

    def _leaf_rows(self) -> int:
        if self._engine.folds_itself or not self._engine.on_host:
            return 1
        return max(self._chunk // _SHRINK, 1)

    def _leaf_bytes(self) -> int:
        return min(self._leaf_rows(), self._count) * self._item_bytes

    def _thread_bytes(self) -> int:
        items = min(self._chunk, self._count)
        return items * self._held + self._engine.scratch_bytes(items)

    def _threads(self) -> int:
        engine = self._engine
        if (
            self._chunks <= 1
            or engine.folds_itself
            or engine.alone
            or not engine.on_host
        ):
            return 1
        if engine.name == "fused" and self._chunks < 2 * config.threads:
            return 1  # Too few to share out, so the kernel splits each one itself.
        each = self._thread_bytes() + self._leaf_bytes() * self._chunks.bit_length()
        return max(
            min(config.threads, self._chunks, config.memory_budget // (each + 1)), 1
        )
