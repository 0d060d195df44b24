"""Tells which traced values the plain function would have known.

The counter of a loop that stays a loop is traced, and so is the `k` of ``k = 1 if flag
else 2``. Code that needs such a number, as ``x[:k]`` does, still runs if that loop is
unrolled or that branch is not merged. So each of these values remembers its site.
"""

from collections.abc import Container, Hashable

from batchify._ir import Value

Sites = frozenset[Hashable]


class Hidden:
    """The hidden values of one attempt.

    Args:
        shared: The inputs of the graph whose values tracing can look at.
    """

    def __init__(self, shared: Container[Value]) -> None:
        self._shared = shared
        self.by_loop: dict[Value, Hashable] = {}
        self.by_merge: dict[Value, tuple[Hashable, list[Value]]] = {}
        self._loops_behind: dict[Value, Sites | None] = {}

    def loops_behind(self, value: Value) -> Sites | None:
        """The loops to unroll so that `value` is known. None if that cannot help."""
        return self._search(value, self._loops_behind, merges=False)

    def sites_behind(self, value: Value) -> Sites:
        """The same with merges, and empty if nothing can help."""
        if not self.by_loop and not self.by_merge:
            return frozenset()
        return self._search(value, {}, merges=True) or frozenset()

    def _search(
        self, target: Value, found: dict[Value, Sites | None], *, merges: bool
    ) -> Sites | None:
        pending = [target]
        while pending:
            value = pending[-1]
            own: set[Hashable] = set()
            operands = list(value.node.inputs) if value.node else []
            if value in self.by_loop:
                own, operands = {self.by_loop[value]}, []
            elif merges and value in self.by_merge:
                site, operands = self.by_merge[value]
                own = {site}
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
        return found[target]
