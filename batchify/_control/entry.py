"""Traces a function for given arguments.

That may take several attempts, each with the `Lessons` of those before. A function that
changes something outside itself is then traced once more, as the second item would be.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchify._config import config
from batchify._control import hooks
from batchify._control.accumulation import Accumulation, as_target, review_targets
from batchify._control.attempts import Lessons, Retry
from batchify._control.branches import BranchingTrace
from batchify._control.results import split_result
from batchify._control.syntax import rewrite
from batchify._ir import ArrayType, Graph, Reservation, Source, Value, graph_key
from batchify._sandbox import effects, impure
from batchify._sandbox.answers import guard_queries
from batchify._sandbox.backups import Backup
from batchify._sandbox.identity import Identities, identities
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import TreeDef
from batchify._tracing import Function, LeafKind, current_trace, refuse
from batchify._tracing.matrix import TracedArray, parameter
from batchify._tracing.ragged import ragged_parameter
from batchify._transforms.ragged import supply_addresses

_DEEPER_STACK = 3  # Times the user's recursion limit, since tracing adds frames.
# The hooks that call a library's ``__bool__`` or ``__iter__`` on the user's behalf.
_ASK_FOR_THE_USER = {hooks.truth.__code__, hooks.for_loop.__code__}


class Parameter(NamedTuple):
    """A leaf of the arguments that becomes an input of the graph.

    `value` is a shared one's concrete value, in case tracing needs it. A ragged one has
    the `type` of a row, and its input holds the address and the number of its rows.
    """

    type: ArrayType
    batched: bool
    kind: LeafKind
    name: str
    value: Any = None


@dataclass(frozen=True)
class Traced:
    """What a function does to one item.

    Attributes:
        graph: Its outputs are the leaves of the result. It may hold ``check`` nodes.
        result_tree: The structure of the result, in the user's classes.
        result_kinds: What the loop would have for each output.
        specialised: The positions of the inputs whose values tracing used.
        is_current: Whether all that the function read from outside is unchanged.
        reserved: The graph's last inputs, which are addresses of rows to write. A
            ragged output is a ragged input, or one of these after its loop.
        identities: What the shared arguments must not be, if the function asks.
        loops: What became of each of the function's own loops.
        untraceable: Why sides of branches could not be traced. Their items fail.
        accumulations: The arguments that it adds into.
        handles: The graph's very last inputs: one for each argument that it writes to.
        captured: The arrays from outside that it reads.
        has_derivatives: Whether it takes one.
    """

    graph: Graph
    result_tree: TreeDef
    result_kinds: tuple[LeafKind, ...]
    specialised: tuple[int, ...]
    is_current: Callable[[], bool]
    reserved: dict[Value, Reservation]
    identities: Identities | None
    loops: tuple[tuple[Source, str], ...]
    untraceable: frozenset[str]
    accumulations: tuple[Accumulation, ...]
    handles: frozenset[Value]
    captured: tuple[Any, ...]
    has_derivatives: bool


class _Outcome(NamedTuple):
    traced: Traced
    effects: effects.Effects
    maybe_random: list[str]


def trace_function(f: Function, treedef: TreeDef, leaves: Sequence[Any]) -> Traced:
    """Trace ``f(*args, **kwargs)``, where `treedef` flattens ``(args, kwargs)``."""
    backups: list[Backup] = []
    try:
        return _trace_for_all_items(f, treedef, leaves, backups)
    except BaseException:
        for backup in reversed(backups):
            backup.restore()
        raise


def _trace_for_all_items(
    f: Function, treedef: TreeDef, leaves: Sequence[Any], backups: list[Backup]
) -> Traced:
    """If the function changes something outside, the next item must do the same."""
    lessons, source = Lessons(), _source_of(f)
    first = _trace(f, treedef, leaves, lessons, backups)
    changed = first.effects.once + first.effects.serial_numbers
    if not changed and not first.maybe_random:
        return first.traced
    with contextlib.ExitStack() as if_refused:
        if_refused.callback(first.effects.undo)
        # The second item finds the caches filled, and must do what the first did.
        before = impure.global_random_state()
        second = _trace(f, treedef, leaves, lessons, backups)
        drew = first.maybe_random and impure.global_random_state() != before
        same = graph_key(first.traced.graph) == graph_key(second.traced.graph)
        if first.effects.reverse:  # A name or a setting may be part of the result.
            same = same and first.traced.result_tree == second.traced.result_tree
        if same and not (second.effects.once or drew):
            if_refused.pop_all()
            return second.traced
        second.effects.undo()
    if changed and not drew:
        effects.refuse_change((second.effects.once or changed)[0], source)
    refuse(
        "the function gives another result each time, "
        f"perhaps through {first.maybe_random[0]}",
        impure.RANDOM.fix,
        source,
    )


def trace_inline(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `f` as part of the function that is being traced."""
    return current_trace().enter(f)(*args, **kwargs)


def _source_of(f: Any) -> Source | None:
    while not hasattr(f, "__code__") and hasattr(f, "func"):
        f = f.func
    code = getattr(inspect.unwrap(f), "__code__", None)
    code = code or getattr(type(f).__call__, "__code__", None)
    return Source(code.co_filename, code.co_firstlineno, code.co_name) if code else None


def _trace(
    f: Function,
    treedef: TreeDef,
    leaves: Sequence[Any],
    lessons: Lessons,
    backups: list[Backup],
) -> _Outcome:
    limit = sys.getrecursionlimit()
    while True:
        trace = BranchingTrace(lessons, functools.partial(rewrite, hooks=hooks))
        try:
            if lessons.deeper_stack:
                sys.setrecursionlimit(_DEEPER_STACK * limit)
            trace.sandbox.code.uncopied |= _ASK_FOR_THE_USER
            # Concrete arithmetic may lie on a path that no item takes.
            with trace, trace.sandbox.queries, np.errstate(all="ignore"):
                return _attempt(trace, f, treedef, leaves)
        except Retry:
            continue
        finally:
            backups += trace.sandbox.backups
            if lessons.deeper_stack:
                sys.setrecursionlimit(limit)


def _symbol(x: Parameter) -> Any:
    if x.kind == "ragged":
        return ragged_parameter(x.type, x.name)
    return parameter(x.type, batched=x.batched, kind=x.kind, name=x.name, value=x.value)


def _make_targets(trace: BranchingTrace, symbols: list[Any]) -> dict[Value, Value]:
    """Put targets among the `symbols`. Gives the handle for each of those inputs."""
    handles = {}
    for position, refusal in trace.lessons.targets.items():
        if refusal is None:
            argument = trace.builder.inputs[position]
            at = next(i for i, x in enumerate(symbols) if _is_input(x, argument))
            symbols[at], handles[argument] = as_target(trace, symbols[at])
    return handles


def _is_input(symbol: Any, argument: Value) -> bool:
    return type(symbol) is TracedArray and symbol._view.buffer.data is argument


def _attempt(
    trace: BranchingTrace, f: Function, treedef: TreeDef, leaves: Sequence[Any]
) -> _Outcome:
    sandbox, source = trace.sandbox, _source_of(f)
    trace.function = f
    symbols = [_symbol(x) if isinstance(x, Parameter) else x for x in leaves]
    handles = _make_targets(trace, symbols)
    statics = {id(x) for x in (*treedef.statics, *leaves)}
    structs: list[Any] = []  # Those of the arguments, which each path gets afresh.

    def run() -> Any:
        sandbox.generators.clear()
        given = treedef.unflatten(map(trace.hand_over, symbols))
        args, kwargs = sandbox.enter_arguments(given, statics)
        snapshot = Snapshot((*args, *kwargs.values()), sandbox)
        trace.arguments.update(
            (id(x), x) for x in (*snapshot.objects(), *snapshot.matrices)
        )
        result = trace_inline(f, *args, **kwargs)
        for obj in trace.snapshot_of(result).objects():
            sandbox.before_reading(obj, "__dict__")  # No `Choice` may stay in it.
        effects.require_arguments_unchanged(snapshot, source)
        structs.extend(snapshot.objects())
        return result

    try:
        result = trace.call_root(run, Snapshot((), sandbox))
    except Exception:
        trace.review()  # A merge may be what made it raise.
        raise
    trace.review()
    found, tree = split_result(result, sandbox, source)
    graph, reserved = supply_addresses(trace.finish([value for value, _ in found]))
    accumulations = review_targets(trace, graph, handles)
    handle_inputs = frozenset(handles.values())
    inputs = sorted(graph.inputs, key=handle_inputs.__contains__)  # They go last.
    compared = identities(sandbox, structs, source)
    passed_on = effects.pass_on(sandbox, statics, source)
    guard_queries(sandbox)
    if trace.reads_max_steps:
        sandbox.guards.require("{}.max_steps == {}", config, config.max_steps)
    traced = Traced(
        graph=Graph(tuple(inputs), graph.nodes, graph.outputs),
        result_tree=tree,
        result_kinds=tuple(kind for _, kind in found),
        specialised=tuple(sorted(trace.specialised)),
        is_current=sandbox.guards.compile(),
        reserved=reserved,
        identities=compared,
        loops=tuple(dict.fromkeys(trace.loops.values())),
        untraceable=frozenset(trace.untraceable),
        accumulations=accumulations,
        handles=handle_inputs,
        captured=tuple(sandbox.guards.arrays),
        has_derivatives=trace.has_derivatives,
    )
    return _Outcome(traced, passed_on, sandbox.maybe_random)
