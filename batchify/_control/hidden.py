"""Tells which traced values the plain function would have known.

The counter of a loop that stays a loop is traced, and so is the `k` of ``k = 1 if flag
else 2``. Code that needs such a number, as ``x[:k]`` does, still runs if that loop is
unrolled or that branch is not merged. So each of these values remembers its site.
"""

from collections import ChainMap
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from batchify._ir import Value

Sites = frozenset[Hashable]


class Origin(NamedTuple):
    """Without `site`, the value would be known if its `operands` were."""

    site: Hashable
    operands: Sequence[Value] = ()


class Hidden:
    """The hidden values of one attempt.

    Args:
        shared: The inputs of the graph whose values tracing can look at.

    Attributes:
        by_loop: The counters of loops, and the state that no item affects.
        by_exit: That state after a loop which items leave at different steps.
        by_merge: The results of selects.
    """

    def __init__(self, shared: Container[Value]) -> None:
        self._shared = shared
        self.by_loop: dict[Value, Origin] = {}
        self.by_exit: dict[Value, Origin] = {}
        self.by_merge: dict[Value, Origin] = {}
        self._loops_behind: dict[Value, Sites | None] = {}

    def loops_behind(self, value: Value) -> Sites | None:
        """The loops to unroll so that `value` is known. None if that cannot help."""
        return self._search(value, self.by_loop, self._loops_behind)

    def sites_behind(self, value: Value, *, exits: bool = True) -> Sites:
        """The same with merges, and empty if nothing can help."""
        origins = ChainMap(self.by_loop, self.by_merge, self.by_exit if exits else {})
        return (self._search(value, origins, {}) if origins else None) or frozenset()

    def _search(
        self,
        wanted: Value,
        origins: Mapping[Value, Origin],
        found: dict[Value, Sites | None],
    ) -> Sites | None:
        """Depth first through the operands. None if it meets an item's own input."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            own: set[Hashable] = set()
            operands: Sequence[Value] = value.node.inputs if value.node else ()
            if origin := origins.get(value):
                own, operands = {origin.site}, origin.operands
            elif value.node is None and value not in self._shared:
                found[value] = None
            if value not in found:
                parts = [found[x] for x in operands if x in found]
                if None in parts:
                    found[value] = None
                elif len(parts) < len(operands):
                    pending.append(next(x for x in operands if x not in found))
                    continue
                else:
                    found[value] = frozenset(own).union(*filter(None, parts))
            pending.pop()
        return found[wanted]
