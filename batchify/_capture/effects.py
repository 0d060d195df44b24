"""What becomes of the changes that a function makes to objects outside it.

The loop makes them once for each item, and tracing once. That gives the loop's results
for a tally that the function never reads, and for a cache that the first item fills.
Both are passed on to the real objects. Anything else is refused.
"""

from typing import Any, NoReturn

from batchify._capture import bytecode, state
from batchify._capture.sandbox import Change, Sandbox
from batchify._capture.state import MISSING, Namespace, State
from batchify._ir import Source
from batchify._tracing import BatchedMatrix, is_concrete, known_value, refuse


def pass_on(sandbox: Sandbox, source: Source | None) -> list[str]:
    """Apply the allowed changes, and name what may be a cache that was just filled."""
    caches = sandbox.changed_opaque()
    updates = []
    for change in list(sandbox.changes()):
        is_tally = _is_tally(change, sandbox)
        if not is_tally:
            if not _only_adds(change):
                refuse_change(_name(change), source)
            caches.append(_name(change))

        def array(
            x: BatchedMatrix, change: Change = change, keep: bool = is_tally
        ) -> Any:
            if is_concrete(x):
                return known_value(x).copy() if x.shape else known_value(x)
            if not keep:
                refuse_change(_name(change), source)
            return x

        parts = sandbox.leave((change.items, change.attributes), array)
        updates.append((change.captured, *parts))
    for captured, items, attributes in updates:
        original = captured.original
        if items is not None:
            before = state.read(original)
            known = len(captured.pristine.items)
            kept = (
                before.items
                if isinstance(original, dict | list) and len(items) > known
                else ()
            )
            state.write(original, State(kept + items[len(kept) :], before.attributes))
        if isinstance(captured.private, Namespace):
            original.update(attributes)
        else:
            for name, value in attributes.items():
                state.write_attribute(original, name, value)
    return caches


def refuse_change(name: str, source: Source | None) -> NoReturn:
    refuse(
        f"the function changes {name}, which lies outside it, so each item would depend "
        "on those before it",
        "Pass that state in and return the new state, or loop with batchify.scan.",
        source,
    )


def _name(change: Change) -> str:
    parts = change.captured.name, next(iter(change.attributes), "")
    return ".".join(filter(None, parts))


def _only_adds(change: Change) -> bool:
    """Whether it only gives new keys or attributes a value, or replaces a None."""
    original, before = change.captured.original, change.captured.pristine.items
    if change.items is not None:
        grows = isinstance(original, dict) and state.identical(
            before, change.items[: len(before)]
        )
        if not grows and not (
            len(before) == 1 == len(change.items) and before[0] is None
        ):
            return False
    is_globals = isinstance(change.captured.private, Namespace)
    present = original if is_globals else state.read(original).attributes
    return all(
        present.get(name) is None and value is not MISSING
        for name, value in change.attributes.items()
    )


def _is_tally(change: Change, sandbox: Sandbox) -> bool:
    """Whether it is a variable that the code only ever appends to or counts in."""
    captured = change.captured
    if isinstance(captured.private, Namespace):
        names = list(change.attributes)
        values = [captured.pristine.attributes.get(name) for name in names]
        if not all(type(value) is int for value in values):
            return False
    elif change.attributes or sandbox.times_reached(captured.original) > 1:
        return False
    else:
        names = [captured.name]
    return all(
        name.isidentifier()
        and all(bytecode.only_tallies(c, name) for c in sandbox.codes)
        for name in names
    )
