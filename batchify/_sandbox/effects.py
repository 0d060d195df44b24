"""What becomes of the changes that a function makes to objects outside it.

The loop makes them once for each item, and tracing makes them once. For four kinds no
item can tell, so these are passed on to the real objects. All else is refused.

    a tally            ``log.append(x)`` or ``count += 1``, never read otherwise
    a cache            ``table[key] = value`` for a new key, or in the place of None
    a setting          ``has_warned = True``
    a serial number    ``count += 1``, read only as in ``f"node {count}"``

All but a tally are harmless only if the second item computes what the first did. The
caller finds that out by tracing again.
"""

import copy
from typing import Any, NamedTuple, NoReturn

from batchify._ir import Source
from batchify._library.twins import Twin
from batchify._sandbox.changes import Change, changes_in, serial_numbers_in
from batchify._sandbox.sandbox import Sandbox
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
    """Refuse all but tallies and caches."""
    for change in changes_in(sandbox):
        if not _is_tally(change, sandbox) and not _fills_a_cache(change):
            refuse_change(change.name, None)


def only_fills_caches(sandbox: Sandbox) -> bool:
    return all(map(_fills_a_cache, changes_in(sandbox)))


class Effects(NamedTuple):
    """The changes that are harmless only if the next item does what this one did.

    Attributes:
        once: The names of the caches and settings. The next item must leave them be.
        serial_numbers: Their names. The next item may count on.
        reverse: Changes that put the settings and serial numbers back.
    """

    once: list[str]
    serial_numbers: list[str]
    reverse: list[Change]

    def undo(self) -> None:
        for change in self.reverse:
            _apply(change)


def pass_on(sandbox: Sandbox, arguments: set[int], source: Source | None) -> Effects:
    """Make the changes to the real objects, or refuse and make none.

    `arguments` has the ids of the objects that the caller passed.
    """
    once = [backup.name for backup in sandbox.backups if backup.has_changed()]
    counted = list(serial_numbers_in(sandbox))
    updates, reverse = list(counted), [change.reverse() for change in counted]
    for change in counted:
        sandbox.guards.release(change.captured.original, change.attributes)
    for change in list(changes_in(sandbox)):
        original = change.captured.original
        if id(original) in arguments and not _fills_cached_properties(change):
            _refuse_changed_argument(original, source)
        if is_tally := _is_tally(change, sandbox):
            sandbox.guards.release(original, change.attributes)
        elif _fills_a_cache(change):
            once.append(change.name)
        elif change.items is None and change.only_changes_settings():
            once.append(change.name)
            reverse.append(change.reverse())
        else:
            refuse_change(change.name, source)
        updates.append(_in_real_objects(change, sandbox, source, is_tally=is_tally))
    for update in updates:
        _apply(update)
    return Effects(once, [change.name for change in counted], reverse)


def _in_real_objects(
    change: Change, sandbox: Sandbox, source: Source | None, *, is_tally: bool
) -> Change:
    """Only a tally may keep a traced value, since no item reads it."""

    def real(x: BatchedMatrix) -> Any:
        if is_concrete(x):
            return copy.copy(known_value(x))
        return x if is_tally else refuse_change(change.name, source)

    items, attributes = sandbox.leave((change.items, change.attributes), real)
    return Change(change.captured, items, attributes)


def _apply(change: Change) -> None:
    captured, items, attributes = change
    original, old_items = captured.original, captured.pristine.items
    # The old elements stay, since `items` has only copies of them.
    if items is not None:
        if isinstance(original, dict):
            pairs = zip(items[::2], items[1::2], strict=True)
            for position, (key, value) in enumerate(pairs):
                is_new = position >= len(old_items) // 2
                if is_new or type(value) is int:  # An old key may hold a tally.
                    original[key] = value
        elif isinstance(original, list) and len(items) > len(old_items):
            original.extend(items[len(old_items) :])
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


def _fills_cached_properties(change: Change) -> bool:
    cls = type(change.captured.original)
    names = change.attributes
    return change.items is None and all(is_cached_property(cls, x) for x in names)


def _fills_a_cache(change: Change) -> bool:
    """Whether it only gives new keys or attributes a value, or replaces a None."""
    captured, items, attributes = change
    if items is not None:
        before = captured.pristine.items
        is_dict = isinstance(captured.original, dict)
        adds_keys = is_dict and state.identical(before, items[: len(before)])
        replaces_none = len(before) == len(items) == 1 and before[0] is None
        if not adds_keys and not replaces_none:
            return False
    present = captured.real_attributes()
    return all(
        present.get(name) is None and value is not MISSING
        for name, value in attributes.items()
    )


def _is_tally(change: Change, sandbox: Sandbox) -> bool:
    """Whether it is a variable that the code only ever appends to or counts in."""
    captured = change.captured
    if isinstance(captured.private, Namespace):
        names = list(change.attributes)
        if not all(type(captured.pristine.attributes.get(x)) is int for x in names):
            return False
    elif change.attributes or sandbox.has_several_names(captured.original):
        return False
    else:
        names = [captured.name]
    return all(x.isidentifier() and sandbox.code.only_tallies(x) for x in names)
