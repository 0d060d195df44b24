"""What `scan` and `while_loop` carry from step to step while they are traced.

The body is traced once, so each leaf of the state needs one type for all steps. Only a
Python number may change its own: with ``total = 0.0`` and float32 steps, the body is
traced again with a float32 `total`. If that conversion would round the number, or it
would have to become an array, the first step is traced apart from the loop.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.numbers import is_numeric
from batchify._ir import ArrayType, Value
from batchify._library.numpy.selection import Selection, refuse_result
from batchify._sandbox import effects
from batchify._sandbox.changes import are_equal
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import StructureError, TreeDef, join_path
from batchify._structs.state import holds_objects
from batchify._tracing import (
    BatchedMatrix,
    Function,
    Kind,
    Scope,
    as_matrix,
    cast,
    is_concrete,
    kind_of,
    known_value,
    refuse,
    value_of,
    wrap,
)
from batchify._tracing.ragged import RaggedArray

_POSITION = ArrayType((1,), np.dtype(np.uint64))  # How far a generator has drawn.


class _Slot(NamedTuple):
    """What the body sees for one leaf of the state."""

    type: ArrayType
    kind: Kind


def _slot(x: BatchedMatrix) -> _Slot:
    return _Slot(ArrayType(x.shape, x.dtype), kind_of(x))


class ShapeGrows(Exception):
    """A Python number in the first state becomes an array."""


class LoopState:
    """The state of one loop, and the means to trace a body that carries it.

    Attributes:
        first: The leaves of the state that the loop starts from.
        slots: What the body is given for each of them.
    """

    def __init__(self, trace: BranchingTrace, init: Any, *functions: Function) -> None:
        self._trace, self._generators = trace, trace.sandbox.generators
        self.first, self._tree = self.split(init, "state")
        self.slots = list(map(_slot, self.first))
        self._snapshot = Snapshot(functions, trace.sandbox)
        self._last_kinds = [slot.kind for slot in self.slots]

    def split(self, struct: Any, name: str) -> tuple[list[BatchedMatrix], TreeDef]:
        """The leaves and structure of what messages call `name`: state, xs or y."""
        leaves, tree = self._trace.sandbox.flatten(struct)
        for path, leaf in zip(tree.paths, leaves, strict=True):
            if isinstance(leaf, Selection):
                refuse_result(leaf, f"the loop's {join_path(name, path)}")
            if holds_objects(leaf):
                refuse(
                    f"the loop's {join_path(name, path)} is an array of dtype object",
                    "Make it an array of numbers, with np.array(x.tolist()). Keep "
                    "arrays of different shapes in a list.",
                )
            if not is_numeric(leaf):
                refuse(
                    f"the loop's {join_path(name, path)} is a {type(leaf).__name__}",
                    "Use arrays, numbers and structs of them. The body can reach all "
                    "else, a generator too, as a variable of the enclosing function.",
                )
            if isinstance(leaf, RaggedArray) and name != "xs":
                refuse(
                    f"the loop's {join_path(name, path)} is a ragged array",
                    "Keep to fixed shapes there. The body can read a ragged array of "
                    "the enclosing function, and reduce it or scan along it.",
                )
        return list(map(as_matrix, leaves)), tree

    def join(self, tree: TreeDef, leaves: Sequence[Any]) -> Any:
        """The opposite of `split`: a struct for the user's code."""
        statics = set(map(id, tree.statics))
        struct = tree.unflatten(map(self._trace.hand_over, leaves))
        return self._trace.sandbox.enter_arguments(struct, statics)

    def state(self, values: Sequence[Value]) -> Any:
        kinds = [slot.kind for slot in self.slots]
        return self.join(self._tree, list(map(wrap, values, kinds)))

    @contextmanager
    def inputs(self, scope: Scope) -> Iterator[list[Value]]:
        """Declare the state in a body. Behind it come the positions of generators."""
        given = [scope.input(slot.type, batched=True) for slot in self.slots]
        outer = [generator.position for generator in self._generators]
        for generator in self._generators:
            generator.position = wrap(scope.input(_POSITION, batched=True))
        try:
            yield given
        finally:
            for generator, position in zip(self._generators, outer, strict=True):
                generator.position = position

    def positions(self) -> list[Value]:
        """Those of the random generators, which the loop carries behind its state."""
        return [value_of(generator.position) for generator in self._generators]

    def last_state(self, results: Sequence[Value]) -> Any:
        count = len(self.slots)
        for generator, position in zip(self._generators, results[count:], strict=True):
            generator.position[...] = wrap(position)
        return self.join(self._tree, list(map(wrap, results, self._last_kinds)))

    def first_state(self) -> Any:
        return self.join(
            self._tree, [wrap(value_of(x), kind_of(x)) for x in self.first]
        )

    def run(self, body: Callable[[], Any]) -> Any:
        """Trace the user's code, which must leave all that is outside it unchanged."""
        before = self._trace.outer_state()
        result = self._trace.call_root(body, self._snapshot)
        if not are_equal(before, self._trace.outer_state()):
            effects.require_harmless(self._trace.sandbox)
        held = self._snapshot.unrestorable
        if held or self._snapshot.changed() or self._snapshot.arrays_changed():
            what = f"can change a {held}" if held else "changes an object"
            refuse(
                f"the body of this loop {what} from outside, but is traced once",
                "Carry it in the state, or return it as scan's y.",
            )
        return result

    def next_leaves(self, struct: Any) -> list[BatchedMatrix]:
        """Those of a later state, in the order of the first."""
        leaves, tree = self.split(struct, "state")
        try:
            return [leaves[position] for position in self._tree.match(tree, "state")]
        except StructureError as error:
            refuse_change(error.path, error.expected, error.found)

    def next_values(self, struct: Any) -> list[Value] | None:
        """The state after a step, or None if `slots` changed to suit it."""
        leaves = self.next_leaves(struct)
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
            if kind_of(new) == "python" and absorbs(dtype, new.dtype):
                return slot
            if kind == "python" and absorbs(new.dtype, dtype):
                return _slot(new)
            if new.dtype == dtype:
                return slot
        elif kind == "python":
            raise ShapeGrows(join_path("state", path), slot.type, _slot(new).type)
        refuse_change(join_path("state", path), slot.type, _slot(new).type)

    def as_values(self, leaves: Sequence[BatchedMatrix]) -> list[Value]:
        pairs = zip(leaves, self.slots, strict=True)
        return [value_of(cast(x, slot.type.dtype)) for x, slot in pairs]

    def rounds_first_state(self) -> bool:
        """Whether a first value changes in its slot, as 0.1 does in float32."""

        def is_kept(x: BatchedMatrix, dtype: np.dtype[Any]) -> bool:
            return np.can_cast(x.dtype, dtype) or (
                is_concrete(x) and known_value(cast(x, dtype)).item() == known_value(x)
            )

        return not all(map(is_kept, self.first, (s.type.dtype for s in self.slots)))

    def emit(self, op: str, *operands: Value, **attrs: Any) -> Sequence[Value]:
        """Add the loop's node to the trace."""
        (body,) = attrs["regions"]
        if body.holds("check") and self._trace.may_be_caught():
            refuse(
                "a step of this loop can fail, which a try around it cannot catch",
                "Move the try into the loop's body.",
            )
        return self._trace.emit(op, *operands, **attrs)


def absorbs(dtype: np.dtype[Any], weak: np.dtype[Any]) -> bool:
    """Whether a Python number of the kind of `weak` leaves `dtype` as it is."""
    return bool(np.result_type(dtype, weak.type().item()) == dtype)


def refuse_change(path: str, before: object, after: object) -> NoReturn:
    refuse(
        f"{path} enters the loop's body as {before}, but leaves it as {after}",
        "Start from a state with the structure, shapes and dtypes that a step returns.",
    )
