"""One trace of a function, made ready to run: its graphs and its result's item type."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from batchify._backends.executable import Folded
from batchify._backends.replay import evaluate_shared
from batchify._control import Traced
from batchify._data import Batched, ItemType, LeafType, assemble
from batchify._data.ragged import Ragged
from batchify._devices import CPU, Array, move
from batchify._errors import TraceError
from batchify._ir import ArrayType, Graph, Precision, Shape, Value, native
from batchify._ir.sharing import with_sharing
from batchify._runtime.call import Call
from batchify._runtime.engines import Engine, EngineName
from batchify._runtime.memory import Allocator
from batchify._structs import TreeDef, join_path
from batchify._transforms import (
    Reduction,
    hoist_shared,
    make_branches,
    resolve_failures,
    simplify,
    stack_rows,
    widen_outputs,
    with_tally,
)
from batchify._transforms.ragged import blank_failed_rows
from batchify._transforms.sparse_sums import scatter_sparse_sums

OnError = Literal["raise", "mask"]

NEED_ITEMS = "mean", "max", "min"  # The reductions that have no value for no items.


class Options(NamedTuple):
    engine: EngineName
    on_error: OnError
    reduce: Reduction | None = None
    precision: Precision = None


class Origin(NamedTuple):
    """Where a leaf of the result comes from."""

    source: Literal["computed", "batched", "shared"]
    position: int  # Among the engine's outputs, or the call's leaves or shared values.


def batches_of(result: Any) -> Sequence[Batched[Any]]:
    return [result] if isinstance(result, Batched) else result


def map_batches(function: Callable[[Batched[Any]], Any], result: Any) -> Any:
    """`function` of a result's batch, or of each in a tuple of the same class."""
    if isinstance(result, Batched):
        return function(result)
    return tuple.__new__(type(result), map(function, result))


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A fast ``[values[i] for i in positions]``."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Program:
    """Everything about a call that depends on no data and no number of items.

    Attributes:
        prelude: The work on shared values alone.
        body: The work for one item. If items can fail, its last output says which did.
        origins: One for each leaf of the result.
        counters: The body's inputs that take each item's flat position.
        new_rows: For each ragged array that loops write, a leaf of the call, the type
            of a row, and the cuts that turn the leaf's lengths into the array's. Their
            addresses are the last inputs.
        ragged_outputs: The input behind each output that is such an address.
        pinned: The shared values that tracing used: their positions and bytes.
        accumulations: What the function does to each target, by its shared position.
        scattered_into: The part of that which the body has handles for, in their order.
            They are its last inputs, but for those of `folded`.
        folded: The body's outputs that ``reduce=`` combines: all but the status.
        has_tally: Whether the last of those is from `with_tally`.
    """

    def __init__(self, name: str, traced: Traced, options: Options, call: Call) -> None:
        self.name, self.traced, self.options = name, traced, options
        self.is_current = traced.is_current
        graph = traced.graph
        if options.reduce:
            _require_reducible(traced, options.reduce)
            graph = widen_outputs(graph, options.reduce, options.precision)
        self.batched_inputs = [
            v for v in graph.inputs if v.batched and v not in traced.handles
        ]
        self.shared_inputs = [value for value in graph.inputs if not value.batched]
        self.accumulations = {
            self.shared_inputs.index(x.argument): x for x in traced.accumulations
        }
        self.pinned = tuple(
            (i, _as_bytes(call.shared[i]))
            for i in (
                self.shared_inputs.index(graph.inputs[p]) for p in traced.specialised
            )
        )
        self.types = [
            LeafType(value.shape, value.dtype, kind)
            for value, kind in zip(graph.outputs, traced.result_kinds, strict=True)
        ]
        self.origins, computed = self._find_origins(graph)
        self._find_ragged(graph, call)
        self._lower(
            Graph(graph.inputs, graph.nodes, computed),
            [g.leaf for g in call.generators],
        )
        is_ragged = [isinstance(leaf, Ragged) for leaf in call.leaves]
        is_address = self.pick_read(is_ragged + [True] * len(self.new_rows))
        self._addresses = [i for i, flag in enumerate(is_address) if flag]
        self._lay_out_result(traced.result_tree)
        self._engines: dict[str, Engine] = {}
        self.last_used = 0
        self.slots: dict[tuple[Any, ...], Any] = {}  # What `into` knows of each `out`.

    def _find_origins(self, graph: Graph) -> tuple[list[Origin], tuple[Value, ...]]:
        given = {v: Origin("batched", i) for i, v in enumerate(self.batched_inputs)}
        given |= {v: Origin("shared", i) for i, v in enumerate(self.shared_inputs)}
        origins: list[Origin] = []
        computed: list[Value] = []
        for value in graph.outputs:
            origins.append(given.get(value) or Origin("computed", len(computed)))
            if value not in given:
                computed.append(value)
        return origins, tuple(computed)

    def _find_ragged(self, graph: Graph, call: Call) -> None:
        index = self.batched_inputs.index
        self.new_rows = [
            (index(graph.inputs[source]), row, cuts)
            for _, source, row, cuts in self.traced.reserved.values()
        ]
        self.ragged_outputs: dict[int, int] = {}
        for i, (value, (_, at)) in enumerate(
            zip(graph.outputs, self.origins, strict=True)
        ):
            if self.types[i].kind != "ragged":
                continue
            if loop := value.node:
                address = loop.inputs[loop.outputs.index(value)]
                self.ragged_outputs[at] = index(address)
                row = self.traced.reserved[address].row
            else:
                rows = call.leaves[at].data
                row = ArrayType(rows.shape[1:], native(rows.dtype))
            self.types[i] = LeafType(*row, "ragged")

    def _lower(self, graph: Graph, counters: list[int]) -> None:
        on_error, reduction = self.options.on_error, self.options.reduce
        scattered: dict[int, ArrayType] = {}
        if reduction in ("sum", "mean") and self.traced.has_derivatives:
            graph, scattered = scatter_sparse_sums(graph)
        graph = make_branches(stack_rows(simplify(graph)))
        self.folded, self.has_tally = None, False
        if reduction:
            if on_error == "mask" and reduction in NEED_ITEMS and graph.holds("check"):
                graph, self.has_tally = with_tally(graph, reduction), True
            self.folded = Folded(reduction, len(graph.outputs), (*scattered.items(),))
        graph, self.failures = resolve_failures(graph, on_error, reduction)
        for failure in self.failures:
            if on_error == "mask" and failure.exception is TraceError:
                raise TraceError(failure.message)
        if self.failures and self.ragged_outputs:
            behind = self.ragged_outputs.items()
            reserved = {
                i: self.traced.reserved[self.batched_inputs[k]] for i, k in behind
            }
            graph = blank_failed_rows(graph, reserved)
        self.prelude, body = hoist_shared(simplify(graph) if self.failures else graph)
        used = {value for node in body.nodes for value in node.inputs}
        used.update(body.outputs)
        read = [i for i, v in enumerate(self.batched_inputs) if v in used]
        handles = [v for v in graph.inputs if v.batched][len(self.batched_inputs) :]
        inputs = (
            *(self.batched_inputs[i] for i in read),
            *(v for v in body.inputs if not v.batched),
            *(v for v in handles if v in used),
        )
        # Until now a handle counted as per item, so that nothing with it was hoisted.
        flags = [position < len(read) for position in range(len(inputs))]
        self.body = with_sharing(Graph(inputs, body.nodes, body.outputs), flags)
        self.scattered_into = [
            (i, x) for i, x in self.accumulations.items() if x.handle in used
        ]
        self.pick_read = picker(read)
        types = [value.type for value in body.outputs]
        self.allocate = Allocator(types)
        self.allocate_status = Allocator(types[-1:])
        self.counters = [read.index(i) for i in counters if i in read]
        self._pick_shared = None
        if not self.prelude.nodes:
            self._pick_shared = picker(
                [self.prelude.inputs.index(value) for value in self.prelude.outputs]
            )

    def _lay_out_result(self, tree: TreeDef) -> None:
        """A result takes its leaves from ``outputs + leaves + shared`` by position."""
        self.passes_shared = any(source == "shared" for source, _ in self.origins)
        starts = {"computed": 0, "batched": len(self.body.outputs)}
        starts["shared"] = starts["batched"] + len(self.batched_inputs)
        is_tuple = tree.cls is tuple or (
            tree.cls is not None
            and issubclass(tree.cls, tuple)
            and tree.cls.__module__.startswith("numpy.")
        )
        self._tuple_class: Any = tree.cls if is_tuple else None
        pieces = (
            zip(tree.children, tree.spans, strict=True)
            if is_tuple
            else [(tree, slice(None))]
        )
        self._batches = []
        for child, span in pieces:
            origins = self.origins[span]
            pick = picker([starts[source] + position for source, position in origins])
            borrowed = [i for i, o in enumerate(origins) if o.source != "computed"]
            item_type = ItemType(child, self.types[span])
            self._batches.append((item_type, pick, frozenset(borrowed)))

    def fits(self, shared: list[Array]) -> bool:
        """Whether the shared values that tracing used are the same in this call."""
        return all(_as_bytes(shared[i]) == value for i, value in self.pinned)

    def engine(self, device: str) -> Engine:
        kind = CPU if device == CPU else device.partition(":")[0]
        if kind not in self._engines:
            how = self.options.engine, kind, self.folded
            self._engines.setdefault(kind, Engine(self.body, *how, self._addresses))
        return self._engines[kind]

    def hoisted(self, shared: list[Array]) -> Sequence[Array]:
        """The body's shared inputs."""
        if self._pick_shared:
            return self._pick_shared(shared)
        return evaluate_shared(self.prelude, shared)

    def result(self, arrays: tuple[Array, ...], shape: Shape, device: str) -> Any:
        batches = []
        for item_type, pick, borrowed in self._batches:
            batches.append(
                assemble(item_type, tuple(pick(arrays)), shape, device, borrowed)
            )
        if self._tuple_class is None:
            return batches[0]
        return tuple.__new__(self._tuple_class, batches)


def _require_reducible(traced: Traced, reduction: Reduction) -> None:
    if "ragged" in traced.result_kinds:
        path = traced.result_tree.paths[traced.result_kinds.index("ragged")]
        raise TraceError(
            f'{join_path("result", path)} is ragged, so reduce="{reduction}" cannot '
            "combine the items.\nReduce it along its ragged axis first, as in x.sum(0)."
        )
    for path, value in zip(traced.result_tree.paths, traced.graph.outputs, strict=True):
        if value.dtype.kind == "c" and reduction not in ("sum", "mean"):
            raise TypeError(
                f'{join_path("result", path)} is complex, so reduce="{reduction}" has '
                "no order to go by. Return its abs, or its real and imaginary parts."
            )


def _as_bytes(value: Array) -> bytes:
    return bytes(move(value, CPU).tobytes())
