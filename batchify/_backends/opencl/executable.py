"""The one kernel of a graph, planned with no device and loaded on each that runs it."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from batchify._backends.executable import Folded, require_small_items
from batchify._backends.opencl.emitter import emit
from batchify._backends.opencl.planner import Plan, make_plan
from batchify._config import config
from batchify._devices import Array
from batchify._ir import Graph
from batchify._transforms.scatters import nodes_by_handle

if TYPE_CHECKING:
    from batchify._backends.opencl.launches import LoadedKernel


class OpenCLExecutable:
    """One generated kernel. See `Executable`.

    Its `run` also takes operands on the host, or in another context, and copies them.

    Args:
        ragged: The inputs that hold the addresses of ragged rows. They and the handles
            of targets are given as `Offsets`.
    """

    kernels = 1
    slower_than_replay = None

    def __init__(self, graph: Graph, ragged: Sequence[int] = ()) -> None:
        require_small_items(graph)
        handles = nodes_by_handle(graph)
        self.graph = graph
        self._addresses = [
            i for i, value in enumerate(graph.inputs) if i in ragged or value in handles
        ]
        self._folded: Folded | None = None
        self._plan: Plan | None = None
        self._loaded: dict[tuple[Any, Any], LoadedKernel] = {}

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = make_plan(self.graph, self._addresses, self._folded)
        return self._plan

    @property
    def source(self) -> str:
        return emit(self.plan)

    def folding(self, folded: Folded) -> Self:
        """See `Folds`."""
        twin = copy.copy(self)
        twin._folded, twin._plan, twin._loaded = folded, None, {}
        return twin

    def scratch_bytes(self, count: int) -> int:
        """On a GPU. A CPU needs fewer work-items."""
        return self.plan.scratch.total * self.plan.workers(count, config.memory_budget)

    def run(
        self,
        count: int,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        *,
        alone: bool = False,
    ) -> bool:
        from batchify._backends.opencl.launches import LoadedKernel, current_queue

        queue = current_queue()
        key = queue.context, queue.device
        if key not in self._loaded:
            self._loaded[key] = LoadedKernel(self.graph, self.plan, queue)
        return self._loaded[key].run(queue, count, inputs, outputs)
