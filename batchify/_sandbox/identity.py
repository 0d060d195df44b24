"""Refuses a call whose shared arguments the function would know by their identity.

An argument is rebuilt from its leaves, so while tracing ``mode is AIR`` is false even
if the caller passed ``AIR``. The trace is right for all calls but those that do.
"""

import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import Source
from batchify._sandbox.bytecode import globals_beside_is
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.functions import PrivateGlobals
from batchify._sandbox.sandbox import Captured, Sandbox
from batchify._structs import state, struct_kind
from batchify._tracing import BatchedMatrix, refuse


class Identities(NamedTuple):
    """What a call's shared arguments must not be.

    Attributes:
        objects: The captured objects that an argument may have been compared with.
        classes: Those of which no instance may be passed twice.
    """

    objects: dict[int, Any]
    classes: set[type]
    source: Source | None

    def require_distinct(self, parts: Iterable[Any]) -> None:
        seen = set(self.objects)
        for part in parts:
            is_copied = isinstance(part, np.ndarray) or struct_kind(type(part))
            if is_copied and id(part) in seen:
                refuse(
                    f"the function asks which object a {type(part).__name__} is, but "
                    "its arguments are copies",
                    "Compare a field instead, such as a name or an enum.",
                    self.source,
                )
            if type(part) in self.classes:
                seen.add(id(part))


def identities(
    sandbox: Sandbox, arguments: Iterable[Any], source: Source | None
) -> Identities | None:
    """`arguments` are the structs that the function was given."""
    classes = {type(x) for x in arguments if id(x) in sandbox.identified}
    of_same_class = [c.private for c in sandbox.captured if type(c.private) in classes]
    tested = [*sandbox.compared, *globals_tested_with_is(sandbox)]
    originals = map(sandbox.original, [*tested, *of_same_class])
    objects = {id(original): original for original in originals}
    if not objects and not classes:
        return None
    return Identities(objects, set(map(sandbox.original, classes)), source)


def globals_tested_with_is(sandbox: Sandbox) -> list[Any]:
    """What ``x is NAME`` or ``x is NAME.attribute`` has read in code with no source."""
    paths = set().union(*map(globals_beside_is, sandbox.code.with_plain_is))
    found = [
        _follow(_variable(captured, name), attributes)
        for captured in sandbox.captured
        for name, *attributes in paths
    ]
    return [
        x
        for x in found
        if (isinstance(x, BatchedMatrix) or is_copyable(type(x)))
        and sandbox.is_from_outside(x)
    ]


def _variable(captured: Captured, name: str) -> Any:
    """None unless `captured` is the globals or the closure cell that holds `name`."""
    if isinstance(captured.private, PrivateGlobals):
        return dict.get(captured.private, name)
    if type(captured.private) is types.CellType and captured.name == name:
        return next(iter(state.read_items(captured.private)), None)
    return None


def _follow(obj: Any, attributes: list[str]) -> Any:
    """None where that would run a property, or where there is no such attribute."""
    for name in attributes:
        if isinstance(obj, type | types.ModuleType):
            obj = getattr(obj, name, None)
        elif is_copyable(type(obj)):
            obj = state.read(obj).attributes.get(name, getattr(type(obj), name, None))
        else:
            return None
    return obj
