"""Traces a function for given arguments."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchify._capture import effects
from batchify._capture.branches import BranchingTrace, Lessons, Retry
from batchify._capture.merge import is_numeric
from batchify._capture.numbering import graph_key
from batchify._capture.snapshot import Snapshot
from batchify._ir import ArrayType, Graph, Source
from batchify._structs import TreeDef, flatten
from batchify._tracing import (
    Kind,
    current_trace,
    kind_of,
    refuse,
    value_of,
)

Function = Callable[..., Any]


class Parameter(NamedTuple):
    """A leaf of the arguments that becomes an input of the graph.

    `value` is a shared one's concrete value, in case tracing needs it.
    """

    type: ArrayType
    batched: bool
    kind: Kind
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
    """

    graph: Graph
    result_tree: TreeDef
    result_kinds: tuple[Kind, ...]
    specialised: tuple[int, ...]
    is_current: Callable[[], bool]


def trace_function(f: Function, treedef: TreeDef, leaves: Sequence[Any]) -> Traced:
    """Trace ``f(*args, **kwargs)``, where `treedef` flattens ``(args, kwargs)``."""
    lessons = Lessons()
    traced, caches = _trace(f, treedef, leaves, lessons)
    if caches:  # The second item would find them filled, and must do the same.
        first, (traced, still_changing) = traced, _trace(f, treedef, leaves, lessons)
        if still_changing or graph_key(first.graph) != graph_key(traced.graph):
            effects.refuse_change((still_changing or caches)[0], source_of_function(f))
    return traced


def trace_inline(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `f` as part of the function that is being traced."""
    return enter(f)(*args, **kwargs)


def enter(f: Function) -> Any:
    trace = current_trace()
    if not isinstance(trace, BranchingTrace):
        return f
    return trace.sandbox.enter(f, getattr(f, "__name__", "self"))


def source_of_function(f: Any) -> Source | None:
    while not hasattr(f, "__code__") and hasattr(f, "func"):
        f = f.func
    code = getattr(inspect.unwrap(f), "__code__", None)
    code = code or getattr(type(f).__call__, "__code__", None)
    return Source(code.co_filename, code.co_firstlineno, code.co_name) if code else None


def _trace(
    f: Function, treedef: TreeDef, leaves: Sequence[Any], lessons: Lessons
) -> tuple[Traced, list[str]]:
    while True:
        try:
            with BranchingTrace(lessons) as trace:
                return _attempt(trace, f, treedef, leaves)
        except Retry:
            continue


def _attempt(
    trace: BranchingTrace, f: Function, treedef: TreeDef, leaves: Sequence[Any]
) -> tuple[Traced, list[str]]:
    sandbox, source = trace.sandbox, source_of_function(f)
    symbols = [
        trace.parameter(
            x.type, batched=x.batched, kind=x.kind, name=x.name, value=x.value
        )
        if isinstance(x, Parameter)
        else x
        for x in leaves
    ]
    statics = {id(x) for x in (*treedef.statics, *leaves)}

    def arguments() -> Any:
        given = map(trace.hand_over, symbols)
        return sandbox.enter_arguments(treedef.unflatten(given), statics)

    def run() -> Any:
        args, kwargs = arguments()
        snapshot = Snapshot((*args, *kwargs.values()), sandbox)
        result = enter(f)(*args, **kwargs)
        if snapshot.changed():
            changed, _ = snapshot.before(next(iter(snapshot.changed())))
            refuse(
                f"the function changes a {type(changed).__name__} that it was given",
                "Return a new one instead: dataclasses.replace(x, field=value), or "
                "[*x, value] for a list.",
                source,
            )
        return result

    result = trace.call_root(run, Snapshot((), sandbox))
    if (
        trace.tests_bool_identity
        and trace.met_python_bool
        and not trace.lessons.keep_bools
    ):
        trace.lessons.keep_bools = True
        raise Retry
    outputs, tree = flatten(sandbox.leave(result, lambda x: x), plain_objects=True)
    for path, output in zip(tree.paths, outputs, strict=True):
        if not is_numeric(output):
            what = (
                output.dtype
                if isinstance(output, np.ndarray)
                else type(output).__name__
            )
            refuse(
                f"the result holds {what} data{f' at {path}' if path else ''}",
                "Return arrays, numbers and structs of them; see register_struct.",
                source,
            )
    graph = trace.finish(map(value_of, outputs))
    kinds = tuple(map(kind_of, outputs))
    caches = effects.pass_on(sandbox, source)
    specialised = tuple(sorted(trace.specialised))
    return Traced(graph, tree, kinds, specialised, sandbox.guards.compile()), caches
