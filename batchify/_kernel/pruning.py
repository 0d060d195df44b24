"""Removes statements that reach no output: unused triangles, forwarded stores."""

from collections import defaultdict
from collections.abc import Sequence

from batchify._kernel.ir import (
    WRITES,
    Array,
    Barrier,
    Break,
    If,
    Index,
    Loop,
    Op,
    Statement,
    Store,
    operands,
    walk,
)


def prune(body: list[Statement], alarm: Op | None) -> list[Statement]:
    statements = list(walk(body))
    parents: dict[Statement, Statement] = {}
    pending: list[Statement] = [alarm] if alarm else []
    unread: dict[Array, dict[int | None, list[Store]]] = defaultdict(dict)
    for statement in statements:
        if isinstance(statement, Loop | If):
            parents.update(dict.fromkeys(statement.body, statement))
        elif _is_a_result(statement):
            pending.append(statement)
        elif isinstance(statement, Store):
            place = _place(statement.index)
            unread[statement.array].setdefault(place, []).append(statement)

    live: set[Statement] = set()
    while pending:
        statement = pending.pop()
        if statement in live:
            continue
        live.add(statement)
        pending += operands(statement)
        if statement in parents:
            pending.append(parents[statement])
        if isinstance(statement, Loop):
            pending += [inner for inner in statement.body if isinstance(inner, Break)]
        elif isinstance(statement, Op) and statement.array and statement.index:
            stores, place = unread[statement.array], _place(statement.index)
            for written in list(stores) if place is None else (place, None):
                pending += stores.pop(written, [])
    return _keep(body, live)


def _is_a_result(statement: Statement) -> bool:
    if isinstance(statement, Store):
        return statement.array.space == "output"
    return isinstance(statement, Op) and statement.name in WRITES


def _place(index: Index) -> int | None:
    """None stands for anywhere in the array."""
    return None if index.terms else index.offset


def _keep(body: Sequence[Statement], live: set[Statement]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in body:
        if isinstance(statement, Barrier):
            if not (kept and isinstance(kept[-1], Barrier)):
                kept.append(statement)
        elif statement in live:
            if isinstance(statement, Loop | If):
                statement.body = _keep(statement.body, live)
            kept.append(statement)
    return kept
