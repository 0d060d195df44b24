"""Watches objects that are the same for some items only.

After ``y = x if flag else z``, a write to `y` changes `x` for some items and not for
others. The merged `y` is a new object, a *substitute*, so a write to it leaves `x`
*stale*. If `x` is then read, the function is traced again without merging at that site.
The arrays and objects that a loop hands from step to step are substitutes too.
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
        replacing_older: The sites that, on some paths, give an older array or object.
        stale: Contents that must not be read, each with the merges to blame.
        mixed_bools: Those that are a `bool` for some items and a `np.bool_` for others,
            as after ``and``, each with the merges to blame if that matters.
    """

    def __init__(self) -> None:
        self.culprits: set[Hashable] = set()
        self.replacing_older: set[Hashable] = set()
        self.mixed_bools: dict[Buffer, set[Hashable]] = {}
        self.stale: dict[Value, set[Hashable]] = {}
        self._links: defaultdict[Buffer, dict[Buffer, int]] = defaultdict(dict)
        self._makers: dict[Buffer, Hashable] = {}
        self._substitutes: dict[int, tuple[Any, Hashable]] = {}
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
        """The sites that made one of these in the place of the other."""
        if b not in self._links.get(a, ()):
            return set()
        return {self._makers[each] for each in (a, b) if each in self._makers}

    def stale_after_writing(self, buffer: Buffer) -> list[tuple[Buffer, Value]]:
        """The buffers that this write may reach, each with contents not to be read."""
        result = []
        for other in self._links.get(buffer, ()):
            sites = self.makers_of_link(buffer, other)
            if other.frozen:
                self.culprits |= sites
            else:
                result.append((other, self.make_stale(other, sites)))
        return result

    def make_stale(self, buffer: Buffer, sites: set[Hashable]) -> Value:
        contents = Value(buffer.data.shape, buffer.data.dtype, batched=True)
        self.stale[contents] = sites
        return contents

    def is_stale(self, contents: Data) -> bool:
        return isinstance(contents, Value) and contents in self.stale

    def watch(self, merged: Any, older: Sequence[Any], site: Hashable) -> None:
        """Note that `merged` replaces one of `older`, so none of them may change."""
        self.replacing_older.add(site)
        self._substitutes.setdefault(id(merged), (merged, site))
        self._objects += [(x, state.read(x), site) for x in (merged, *older)]
        # A clone tells us when it is compared by identity. Any other class does not.
        if state.equals_only_itself(type(merged)):
            self.culprits.add(site)

    def note_immutable(self, made: Any, site: Hashable) -> None:
        """Note a number or a tuple that replaces others. Only ``is`` can tell."""
        self._immutables[id(made)] = made, site

    def makers_of_immutables(self, *objects: Any) -> set[Hashable]:
        return {x[1] for obj in objects if (x := self._immutables.get(id(obj)))}

    def makers_of(self, ids: Container[int]) -> set[Hashable]:
        """The merges that made any of these objects in the place of older ones."""
        return {site for obj, site in self._substitutes.values() if id(obj) in ids}

    def is_substitute(self, obj: Any) -> bool:
        return id(obj) in self._substitutes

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
        return len(self._substitutes), len(self._objects)

    def rewind(self, progress: tuple[int, int]) -> None:
        """Stop watching the objects of merges that have been undone."""
        while len(self._substitutes) > progress[0]:
            self._substitutes.popitem()
        del self._objects[progress[1] :]
