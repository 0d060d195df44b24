"""Watches objects that are the same for some items only.

After ``y = x if flag else z``, a write to `y` changes `x` for some items and not for
others. The merged `y` is a new object, so it is right only until such a write matters.
Then the function is traced again, without merging at that site. The arrays and objects
that a loop hands from step to step are new in the same way.
"""

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

from batchify._ir import Value
from batchify._structs import state
from batchify._structs.state import State
from batchify._tracing import BatchedMatrix, Data, current_trace
from batchify._tracing.trace import Buffer


class Aliases:
    """What the merges of one attempt rely on.

    Attributes:
        culprits: The sites whose merges turned out to be wrong.
        passing_on: The sites that, on some paths, give an older array or object.
        spoilt: Contents that must not be read, each with the merges to blame.
        mixed_bools: Those that are a `bool` for some items and a `np.bool_` for others,
            as after ``and``, each with the merges to blame if that matters.
    """

    def __init__(self) -> None:
        self.culprits: set[Hashable] = set()
        self.passing_on: set[Hashable] = set()
        self.mixed_bools: dict[Buffer, set[Hashable]] = {}
        self.spoilt: dict[Value, set[Hashable]] = {}
        self._links: defaultdict[Buffer, dict[Buffer, int]] = defaultdict(dict)
        self._makers: dict[Buffer, Hashable] = {}
        self._stand_ins: dict[int, tuple[Any, Hashable]] = {}
        self._objects: list[tuple[Any, State, Hashable]] = []
        self._immutables: dict[int, tuple[Any, Hashable]] = {}

    def link(self, made: Buffer, others: Iterable[Buffer], site: Hashable) -> None:
        """Note that for some items `made` is the same memory as one of `others`."""
        self._makers[made] = site
        epoch = current_trace().epoch
        for other in list(others):
            self._links[made].setdefault(other, epoch)
            self._links[other].setdefault(made, epoch)

    def linked_to(self, buffer: Buffer, before: float = math.inf) -> list[Buffer]:
        """Those that `link` has paired with it, before some epoch."""
        return [x for x, epoch in self._links.get(buffer, {}).items() if epoch < before]

    def overlapping(self, *buffers: Buffer) -> set[Buffer]:
        """These buffers, and all that are the same memory as one for some items."""
        return set(buffers).union(*(self._links.get(each, ()) for each in buffers))

    def makers_of_link(self, a: Buffer, b: Buffer) -> set[Hashable]:
        if b not in self._links.get(a, ()):
            return set()
        return {self._makers[each] for each in (a, b) if each in self._makers}

    def spoilt_by_writing(self, buffer: Buffer) -> list[tuple[Buffer, Value]]:
        """The buffers that this write may reach, each with contents not to be read."""
        result = []
        for other in self._links.get(buffer, ()):
            sites = self.makers_of_link(buffer, other)
            if other.frozen:
                self.culprits |= sites
            else:
                result.append((other, self.spoil(other, sites)))
        return result

    def spoil(self, buffer: Buffer, sites: set[Hashable]) -> Value:
        contents = Value(buffer.data.shape, buffer.data.dtype, batched=True)
        self.spoilt[contents] = sites
        return contents

    def is_spoilt(self, contents: Data) -> bool:
        return isinstance(contents, Value) and contents in self.spoilt

    def watch(self, merged: Any, older: Sequence[Any], site: Hashable) -> None:
        self.passing_on.add(site)
        self._stand_ins.setdefault(id(merged), (merged, site))
        self._objects += [(x, state.read(x), site) for x in (merged, *older)]
        if state.equals_only_itself(type(merged)):  # No clone, which would report ==.
            self.culprits.add(site)

    def note_immutable(self, made: Any, site: Hashable) -> None:
        """Note a number or a tuple that replaces others. Only ``is`` can tell."""
        self._immutables[id(made)] = made, site

    def makers_of_immutables(self, *objects: Any) -> set[Hashable]:
        return {x[1] for obj in objects if (x := self._immutables.get(id(obj)))}

    def makers_of(self, ids: Container[int]) -> set[Hashable]:
        """The merges that made any of these objects in the place of older ones."""
        return {site for obj, site in self._stand_ins.values() if id(obj) in ids}

    def stands_in(self, obj: Any) -> bool:
        return id(obj) in self._stand_ins

    def choosers_of(self, older: Any) -> set[Hashable]:
        """The merges that had this array or object on some path."""
        if isinstance(older, BatchedMatrix):
            linked = self._links[older._view.buffer]
            return {self._makers[each] for each in linked if each in self._makers}
        return {site for obj, _, site in self._objects if obj is older}

    def check_objects(self) -> None:
        for obj, before, site in self._objects:
            if not state.read(obj).is_same(before):
                self.culprits.add(site)

    def progress(self) -> tuple[int, int]:
        return len(self._stand_ins), len(self._objects)

    def rewind(self, progress: tuple[int, int]) -> None:
        """Stop watching the objects of merges that have been undone."""
        while len(self._stand_ins) > progress[0]:
            self._stand_ins.popitem()
        del self._objects[progress[1] :]
