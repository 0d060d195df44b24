"""Tracks which of a loop's carried arrays and objects have a second name.

Each step gets a new array for each one that is carried. After ``old = x`` those two are
really one, so a write to either must not go unnoticed. `Aliases` sees to that, once it
has been told here which may be the same.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from batchify._control.branches import BranchingTrace
from batchify._control.rolling.forms import Parts
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Mark
from batchify._tracing.trace import Buffer

_Slot = tuple[Hashable, int]  # A field, and the position of an array in its form.


class _Facts:
    """The aliases before the loop, or those after any step.

    Attributes:
        arrays: Pairs of a slot and another slot, or an older buffer, that may be one.
        objects: For each field with an object that has another name, the older ones.
    """

    def __init__(self) -> None:
        self.arrays: set[tuple[_Slot, _Slot | Buffer]] = set()
        self.objects: dict[Hashable, dict[int, Any]] = {}

    def count(self) -> int:
        return len(self.arrays) + sum(1 + len(x) for x in self.objects.values())


class CarriedAliases:
    """Those of one loop's state.

    Args:
        before: What is there when the rolled steps begin, at the mark `start`.
        entry: What was there before any steps were unrolled.
    """

    def __init__(
        self,
        trace: BranchingTrace,
        site: Hashable,
        start: Mark,
        before: Snapshot,
        entry: Snapshot,
    ) -> None:
        self._trace, self._site, self._start = trace, site, start
        self._at_first, self._later = _Facts(), _Facts()
        # Only the loop can have a name for what an unrolled step has made.
        names = Counter(map(id, before.values()))
        self._named_elsewhere = {
            id(obj) for obj in before.objects() if obj in entry or names[id(obj)] > 1
        }

    def note(self, found: Mapping[Any, Parts], *, at_first: bool) -> bool:
        """Learn from what the fields hold at one moment. True if anything is new."""
        facts = self._at_first if at_first else self._later
        aliases, before, slots = self._trace.aliases, facts.count(), _slots(found)
        # What earlier passes over the body have linked was not so before the loop.
        epoch = self._start.epoch if at_first else math.inf
        for slot, buffer in slots.items():
            others = {buffer, *aliases.linked_to(buffer, before=epoch)}
            facts.arrays.update((slot, x) for x in others if x.born < self._start.epoch)
            facts.arrays.update(
                (slot, other)
                for other, x in slots.items()
                if x in others and other != slot
            )
        uses = Counter(id(obj) for parts in found.values() for obj in parts.objects)
        for field, parts in found.items():
            for obj in parts.objects:
                is_outside = self._trace.sandbox.is_from_outside(obj)
                if is_outside or id(obj) in self._named_elsewhere:
                    facts.objects.setdefault(field, {})[id(obj)] = obj
                elif uses[id(obj)] > 1 or aliases.is_substitute(obj):
                    facts.objects.setdefault(field, {})
        return facts.count() > before

    def apply(self, made: Mapping[Any, Parts], *, may_be_first: bool) -> None:
        """Tell `Aliases` about the arrays and objects just built for the fields."""
        aliases, slots = self._trace.aliases, _slots(made)
        known = [self._later, self._at_first] if may_be_first else [self._later]
        for slot, other in (pair for facts in known for pair in facts.arrays):
            buffer = other if isinstance(other, Buffer) else slots.get(other)
            if slot in slots and buffer is not None:
                aliases.link(slots[slot], [buffer], self._site)
        for field, older in (x for facts in known for x in facts.objects.items()):
            for obj in made[field].objects:
                aliases.watch(obj, list(older.values()), self._site)


def _slots(found: Mapping[Any, Parts]) -> dict[_Slot, Buffer]:
    return {
        (field, position): buffer
        for field, parts in found.items()
        for position, buffer in enumerate(parts.buffers)
        if buffer is not None
    }
