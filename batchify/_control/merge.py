"""Joins what the paths of one call gave into one object, with selects."""

from collections import Counter
from collections.abc import Hashable, Sequence
from types import CellType
from typing import Any

import numpy as np

from batchify._control.aliases import Aliases
from batchify._control.outline import UNSET
from batchify._ir import DTYPES, Value
from batchify._sandbox import impure
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state, static_key
from batchify._structs.state import State
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Kind,
    Mark,
    as_matrix,
    buffer_of,
    contents_of,
    data,
    is_concrete,
    kind_of,
    known_value,
    wrap,
)
from batchify._tracing.ragged import RaggedArray
from batchify._tracing.trace import Buffer

_UNASSIGNED = impure.Refused(
    "this variable",
    impure.Reason(
        "{} is assigned on only one side of a branch on a value",
        "Give it a value before the branch.",
    ),
)


class UnmergeableError(Exception):
    """The paths differ in more than values. The message says how."""


def is_numeric(obj: object) -> bool:
    if isinstance(obj, np.generic) or type(obj) is np.ndarray:
        return obj.dtype in DTYPES
    if type(obj) is int:
        return -(2**63) <= obj < 2**63
    return isinstance(obj, BatchedMatrix) or type(obj) in (bool, float, complex)


def select(flags: Sequence[Value], choices: Sequence[Data]) -> Data:
    """The choice whose flag is true, else the last."""
    contents = {c if isinstance(c, Value) else c.tobytes() for c in choices}
    if len(contents) == 1:
        return choices[0]
    default = result = data.to_value(choices[-1])
    for flag, choice in zip(flags[:-1], choices, strict=False):
        if (value := data.to_value(choice)) is not default:
            result = data.select(flag, value, result)  # type: ignore[assignment]
    return result


class Merger:
    """Merges the results and effects of the paths of one call.

    Args:
        flags: For each path, whether an item takes it.
        function: Names the call's function to `aliases`.
        changed: For each path, the state that it left older objects in, by id.
        final: No more of the user's code sees the result, so any dtypes may mix, as
            they do when the loop's results are packed.
        keep_bools: Python bools must stay the objects `True` and `False`.
    """

    def __init__(
        self,
        flags: Sequence[Value],
        function: Hashable,
        snapshot: Snapshot,
        sandbox: Sandbox,
        aliases: Aliases,
        changed: Sequence[dict[int, State]],
        *,
        final: bool,
        keep_bools: bool,
    ) -> None:
        self._flags, self._function = flags, function
        self._snapshot, self._sandbox = snapshot, sandbox
        self._final, self._keep_bools = final, keep_bools
        self._aliases, self._changed = aliases, changed
        self.made_python_bool = False
        self._done: dict[tuple[int, ...], Any] = {}
        self._arrays: list[tuple[Buffer, list[Buffer]]] = []
        self._objects: list[tuple[Any, Sequence[Any]]] = []

    def merge(self, values: Sequence[Any]) -> Any:
        given = [v for v in values if not (type(v) is str and v == UNSET)] or values
        if len(given) < len(values):
            values = [given[0] if type(v) is str and v == UNSET else v for v in values]
        first = values[0]
        if all(value is first for value in values):
            return first
        key = tuple(map(id, values))
        if key not in self._done:
            if any(isinstance(value, RaggedArray) for value in values):
                self._done[key] = self._merge_ragged(values)
            elif all(map(is_numeric, values)):
                self._done[key] = self._merge_numbers(values)
            elif any(type(value) is not type(first) for value in values):
                raise UnmergeableError(_differ(values))
            elif is_copyable(type(first)):
                self._merge_composites(values, key)
            elif all(static_key(value) == static_key(first) for value in values):
                return first
            else:
                raise UnmergeableError(_differ(values))
        return self._done[key]

    def _merge_composites(self, values: Sequence[Any], key: tuple[int, ...]) -> None:
        first = values[0]
        for value in values:
            self._sandbox.fetch(value, "__dict__")
        states = [self._state_on_path(v, path) for path, v in enumerate(values)]
        frozen = state.is_frozen(first)
        items = self.merge_states(first, states).items if frozen else ()
        merged = self._done[key] = state.blank_like(first, type(first), items)
        state.write(merged, self.merge_states(first, states))
        self._objects.append((merged, values))

    def _state_on_path(self, obj: Any, path: int) -> State:
        return self._changed[path].get(id(obj)) or state.read(obj)

    def merge_call(self, results: Sequence[Any]) -> tuple[Any, list[tuple[Any, State]]]:
        """The merged result, and the new state of each older object that changed."""
        changed = self._changed
        effects = []
        for key in {key: None for states in changed for key in states}:
            obj, before = self._snapshot.before(key)
            states = [states.get(key, before) for states in changed]
            effects.append((obj, self.merge_states(obj, states)))
        return self.merge(results), effects

    def merge_states(self, obj: Any, states: Sequence[State]) -> State:
        first = states[0]
        if isinstance(obj, CellType) and _is_partly_assigned(states):
            return State((_UNASSIGNED,), {})
        if isinstance(obj, dict):
            states = [self._in_order_of(first, each) for each in states]
        if any(len(each.items) != len(first.items) for each in states):
            raise UnmergeableError(f"a {type(obj).__name__} of different lengths")
        if any(each.attributes.keys() != first.attributes.keys() for each in states):
            raise UnmergeableError(f"a {type(obj).__name__} with different attributes")
        if isinstance(obj, set | frozenset):
            if any(set(each.items) != set(first.items) for each in states):
                raise UnmergeableError("sets with different members")
            return first
        columns = zip(*(each.items for each in states), strict=True)
        attributes = {
            name: self.merge([each.attributes[name] for each in states])
            for name in first.attributes
        }
        return State(tuple(map(self.merge, columns)), attributes)

    def _in_order_of(self, first: State, other: State) -> State:
        keys, theirs = first.items[::2], other.items[::2]
        if keys != theirs and not (self._final and set(keys) == set(theirs)):
            raise UnmergeableError(
                f"dicts with the keys {list(keys)} and {list(theirs)}"
            )
        values = dict(zip(theirs, other.items[1::2], strict=True))
        items = tuple(part for key in keys for part in (key, values[key]))
        return State(items, other.attributes)

    def _merge_numbers(self, values: Sequence[Any]) -> Any:
        are_real = not any(isinstance(v, BatchedMatrix | np.ndarray) for v in values)
        if are_real and len(set(map(static_key, values))) == 1:
            return values[0]
        matrices = list(map(as_matrix, values))
        if len({x.shape for x in matrices}) > 1:
            raise UnmergeableError(_differ(values))
        kinds = set(map(kind_of, matrices))
        kind: Kind = next(k for k in ("array", "scalar", "python") if k in kinds)
        dtype = self._common_dtype(matrices)
        if dtype.kind == "b" and "array" not in kinds:
            return self._merge_truths(matrices, kinds)
        if not self._final and not self._acts_alike(matrices, kinds, dtype):
            raise UnmergeableError(_differ(values))
        contents = select(
            self._flags, [data.cast(contents_of(x), dtype) for x in matrices]
        )
        merged = wrap(contents, kind)
        if kind == "array":
            sources = [buffer for x in matrices if (buffer := buffer_of(x))]
            if any(x.dtype.kind != dtype.kind for x in matrices):
                # A write would be truncated on one path and not on the other.
                sources.append(Buffer(contents, frozen="an array of integers"))
            self._arrays.append((merged._view.buffer, sources))
        return merged

    def _merge_ragged(self, values: Sequence[Any]) -> RaggedArray:
        first = values[0]
        axes = {(x._extent, x._axis) for x in values if isinstance(x, RaggedArray)}
        if len(axes) > 1 or not all(isinstance(x, RaggedArray) for x in values):
            raise UnmergeableError("a ragged array whose length depends on the path")
        rows = [x._row for x in values]
        return RaggedArray(self.merge(rows), first._extent, first._axis)

    def _merge_truths(self, matrices: Sequence[BatchedMatrix], kinds: set[Kind]) -> Any:
        aliases, choices = self._aliases, list(map(contents_of, matrices))
        if "python" in kinds and not self._final:
            self.made_python_bool = True
            if self._keep_bools:
                raise UnmergeableError("True on one path and False on another")
        blamed: set[Hashable] = {self._function} if len(kinds) > 1 else set()
        for position, choice in enumerate(choices):
            if isinstance(choice, Value) and choice in aliases.truths:
                blamed |= {self._function, *aliases.spoilt[choice]}
                choices[position] = aliases.truths[choice]
        flag = select(self._flags, choices)
        if blamed and not self._final:
            flag = aliases.truth_only(data.to_value(flag), blamed)
        return wrap(flag, "scalar" if "scalar" in kinds else "python")

    def _common_dtype(self, matrices: Sequence[BatchedMatrix]) -> np.dtype[Any]:
        """A Python number takes the others' dtype if that leaves it as it is."""
        exact = np.result_type(*(x.dtype for x in matrices))
        weak = [x for x in matrices if kind_of(x) == "python"]
        if len(weak) == len(matrices) or not all(map(is_concrete, weak)):
            return exact
        numbers = list(map(known_value, weak))
        narrow = np.result_type(
            *numbers, *(x.dtype for x in matrices if kind_of(x) != "python")
        )
        with np.errstate(all="ignore"):
            kept = [np.array(n).astype(narrow).item() for n in numbers]
        unchanged = all(a == b or a != a for a, b in zip(numbers, kept, strict=True))
        return narrow if unchanged or (self._final and narrow.kind in "fc") else exact

    def _acts_alike(
        self, matrices: Sequence[BatchedMatrix], kinds: set[Kind], dtype: np.dtype[Any]
    ) -> bool:
        """Whether later code gives the same numbers for the merged value."""
        if "array" in kinds and len(kinds) > 1:
            return False
        if dtype.kind in "biu":
            return all(x.dtype == dtype for x in matrices)
        return all(
            x.dtype.kind == dtype.kind or (dtype.kind == "f" and _is_small_int(x))
            for x in matrices
        )

    def report(self, start: Mark) -> None:
        """Tell `aliases` which merged objects stand for others still in use."""
        aliases = self._aliases
        for buffer, buffers in self._arrays:
            if any(each.frozen or each.born < start.epoch for each in buffers):
                aliases.passing_on.add(self._function)
            aliases.link(buffer, buffers, self._function)
        uses = Counter(id(obj) for _, sources in self._objects for obj in sources)
        for merged, sources in self._objects:
            shared = [
                obj
                for obj in sources
                if self._sandbox.is_from_outside(obj)
                or (
                    not state.is_frozen(obj)
                    and (obj in self._snapshot or uses[id(obj)] > 1)
                )
            ]
            if shared:
                aliases.watch(merged, shared, self._function)


def _is_partly_assigned(cells: Sequence[State]) -> bool:
    """Such a variable is usually a temporary of one branch, and never read again."""
    values = [cell.items[0] if cell.items else _UNASSIGNED for cell in cells]
    # ``is None`` is the one use that the stand-in could not refuse.
    return any(v is _UNASSIGNED for v in values) and all(v is not None for v in values)


def _is_small_int(x: BatchedMatrix) -> bool:
    """Such as the 0 of ``x if x > 0 else 0``."""
    return (
        x.dtype.kind in "iu"
        and is_concrete(x)
        and np.all(abs(known_value(x)) < 2**24).item()
    )


def _differ(values: Sequence[Any]) -> str:
    def describe(value: Any) -> str:
        if is_numeric(value):
            x = as_matrix(value)
            return f"{x.dtype} of shape {x.shape}"
        return (
            repr(value)
            if value is None or isinstance(value, str)
            else f"a {type(value).__name__}"
        )

    names = list(dict.fromkeys(map(describe, values)))
    return " on one path and ".join(names[:2]) + (
        " on another" if names[1:] else " that differs"
    )
