"""Traces the body of a loop once, into a ``scan`` or ``while`` node."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from batchify._capture.branches import BranchingTrace
from batchify._capture.merge import is_numeric
from batchify._capture.snapshot import Snapshot
from batchify._ir import ArrayType, Graph, Value
from batchify._structs import StructureError, TreeDef, flatten, join_path
from batchify._tracing import (
    BatchedMatrix,
    Kind,
    as_matrix,
    cast,
    data,
    fail_if,
    is_concrete,
    kind_of,
    known_value,
    refuse,
    value_of,
    wrap,
)

Function = Callable[..., Any]

_STEP = ArrayType((), np.dtype(np.int64))


def count_steps(sequences: Sequence[Any], tree: TreeDef, length: int | None) -> int:
    lengths = {} if length is None else {"length": operator.index(length)}
    for path, sequence in zip(tree.paths, sequences, strict=True):
        if not getattr(sequence, "shape", ()):
            raise ValueError(
                f"scan steps along arrays, but {join_path('xs', path)} has no axis. "
                "A list counts as a struct: pass np.array(values)."
            )
        lengths[join_path("xs", path)] = sequence.shape[0]
    if not lengths:
        raise ValueError("scan needs xs or length, to know how many steps to take.")
    if len(set(lengths.values())) > 1 or min(lengths.values()) < 0:
        found = ", ".join(f"{name}: {count}" for name, count in lengths.items())
        raise ValueError(
            f"scan needs one number of steps, at least 0, but got {found}."
        )
    return next(iter(lengths.values()))


def require_pair(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            "The step of a scan must return (state, y). Return (state, None) if there "
            "is nothing to collect."
        )
    return returned[0], returned[1]


def too_many_steps(max_steps: int) -> str:
    return f"while_loop did not end within max_steps={max_steps} steps"


class _Slot(NamedTuple):
    """What the body sees for one leaf of the state."""

    type: ArrayType
    kind: Kind


def _slot(x: BatchedMatrix) -> _Slot:
    return _Slot(ArrayType(x.shape, x.dtype), kind_of(x))


class _ShapeGrows(Exception):
    """A Python number in the first state becomes an array."""


class _Loop:
    """The state of one loop, and the means to trace a body that carries it."""

    def __init__(self, trace: BranchingTrace, init: Any, *functions: Function) -> None:
        self._trace = trace
        self.first, self._tree = self.split(init, "state")
        self.slots = list(map(_slot, self.first))
        self._snapshot = Snapshot(functions, trace.sandbox)
        self._last_kinds = [slot.kind for slot in self.slots]

    def split(self, struct: Any, name: str) -> tuple[list[BatchedMatrix], TreeDef]:
        outside = self._trace.sandbox.leave(struct, lambda x: x)
        leaves, tree = flatten(outside, plain_objects=True)
        for path, leaf in zip(tree.paths, leaves, strict=True):
            if not is_numeric(leaf):
                refuse(
                    f"the loop's {join_path(name, path)} is a {type(leaf).__name__}",
                    "Use arrays, numbers and structs of them.",
                )
        return list(map(as_matrix, leaves)), tree

    def join(self, tree: TreeDef, leaves: Sequence[Any]) -> Any:
        statics = set(map(id, tree.statics))
        struct = tree.unflatten(map(self._trace.hand_over, leaves))
        return self._trace.sandbox.enter_arguments(struct, statics)

    def state(self, values: Sequence[Value], *, last: bool = False) -> Any:
        kinds = self._last_kinds if last else [slot.kind for slot in self.slots]
        return self.join(self._tree, list(map(wrap, values, kinds)))

    def run(self, body: Callable[[], Any]) -> Any:
        result = self._trace.call_root(body, self._snapshot)
        held = self._snapshot.unrestorable
        if held or self._snapshot.changed() or self._snapshot.arrays_changed():
            what = (
                f"can change a {type(held).__name__}" if held else "changes an object"
            )
            refuse(
                f"the body of this loop {what} from outside it, but is traced only once",
                "Carry it in the state, or return it as scan's y.",
            )
        return result

    def next_values(self, struct: Any) -> list[Value] | None:
        """The state after a step, or None if `slots` changed to suit it."""
        leaves, tree = self.split(struct, "state")
        try:
            leaves = [leaves[position] for position in self._tree.match(tree, "state")]
        except StructureError as error:
            _refuse_change(error.path, error.expected, error.found)
        before = list(self.slots)
        self.slots = list(map(self._settle, self._tree.paths, before, leaves))
        if self.slots != before:
            return None
        self._last_kinds = [
            kind_of(x) if x.dtype == slot.type.dtype else slot.kind
            for x, slot in zip(leaves, self.slots, strict=True)
        ]
        return self.as_values(leaves)

    def _settle(self, path: str, slot: _Slot, new: BatchedMatrix) -> _Slot:
        """A Python number takes the dtype of what it meets; nothing else changes."""
        (shape, dtype), kind = slot
        if new.shape == shape:
            if kind_of(new) == "python" and _absorbs(dtype, new.dtype):
                return slot
            if kind == "python" and _absorbs(new.dtype, dtype):
                return _slot(new)
            if new.dtype == dtype:
                return slot
        elif kind == "python":
            raise _ShapeGrows(join_path("state", path), slot.type, _slot(new).type)
        _refuse_change(join_path("state", path), slot.type, _slot(new).type)

    def as_values(self, leaves: Sequence[BatchedMatrix]) -> list[Value]:
        pairs = zip(leaves, self.slots, strict=True)
        return [value_of(cast(x, slot.type.dtype)) for x, slot in pairs]

    def rounds_first_state(self) -> bool:
        def is_kept(x: BatchedMatrix, dtype: np.dtype[Any]) -> bool:
            return np.can_cast(x.dtype, dtype) or (
                is_concrete(x) and known_value(cast(x, dtype)).item() == known_value(x)
            )

        return not all(map(is_kept, self.first, (s.type.dtype for s in self.slots)))

    def emit(
        self, op: str, *operands: Value, body: Graph, **attrs: Any
    ) -> Sequence[Value]:
        if (
            any(node.op == "check" for node in body.walk())
            and self._trace.may_be_caught()
        ):
            refuse(
                "a step of this loop can fail, and a try around the loop cannot catch that",
                "Move the try into the loop's body.",
            )
        return self._trace.emit(op, *operands, body=body, **attrs)


def _absorbs(dtype: np.dtype[Any], weak: np.dtype[Any]) -> bool:
    """Whether a Python number of the kind of `weak` leaves `dtype` as it is."""
    return bool(np.result_type(dtype, weak.type().item()) == dtype)


def _refuse_change(path: str, before: object, after: object) -> NoReturn:
    refuse(
        f"{path} enters the loop's body as {before}, but leaves it as {after}",
        "Start from a state with the structure, shapes and dtypes that a step returns.",
    )


def scan(
    trace: BranchingTrace,
    step: Function,
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool,
) -> tuple[Any, Any]:
    loop = _Loop(trace, init, step)
    sequences, x_tree = loop.split(xs, "xs")
    count, states = count_steps(sequences, x_tree, length), len(loop.slots)
    reverse = bool(reverse)

    def row(position: Value) -> Any:
        rows = [
            data.gather(value_of(x), position)
            if count
            else np.zeros(x.shape[1:], x.dtype)
            for x in sequences
        ]
        return loop.join(x_tree, [wrap(x, frozen="an element of xs") for x in rows])

    def trace_body() -> tuple[Graph, list[Value], TreeDef] | None:
        with trace.nested() as scope:
            position = scope.input(_STEP, batched=False)
            given = [scope.input(slot.type, batched=True) for slot in loop.slots]
            state, y = loop.run(
                lambda: require_pair(step(loop.state(given), row(position)))
            )
            if (carried := loop.next_values(state)) is None:
                return None
            emitted, y_tree = loop.split(y, "y")
            return (
                trace.finish([*carried, *map(value_of, emitted)]),
                scope.captured,
                y_tree,
            )

    def first_step_apart() -> tuple[Any, Any]:
        """A Python number that does not fit the later states gets a step of its own."""
        head, tail = (-1, slice(-1)) if reverse else (0, slice(1, None))
        start = loop.state([value_of(x) for x in loop.first], last=True)
        state, y = require_pair(
            step(start, loop.join(x_tree, [x[head] for x in sequences]))
        )
        rest = loop.join(x_tree, [x[tail] for x in sequences])
        state, ys = scan(trace, step, state, rest, count - 1, reverse)
        (firsts, _), (others, y_tree) = loop.split(y, "y"), loop.split(ys, "y")
        parts = [
            [
                np.expand_dims(cast(first, np.result_type(other, known_or(first))), 0),
                other,
            ]
            for first, other in zip(firsts, others, strict=True)
        ]
        return state, loop.join(
            y_tree, [np.concatenate(p[:: -1 if reverse else 1]) for p in parts]
        )

    try:
        while (found := trace_body()) is None:
            continue
    except _ShapeGrows as grown:
        if not count:
            _refuse_change(*grown.args)
        loop = _Loop(trace, init, step)
        return first_step_apart()
    body, captured, y_tree = found
    if count and loop.rounds_first_state():
        loop = _Loop(trace, init, step)
        return first_step_apart()
    first = loop.as_values(loop.first)
    if count:
        attrs = {"states": states, "length": count, "reverse": reverse}
        results = loop.emit("scan", *first, *captured, body=body, **attrs)
        stacked = [wrap(y, "array") for y in results[states:]]
        return loop.state(results[:states], last=True), loop.join(y_tree, stacked)
    empty = [wrap(np.empty((0, *y.shape), y.dtype)) for y in body.outputs[states:]]
    return loop.state(first), loop.join(y_tree, empty)


def known_or(x: BatchedMatrix) -> Any:
    return x.dtype.type().item() if kind_of(x) == "python" else x.dtype


def while_loop(
    trace: BranchingTrace, cond: Function, body: Function, init: Any, max_steps: int
) -> Any:
    loop = _Loop(trace, init, cond, body)

    def goes_on(state: Sequence[Value]) -> Value:
        def truth() -> BatchedMatrix:
            flag = as_matrix(cond(loop.state(state)))
            if flag.size != 1:
                raise ValueError(
                    f"The cond of a while_loop must give one truth value, not {flag.size}. "
                    "Use .any() or .all()."
                )
            return wrap(data.reshape(value_of(cast(flag, bool)), ()))

        return value_of(loop.run(truth))

    def trace_body() -> tuple[Graph, list[Value]] | None:
        with trace.nested() as scope:
            given = [scope.input(slot.type, batched=True) for slot in loop.slots]
            carried = loop.next_values(loop.run(lambda: body(loop.state(given))))
            if carried is None:
                return None
            return trace.finish([goes_on(carried), *carried]), scope.captured

    try:
        while (found := trace_body()) is None:
            continue
    except _ShapeGrows as grown:
        _refuse_change(*grown.args)
    graph, captured = found
    first = loop.as_values(loop.first)
    running = trace.on_this_path(goes_on(first))  # Items on other paths must not spin.
    unfinished, *last = loop.emit(
        "while", running, *first, *captured, body=graph, max_steps=max_steps
    )
    fail_if(unfinished, RuntimeError, too_many_steps(max_steps))
    return loop.state(last, last=True)
