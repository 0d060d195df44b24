"""Finds what the function has done to its copies of objects from outside.

Each copy is compared with the state that it was handed over in. Two kinds of change
matter to `effects`. A *setting* is a number, a string or a flag that replaces another.
A *serial number* is a counter that only goes into texts.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from batchify._sandbox.sandbox import Captured, Sandbox
from batchify._structs import state, static_key
from batchify._structs.state import MISSING, Namespace, State

_KEPT_BY_PYTHON = ("__warningregistry__", "__slotnames__", "__annotations__")


class Change(NamedTuple):
    """What the function did to a captured object.

    Attributes:
        items: All of the new ones, or None if they are as they were.
        attributes: Those that differ. A deleted one is `MISSING`.
    """

    captured: Captured
    items: tuple[Any, ...] | None
    attributes: dict[str, Any]

    @property
    def name(self) -> str:
        """Such as ``config.level``, for messages."""
        parts = self.captured.name, next(iter(self.attributes), "")
        return ".".join(filter(None, parts))

    def reverse(self) -> "Change":
        """The change that undoes this one, which must not have added attributes."""
        before = self.captured.pristine
        items = None if self.items is None else before.items
        attributes = {name: before.attributes[name] for name in self.attributes}
        return Change(self.captured, items, attributes)

    def only_changes_settings(self) -> bool:
        before = self.captured.pristine
        pairs = [
            (before.attributes.get(name, MISSING), new)
            for name, new in self.attributes.items()
        ]
        if self.items is not None:
            if len(self.items) != len(before.items):
                return False
            pairs += zip(before.items, self.items, strict=True)
        return all(a is b or (_is_setting(a) and _is_setting(b)) for a, b in pairs)


def changes_in(sandbox: Sandbox) -> Iterator[Change]:
    """All but those of serial numbers."""
    for change in _all_changes(sandbox):
        serial = _serial_numbers(change, sandbox)
        others = {k: x for k, x in change.attributes.items() if k not in serial}
        if others or change.items is not None:
            yield change._replace(attributes=others)


def serial_numbers_in(sandbox: Sandbox) -> Iterator[Change]:
    for change in _all_changes(sandbox):
        if serial := _serial_numbers(change, sandbox):
            yield Change(change.captured, None, serial)


def _serial_numbers(change: Change, sandbox: Sandbox) -> dict[str, Any]:
    before = change.captured.pristine.attributes
    return {
        name: new
        for name, new in change.attributes.items()
        if type(new) is type(before.get(name)) is int
        and sandbox.code.is_serial_number(name)
    }


def _all_changes(sandbox: Sandbox) -> Iterator[Change]:
    for captured in sandbox.captured:
        now, before = state.read(captured.private), captured.pristine
        if now.is_same(before):
            continue
        _look_up_unread_settings(captured, now, sandbox)
        attributes = {}
        for name in (*before.attributes, *now.attributes):
            old, new = (x.attributes.get(name, MISSING) for x in (before, now))
            if not _is_equal(old, new) and name not in _KEPT_BY_PYTHON:
                attributes[name] = new
        items = None if are_equal(now.items, before.items) else now.items
        yield Change(captured, items, attributes)


def _look_up_unread_settings(captured: Captured, now: State, sandbox: Sandbox) -> None:
    """One that was written without a read was never fetched, so it would seem new."""
    before, guards = captured.pristine.attributes, sandbox.guards
    read = guards.entry if isinstance(captured.private, Namespace) else guards.attribute
    for name in now.attributes.keys() - before.keys():
        old = captured.real_attributes().get(name, MISSING)
        if _is_setting(old) and _is_setting(now.attributes[name]):
            before[name] = read(captured.original, name)


def put_back(earlier: list[Change], sandbox: Sandbox) -> bool:
    """Return to the time of those changes. False if more than settings differ."""
    present = list(changes_in(sandbox))
    if not all(change.only_changes_settings() for change in (*present, *earlier)):
        return False
    for captured, items, attributes in (*map(Change.reverse, present), *earlier):
        private = captured.private
        if items is not None:
            state.write(private, State(items, state.read(private).attributes))
        for name, value in attributes.items():
            state.write_attribute(private, name, value)
    return True


def are_equal(these: Any, those: Any) -> bool:
    """Whether two sequences hold the same objects, or equal settings."""
    return len(these) == len(those) and all(map(_is_equal, these, those))


def _is_equal(a: Any, b: Any) -> bool:
    are_settings = a is not b and _is_setting(a) and _is_setting(b)
    return static_key(a) == static_key(b) if are_settings else a is b


def _is_setting(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_setting, value))
    return type(value) in (type(None), bool, int, float, str, bytes)
