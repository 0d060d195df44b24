"""Watches objects that are the same for some items only.

After ``y = x if flag else z``, a write to `y` changes `x` for some items and not for
others. The merged `y` is a new object, so it is right only until such a write matters.
Then the function that merged it must be traced again, without merging.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

from batchify._ir import Value
from batchify._structs import state
from batchify._structs.state import State
from batchify._tracing import BatchedMatrix
from batchify._tracing.trace import Buffer


class Aliases:
    """What the merges of one attempt rely on.

    Attributes:
        culprits: The functions whose merges turned out to be wrong.
        passing_on: The functions that, on some paths, give an older array or object.
        spoilt: Contents that must not be read, each with the merges to blame.
        truths: The real value behind each result of `truth_only`.
    """

    def __init__(self) -> None:
        self.culprits: set[Hashable] = set()
        self.passing_on: set[Hashable] = set()
        self.truths: dict[Value, Value] = {}
        self.spoilt: dict[Value, set[Hashable]] = {}
        self._links: defaultdict[Buffer, list[tuple[Buffer, Hashable]]] = defaultdict(
            list
        )
        self._stand_ins: list[tuple[Any, Hashable]] = []
        self._objects: list[tuple[Any, State, Hashable]] = []

    def link(
        self, merged: Buffer, sources: Iterable[Buffer], function: Hashable
    ) -> None:
        for source in sources:
            self._links[merged].append((source, function))
            self._links[source].append((merged, function))

    def spoilt_by_writing(self, buffer: Buffer) -> list[tuple[Buffer, Value]]:
        """The buffers that this write may reach, each with contents not to be read."""
        reached: dict[Buffer, set[Hashable]] = {buffer: set()}
        pending = [buffer]
        while pending:
            near = pending.pop()
            for far, function in self._links.get(near, ()):
                if far not in reached:
                    reached[far] = reached[near] | {function}
                    pending.append(far)
        del reached[buffer]
        result = []
        for other, functions in reached.items():
            if other.frozen:
                self.culprits |= functions
            else:
                contents = Value(other.data.shape, other.data.dtype, batched=True)
                self.spoilt[contents] = functions
                result.append((other, contents))
        return result

    def truth_only(self, flag: Value, functions: set[Hashable]) -> Value:
        """For a `bool` on one path and a `np.bool_` on another, as after ``and``.

        The two differ under ``~`` and ``+``, so only ``if`` may read the result.
        """
        contents = Value(flag.shape, flag.dtype, flag.batched)
        self.truths[contents], self.spoilt[contents] = flag, functions
        return contents

    def watch(self, merged: Any, older: Sequence[Any], function: Hashable) -> None:
        self.passing_on.add(function)
        self._stand_ins.append((merged, function))
        self._objects += [(x, state.read(x), function) for x in (merged, *older)]
        if state.equals_only_itself(type(merged)):  # No clone, which would report ==.
            self.culprits.add(function)

    def makers_of(self, ids: Container[int]) -> set[Hashable]:
        """The merges that made any of these objects in the place of older ones."""
        return {function for obj, function in self._stand_ins if id(obj) in ids}

    def choosers_of(self, older: Any) -> set[Hashable]:
        """The merges that had this array or object on some path."""
        if isinstance(older, BatchedMatrix):
            return {function for _, function in self._links[older._view.buffer]}
        return {function for obj, _, function in self._objects if obj is older}

    def check_objects(self) -> None:
        for obj, before, function in self._objects:
            if not state.read(obj).is_same(before):
                self.culprits.add(function)
