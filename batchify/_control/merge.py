"""Joins what the paths of one call or branch gave into one object, with selects.

Numbers and arrays are selected by the paths' flags, and containers are merged part by
part. A variable may hold a `Choice` where that fails. Anywhere else it raises
`UnmergeableError`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from types import CellType
from typing import Any

import numpy as np

from batchify._control.decisions import DecidingTrace
from batchify._control.hidden import Origin
from batchify._control.numbers import (
    UnmergeableError,
    acts_alike,
    common_dtype,
    describe,
    is_number,
    is_numeric,
    padded,
    select,
)
from batchify._control.paths import Path, Search
from batchify._control.variables import DEAD, UNSET, Choice, Special
from batchify._ir import BOOL, Value, number_kind
from batchify._library.numpy.selection import Selection, masks_of, selected, whole_of
from batchify._sandbox import impure
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import Record, state, static_key
from batchify._structs.state import State
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Kind,
    Mark,
    as_matrix,
    buffer_of,
    data,
    kind_of,
    wrap,
)
from batchify._tracing.ragged import RaggedArray
from batchify._tracing.subarray import Subarray, plain
from batchify._tracing.trace import Buffer
from batchify._tracing.views import View

_MOST_OPTIONS = 64
_NO = np.array(False)
_UNASSIGNED = impure.Refused(
    "this variable",
    impure.Reason(
        "{} is assigned on only one side of a branch on a value",
        "Give it a value before the branch.",
    ),
)


class Merger:
    """Merges the results and effects of the paths of one search.

    At a root search no more of the user's code sees the result. There any dtypes may
    mix, as they do when the loop's results are packed.

    Args:
        older: The objects that other code can reach, beside the paths' results.
    """

    def __init__(self, trace: DecidingTrace, search: Search, older: Snapshot) -> None:
        self._trace, self._sandbox, self._aliases = trace, trace.sandbox, trace.aliases
        self._site, self._final = search.site, search.is_root
        self._snapshot, self._older = search.snapshot, older
        self._flags = [path.flag for path in search.paths]
        self._paths = search.paths
        self._done: dict[tuple[int, ...], Any] = {}
        # The substitutes that it has made, each with what the paths had in its place.
        self._arrays: list[tuple[Buffer, list[Buffer]]] = []
        self._objects: list[tuple[Any, Sequence[Any]]] = []

    def select(self, choices: Sequence[Data]) -> Data:
        merged = select(self._flags, choices)
        is_new = not any(merged is x for x in (*choices, *self._flags))
        if is_new and isinstance(merged, Value) and merged.node:
            traced = [x for x in choices if isinstance(x, Value)]
            self._trace.hidden.by_merge[merged] = Origin(self._site, traced)
        return merged

    def merge(self, values: Sequence[Any]) -> Any:
        """One value for all paths, from one for each."""
        if self._final and self._trace.builder.parent is None:
            # The function's result holds no subclass of ndarray.
            values = [plain(x) if isinstance(x, Subarray) else x for x in values]
        key = tuple(map(id, values))
        # Where any value will do, that of another path needs no select.
        live = next((i for i, value in enumerate(values) if value is not DEAD), 0)
        picked = [live if value is DEAD else i for i, value in enumerate(values)]
        values, origins = [values[i] for i in picked], [self._paths[i] for i in picked]
        first = values[0]
        if all(value is first for value in values):
            return first
        if key not in self._done:
            if all(isinstance(value, Selection) for value in values):
                self._done[key] = self._merge_selections(values, origins)
            elif any(isinstance(value, Selection | Special) for value in values):
                raise UnmergeableError(_differ(values))
            elif any(isinstance(value, RaggedArray) for value in values):
                self._done[key] = self._merge_ragged(values)
            elif all(map(is_numeric, values)):
                self._done[key] = self._merge_numbers(values, origins)
            elif self._final and set(map(type, values)) == {dict, Record}:
                self._merge_composites(values, origins, key)
            elif any(type(value) is not type(first) for value in values):
                raise UnmergeableError(_differ(values))
            elif is_copyable(type(first)):
                self._merge_composites(values, origins, key)
            elif all(static_key(value) == static_key(first) for value in values):
                return first
            else:
                raise UnmergeableError(_differ(values))
            is_immutable = is_number(first) or isinstance(first, tuple | frozenset)
            if is_immutable and self._done[key] is not first and not self._final:
                self._aliases.note_immutable(self._done[key], self._site)
        return self._done[key]

    def _merge_composites(
        self, values: Sequence[Any], origins: Sequence[Path], key: tuple[int, ...]
    ) -> None:
        first = values[0]
        for value in values:
            self._sandbox.fetch(value, "__dict__")
        states = [
            path.objects.get(id(obj)) or state.read(obj)
            for obj, path in zip(values, origins, strict=True)
        ]
        # A mutable one is noted before its parts are merged, which may lead back to it.
        frozen = state.is_frozen(first)
        items = self.merge_states(first, states).items if frozen else ()
        merged = self._done[key] = state.blank_like(first, type(first), items)
        state.write(merged, self.merge_states(first, states))
        self._objects.append((merged, values))

    def merge_call(self, results: Sequence[Any]) -> tuple[Any, list[tuple[Any, State]]]:
        """The merged result, and the new state of each older object that changed."""
        changed = [path.objects for path in self._paths]
        effects = []
        for key in {key: None for states in changed for key in states}:
            obj, before = self._snapshot.before(key)
            states = [states.get(key, before) for states in changed]
            effects.append((obj, self.merge_states(obj, states)))
        return self.merge(results), effects

    def merge_states(self, obj: Any, states: Sequence[State]) -> State:
        first = states[0]
        # The snapshot may not list the variables of a function that an exception has
        # left. Only variables hold markers such as `UNSET`, so these show them too.
        is_marked = isinstance(obj, CellType) and any(
            isinstance(item, Special) for each in states for item in each.items
        )
        if (is_marked or id(obj) in self._snapshot.variables) and not self._final:
            held = [each.items[0] if each.items else UNSET for each in states]
            return State((self._merge_variable(held),), {})
        if isinstance(obj, CellType) and _is_partly_assigned(states):
            return State((_UNASSIGNED,), {})
        if isinstance(obj, dict):
            states = [self._in_order_of(first, each) for each in states]
        if any(len(each.items) != len(first.items) for each in states):
            raise UnmergeableError(f"a {type(obj).__name__} of different lengths")
        can_choose = self._sandbox.sees_reads_of(obj) and not self._final
        names = {name: None for each in states for name in each.attributes}
        if not can_choose and any(len(each.attributes) < len(names) for each in states):
            raise UnmergeableError(f"a {type(obj).__name__} with different attributes")
        if isinstance(obj, set | frozenset):
            if any(set(each.items) != set(first.items) for each in states):
                raise UnmergeableError("sets with different members")
            return first
        columns = zip(*(each.items for each in states), strict=True)
        merge = self._merge_variable if can_choose else self.merge
        attributes = {
            name: merge([each.attributes.get(name, UNSET) for each in states])
            for name in names
        }
        if any(isinstance(value, Special) for value in attributes.values()):
            self._sandbox.before_reading = self._trace.settle_attribute
        return State(tuple(map(self.merge, columns)), attributes)

    def _try_to_merge(self, values: Sequence[Any]) -> list[Any]:
        """The merged value in a list, or an empty list and no traces of the attempt."""
        done, arrays, objects = dict(self._done), len(self._arrays), len(self._objects)
        try:
            return [self.merge(values)]
        except UnmergeableError:
            self._done = done
            del self._arrays[arrays:], self._objects[objects:]
            return []

    def _merge_variable(self, values: Sequence[Any]) -> Any:
        """A `Choice` where need be: the paths part again only if it is read."""
        if merged := self._try_to_merge(values):
            return merged[0]
        # Each group has at most one option of each path, and those look alike.
        groups: defaultdict[Hashable, dict[int, tuple[Data, Any]]] = defaultdict(dict)
        for path, value in enumerate(values):
            for flag, option in Choice.options_of(value):
                key = _likeness(option)
                if path in groups[key]:
                    key = id(option)
                groups[key][path] = flag, option
        merged_options = []
        while groups:
            group = groups.pop(next(iter(groups)))
            column = [group.get(path, (_NO, DEAD)) for path in range(len(values))]
            if merged := self._try_to_merge([option for _, option in column]):
                flag = select(self._flags, [flag for flag, _ in column])
                merged_options.append((data.to_value(flag), merged[0]))
            else:  # They only looked alike, so each becomes a group of its own.
                groups.update({object(): {path: x} for path, x in group.items()})
        if len(merged_options) > _MOST_OPTIONS:
            raise UnmergeableError(_differ([option for _, option in merged_options]))
        if len(merged_options) == 1:
            return merged_options[0][1]
        return Choice(tuple(merged_options))

    def _in_order_of(self, first: State, other: State) -> State:
        keys, theirs = first.items[::2], other.items[::2]
        if keys != theirs and not (self._final and set(keys) == set(theirs)):
            raise UnmergeableError(
                f"dicts with the keys {list(keys)} and {list(theirs)}"
            )
        values = dict(zip(theirs, other.items[1::2], strict=True))
        items = tuple(part for key in keys for part in (key, values[key]))
        return State(items, other.attributes)

    def _merge_numbers(self, values: Sequence[Any], origins: Sequence[Path]) -> Any:
        are_real = not any(isinstance(v, BatchedMatrix | np.ndarray) for v in values)
        if are_real and len(set(map(static_key, values))) == 1:
            return values[0]
        matrices = list(map(as_matrix, values))
        if len({x.shape for x in matrices}) > 1:
            raise UnmergeableError(_differ(values))
        kinds = set(map(kind_of, matrices))
        kind: Kind = next(k for k in ("array", "scalar", "python") if k in kinds)
        dtype = common_dtype(matrices, final=self._final)
        choices = list(map(_contents_on_path, matrices, origins))
        if dtype.kind == "b" and "array" not in kinds:
            return self._merge_truths(matrices, choices, kinds)
        if not self._final and not acts_alike(matrices, kinds, dtype):
            raise UnmergeableError(_differ(values))
        contents = self.select([data.cast(x, dtype) for x in choices])
        merged = wrap(contents, kind)
        if kind == "array":
            sources = [buffer for x in matrices if (buffer := buffer_of(x))]
            if any(number_kind(x.dtype) != number_kind(dtype) for x in matrices):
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

    def _merge_selections(self, values: Sequence[Any], origins: Sequence[Path]) -> Any:
        """Each is padded to the longest, with elements that its masks leave out."""
        wholes = list(map(whole_of, values))
        dtypes = {x.dtype for x in wholes if x.size} or {wholes[0].dtype}
        if len(dtypes) > 1 or len({x.ndim for x in wholes}) > 1:
            raise UnmergeableError(_differ(values))
        shape = tuple(map(max, zip(*(x.shape for x in wholes), strict=True)))
        masks: list[Value | None] = []
        for axis, bound in enumerate(shape):
            own = [masks_of(x)[axis] for x in values]
            flags = [
                padded(mask or np.ones(x.shape[axis], bool), (bound,), BOOL)
                for mask, x in zip(own, wholes, strict=True)
            ]
            masks.append(data.to_value(select(self._flags, flags)))
        parts = map(_contents_on_path, wholes, origins)
        merged = wrap(self.select([padded(x, shape, *dtypes) for x in parts]), "array")
        self._arrays.append((merged._view.buffer, [x._view.buffer for x in wholes]))
        return selected(merged, masks)

    def _merge_truths(
        self, matrices: Sequence[BatchedMatrix], choices: list[Data], kinds: set[Kind]
    ) -> Any:
        if "python" in kinds and not self._final:
            self._trace.met_python_bool = True
            if self._trace.lessons.keep_bools:
                raise UnmergeableError("True on one path and False on another")
        merged = wrap(self.select(choices), "scalar" if "scalar" in kinds else "python")
        mixed = self._aliases.mixed_bools
        sites = set().union(*(mixed.get(x._view.buffer, ()) for x in matrices))
        if (sites or len(kinds) > 1) and not self._final:
            mixed[merged._view.buffer] = {self._site, *sites}
        return merged

    def report(self, start: Mark) -> None:
        """Tell `Aliases` of the substitutes whose originals are still in use."""
        self._report_arrays(start)
        self._report_objects()

    def _report_arrays(self, start: Mark) -> None:
        """Two results are linked only if they share memory on one and the same path.

        So after ``if c: a, b = b, a`` the merged `a` and `b` are still apart.
        """
        aliases = self._aliases
        on_path = [[aliases.overlapping(x) for x in xs] for _, xs in self._arrays]
        # For a path and a buffer, the results so far that are that buffer on that path.
        results: defaultdict[tuple[int, Buffer], list[Buffer]] = defaultdict(list)
        for (buffer, sources), overlaps in zip(self._arrays, on_path, strict=True):
            if any(each.frozen or each.born < start.epoch for each in sources):
                aliases.replacing_older.add(self._site)
            places = [(path, x) for path, each in enumerate(overlaps) for x in each]
            others = [other for place in places for other in results.get(place, ())]
            aliases.link(buffer, [*(x for _, x in places), *others], self._site)
            for place in enumerate(sources):
                results[place].append(buffer)

    def _report_objects(self) -> None:
        aliases = self._aliases
        uses = Counter(id(obj) for _, sources in self._objects for obj in sources)

        def has_another_name(obj: Any) -> bool:
            if self._sandbox.is_from_outside(obj) or aliases.is_substitute(obj):
                return True
            is_reachable = obj in self._older or uses[id(obj)] > 1
            return is_reachable and not state.is_frozen(obj)

        for merged, originals in self._objects:
            if named := list(filter(has_another_name, originals)):
                aliases.watch(merged, named, self._site)
            elif any(obj in self._older for obj in originals):  # A tuple.
                aliases.replacing_older.add(self._site)


def _contents_on_path(x: BatchedMatrix, path: Path) -> Data:
    view = x._view
    if view.buffer in path.buffers:
        view = View(Buffer(path.buffers[view.buffer]), view.steps)
    return view.read()


def _likeness(value: Any) -> Hashable:
    """Equal for values that are likely to merge."""
    if is_numeric(value) and not isinstance(value, RaggedArray):
        x = as_matrix(value)
        return x.shape, number_kind(x.dtype), kind_of(x) == "array"
    if is_copyable(type(value)):
        return id(type(value)), len(state.read(value).values)
    return value if type(value) is str else id(value)


def _is_partly_assigned(cells: Sequence[State]) -> bool:
    """Such a variable is usually a temporary of one branch, and never read again."""
    values = [cell.items[0] if cell.items else _UNASSIGNED for cell in cells]
    # ``is None`` is the one use that the stand-in could not refuse.
    return any(v is _UNASSIGNED for v in values) and all(v is not None for v in values)


def _differ(values: Sequence[Any]) -> str:
    names = list(dict.fromkeys(map(describe, values)))
    if len(names) == 1:
        return f"{names[0]} that differs"
    return f"{names[0]} on one path and {names[1]} on another"
