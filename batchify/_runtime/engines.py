"""Chooses the engine for a graph, and knows how many items to give it at once."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Literal

from batchify._backends.executable import (
    CannotFuseError,
    Executable,
    Folded,
    Folds,
    Fused,
)
from batchify._backends.replay import ReplayExecutable
from batchify._config import config
from batchify._devices import CPU, OPENCL, Array
from batchify._errors import TraceError
from batchify._ir import ArrayType, Graph, holds_open_ended_loop
from batchify._runtime.accumulators import Accumulator, Scattering, copies_pay
from batchify._runtime.progress import is_watched
from batchify._transforms import count_flops
from batchify._transforms.scatters import elements_added, nodes_by_handle

EngineName = Literal["auto", "fused", "replay"]

# Flops plus bytes that a CPU gets through in well under a second, whatever they are.
_BRIEF_WORK = 10**8
_GUESSED_WHILE_STEPS = 100
_ITEMS_TO_FILL_A_THREAD = 16
_CHUNK_WORK = 1 << 21  # Repays a call from Python, and still gives every thread some.
_CHUNK_OUTPUT_BYTES = 512 << 10
_LARGEST_FILLED_CHUNK_BYTES = 8 << 20
_REPLAY_CHUNK_BYTES = 16 << 20
_WHOLE_TILES = 64  # Items. Every width of a tile divides it.
_LONG_WORK = 50 * _BRIEF_WORK  # So much gets a progress bar from the start.


class Engine:
    """An executable for one kind of device, and why it was chosen.

    Args:
        ragged: The graph's inputs that hold the addresses of ragged rows.

    Attributes:
        brief: Up to this many items need no plan: they fit, and take a moment.
        folds_itself: Whether `run` gives the `folded` outputs as one item.
        chunk: How many items to run between two foldings, memory permitting.
        alone: Whether it leaves other threads and the progress bar to its caller.
        has_work: False if it would compute nothing and add into nothing.
    """

    def __init__(
        self,
        graph: Graph,
        requested: EngineName,
        device_kind: str,
        folded: Folded | None = None,
        ragged: Sequence[int] = (),
        *,
        alone: bool = False,
    ) -> None:
        self.on_host, self.folded, self.alone = device_kind == CPU, folded, alone
        self.has_work = bool(graph.outputs or graph.nodes)
        self.output_types = [value.type for value in graph.outputs]
        self.executable, self.reason = (
            _choose_for_opencl(graph, requested, ragged)
            if device_kind == OPENCL
            else _choose(graph, requested, self.on_host)
        )
        self.folds_itself = False
        if folded and isinstance(self.executable, Folds):
            self.executable, self.folds_itself = self.executable.folding(folded), True
        moved = sum(v.nbytes for v in (*graph.inputs, *graph.outputs) if v.batched)
        work = count_flops(graph) + moved
        if holds_open_ended_loop(graph):
            work *= _GUESSED_WHILE_STEPS
        self._work = work
        output_bytes = sum(value.nbytes for value in graph.outputs)
        self._brief_count = _BRIEF_WORK // (work + output_bytes + 1)
        self._replay = (
            self.executable if isinstance(self.executable, ReplayExecutable) else None
        )
        # Whether the executable's scratch memory grows with the items of a run.
        self._budgets_scratch = bool(self._replay) or self.folds_itself
        self.name = "replay" if self._replay else "fused"
        limit = self._brief_count if self.on_host else sys.maxsize
        self.brief = 0 if self._replay else limit
        self.scratch_bytes_per_item = (
            self._replay.scratch_bytes(1) if self._replay else 0
        )
        self.chunk = self._chunk(work, moved, output_bytes)
        runner: Executable | Scattering = self.executable
        self._scattering, self._additions = None, []
        if uses := nodes_by_handle(graph):
            self._additions = [
                elements_added(uses[v]) for v in graph.inputs if v in uses
            ]
            span = self.chunk - self.chunk % _WHOLE_TILES or self.chunk or 1
            batched = [value.batched for value in graph.inputs]
            runner = self._scattering = Scattering(
                self.executable, batched, span, self.on_host
            )
            self.brief = 0
        self.run_alone = functools.partial(runner.run, alone=True)
        self.run = self.run_alone if alone else runner.run

    def accumulator(
        self, number: int, array: Array, kind: str, device: str, count: int
    ) -> Accumulator:
        """For the target with that `number` among the graph's, and so many items."""
        return Accumulator(array, kind, device, *self._sharing(number, count))

    def copied_target_bytes(self, number: int, target: ArrayType, count: int) -> int:
        threads, *rest = self._sharing(number, count)
        size = math.prod(target.shape)
        nbytes = size * target.dtype.itemsize
        return (threads - 1) * nbytes * copies_pay(nbytes, size, threads, *rest)

    def _sharing(self, number: int, count: int) -> tuple[int, int, int]:
        """The threads that add into a target, their additions, and room for copies."""
        assert self._scattering
        threads = 1 if self.alone else self._scattering.threads_for(count)
        room = config.memory_budget // len(self._additions)
        return threads, count * self._additions[number], room

    def _chunk(self, work: int, moved: int, output_bytes: int) -> int:
        if self._replay:
            if not self.on_host:
                return self._replay.block
            return min(self._replay.block, _REPLAY_CHUNK_BYTES // max(output_bytes, 1))
        if self.folds_itself:
            return sys.maxsize
        filled = _LARGEST_FILLED_CHUNK_BYTES // (moved + 1)
        return max(
            min(_CHUNK_WORK // (work + 1), _CHUNK_OUTPUT_BYTES // max(output_bytes, 1)),
            min(filled, _ITEMS_TO_FILL_A_THREAD),
        )

    def first_block(self) -> int:
        """Few enough items for a bar to appear soon, yet enough for full speed."""
        if not self.on_host:
            return sys.maxsize
        least = _ITEMS_TO_FILL_A_THREAD * config.threads
        if self._replay and self._replay.peak_bytes_per_item:
            least = self.scratch_bytes(sys.maxsize) // self.scratch_bytes(1)
        return max(self._brief_count, least)

    def needs_no_plan(self, count: int) -> bool:
        """A kernel runs in blocks only so that a progress bar can move."""
        return 0 < count <= self.brief or (0 < self.brief < count and not is_watched())

    def takes_long(self, count: int) -> bool:
        """Whether someone should be shown a bar even before these items are done."""
        return self.on_host and count * self._work > _LONG_WORK

    def kernel_bytes(self, count: int) -> int:
        """What a kernel holds beside `scratch_bytes`. Finding out is slow."""
        return 0 if self._budgets_scratch else self.executable.scratch_bytes(count)

    def scratch_bytes(self, count: int) -> int:
        """The temporary arrays of one run of `count` items."""
        return self.executable.scratch_bytes(count) if self._budgets_scratch else 0


def fused_executable(graph: Graph, on_host: bool) -> Fused:
    """Imported late, because loading a compiler takes longer than all the rest."""
    if on_host:
        from batchify._backends.cpu import CpuExecutable

        return CpuExecutable(graph)
    from batchify._backends.cuda import CudaExecutable

    return CudaExecutable(graph)


def _choose(
    graph: Graph, requested: EngineName, on_host: bool
) -> tuple[Executable, str]:
    reason = f'engine="{requested}" was asked for'
    if not graph.outputs and not graph.nodes:
        reason = "every field of the result is passed through, so nothing runs"
    elif requested != "replay":
        try:
            fused = fused_executable(graph, on_host)
        except CannotFuseError as error:
            reason = str(error).removesuffix(".")
            if requested == "fused":
                raise TraceError(
                    f"This function cannot run as one kernel: {reason}.\n"
                    'Use engine="auto" or engine="replay".'
                ) from None
        else:
            if requested == "fused":
                return fused, reason
            if not fused.slower_than_replay:
                return fused, "one kernel reads each input once and stores only results"
            reason = fused.slower_than_replay
    return ReplayExecutable(graph, "cpu" if on_host else "cuda"), reason


def _choose_for_opencl(
    graph: Graph, requested: EngineName, ragged: Sequence[int]
) -> tuple[Executable, str]:
    from batchify._backends.opencl import OpenCLExecutable

    if requested == "replay":
        raise ValueError(
            'engine="replay" does not run on OpenCL, which has only the fused kernel. '
            'Leave engine out, or move the batch with .to("cpu").'
        )
    if not graph.outputs and not graph.nodes:
        return _choose(graph, requested, on_host=True)
    try:
        return OpenCLExecutable(graph, ragged), "OpenCL has only this engine"
    except CannotFuseError as error:
        raise TraceError(
            f"This function cannot run on OpenCL: {error}.\n"
            'Move the batch with .to("cpu").'
        ) from None
