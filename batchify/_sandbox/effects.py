"""What becomes of the changes that a function makes to objects outside it.

The loop makes them once for each item, and tracing once. That gives the loop's results
for a tally that the function never reads, and for a cache that the first item fills.
So it does for a setting that the first item changes for good, and for a serial number
that only goes into names. These are passed on to the real objects. All else is refused.
"""

import copy
from typing import Any, NamedTuple, NoReturn

from batchify._ir import Source
from batchify._library.twins import Twin
from batchify._sandbox.sandbox import Change, Sandbox, changes_settings
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state
from batchify._structs.state import MISSING, Namespace, State, is_cached_property
from batchify._tracing import BatchedMatrix, is_concrete, known_value, refuse


def require_arguments_unchanged(snapshot: Snapshot, source: Source | None) -> None:
    for key, now in snapshot.changed().items():
        obj, before = snapshot.before(key)
        kept = {
            name: value
            for name, value in now.attributes.items()
            if name in before.attributes or not is_cached_property(type(obj), name)
        }
        if not State(now.items, kept).is_same(before):
            _refuse_changed_argument(obj, source)
    snapshot.restore()


def _refuse_changed_argument(obj: object, source: Source | None) -> NoReturn:
    refuse(
        f"the function changes a {type(obj).__name__} that it was given as an argument",
        "Return a new one instead: dataclasses.replace(x, field=value), or "
        "[*x, value] for a list.",
        source,
    )


def require_harmless(sandbox: Sandbox) -> None:
    for change in sandbox.changes():
        if not _is_tally(change, sandbox) and not _only_adds(change):
            refuse_change(_name(change), None)


def only_fills_caches(sandbox: Sandbox) -> bool:
    return all(map(_only_adds, sandbox.changes()))


class Effects(NamedTuple):
    """The changes that are harmless only if the next item does what this one did.

    Attributes:
        caches: The names of those that the next item must not make again.
        serial_numbers: The names of those that it may.
        reverse: Changes that put the settings and serial numbers back.
    """

    caches: list[str]
    serial_numbers: list[str]
    reverse: list[Change]

    def undo(self) -> None:
        for change in self.reverse:
            _apply(change)


def pass_on(sandbox: Sandbox, arguments: set[int], source: Source | None) -> Effects:
    """Apply the allowed changes."""
    caches = [backup.name for backup in sandbox.backups if backup.has_changed()]
    updates = list(sandbox.changes(serial_numbers=True))
    effects = Effects(caches, list(map(_name, updates)), list(map(_reverse, updates)))
    for change in updates:
        sandbox.guards.release(change.captured.original, change.attributes)
    for change in list(sandbox.changes()):
        original = change.captured.original
        if id(original) in arguments and not (
            change.items is None
            and all(
                is_cached_property(type(original), name) for name in change.attributes
            )
        ):
            _refuse_changed_argument(original, source)
        if is_tally := _is_tally(change, sandbox):
            sandbox.guards.release(original, change.attributes)
        elif _only_adds(change):
            caches.append(_name(change))
        elif change.items is None and changes_settings(change):
            caches.append(_name(change))
            effects.reverse.append(_reverse(change))
        else:
            refuse_change(_name(change), source)

        def array(
            x: BatchedMatrix, keep: bool = is_tally, name: str = _name(change)
        ) -> Any:
            if is_concrete(x):
                return copy.copy(known_value(x))
            return x if keep else refuse_change(name, source)

        parts = sandbox.leave((change.items, change.attributes), array)
        updates.append(Change(change.captured, *parts))
    for update in updates:
        _apply(update)
    return effects


def _reverse(change: Change) -> Change:
    before = change.captured.pristine.attributes
    return change._replace(
        attributes={name: before[name] for name in change.attributes}
    )


def _apply(change: Change) -> None:
    captured, items, attributes = change
    original, known = captured.original, len(captured.pristine.items)
    if items is not None:
        if isinstance(original, dict):
            pairs = zip(items[::2], items[1::2], strict=True)
            before = captured.pristine.items[1::2]
            for position, (key, value) in enumerate(pairs):
                if position >= len(before) or type(value) is int:
                    original[key] = value
        elif isinstance(original, list) and len(items) > known:
            original.extend(items[known:])
        else:
            state.write(original, State(items, state.read(original).attributes))
    if isinstance(captured.private, Namespace):
        original.update(attributes)
    else:
        # The real object may keep a twin's fields behind properties.
        is_twin = issubclass(type(captured.private), Twin)
        for name, value in attributes.items():
            (setattr if is_twin else state.write_attribute)(original, name, value)


def refuse_change(name: str, source: Source | None) -> NoReturn:
    refuse(
        f"the function changes {name}, which lies outside it, so each item would "
        "depend on those before it",
        "Pass that state in and return the new state, or loop with batchify.scan. For "
        "all items to add into an array, pass that array as an argument of its own.",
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
    return all(name.isidentifier() and sandbox.only_tallies(name) for name in names)
