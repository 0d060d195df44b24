"""The state of the Python objects that a piece of code can reach, at one moment.

Tracing puts that state back to run the other side of a branch, or a loop's body again.
The contents of traced arrays are not in it: the trace keeps a journal of those.
"""

import enum
import functools
import types
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.sandbox import ATOMS, Sandbox
from batchify._structs import state
from batchify._structs.state import State
from batchify._tracing import BatchedMatrix
from batchify._tracing.origins import is_users, package_of

_UNCHANGING = (*ATOMS, enum.Enum, types.ModuleType, np.ufunc, np.errstate)
_PLAIN = {int, float, bool, str, type(None), np.float64}  # Quicker to test for.


class Holder:
    """An object of ours that the function holds. A snapshot follows its `contents`."""

    def contents(self) -> Iterable[Any]:
        """The objects that it leads to."""
        return ()


class Snapshot:
    """The objects made while tracing that `roots` lead to. Captured ones are left out.

    Attributes:
        unrestorable: The class name of something reachable whose state we cannot
            read, such as an iterator; else empty.
        variables: The names of the cells that only rewritten code reads, by id.
        matrices: The traced arrays and numbers.
    """

    def __init__(self, roots: Iterable[Any], sandbox: Sandbox) -> None:
        self.unrestorable = ""
        self.variables: dict[int, str] = {}
        self.matrices: list[BatchedMatrix] = []
        self._sandbox = sandbox
        self._states: dict[int, tuple[Any, State]] = {}
        self._arrays: list[tuple[Any, bytes]] = []
        seen: set[int] = set()
        pending = list(roots)
        while pending:
            obj = pending.pop()
            if isinstance(obj, BatchedMatrix):
                self.matrices.append(obj)
                continue
            if isinstance(obj, _UNCHANGING) or id(obj) in seen:
                continue
            seen.add(id(obj))
            if not sandbox.is_from_outside(obj):
                pending += self._visit(obj)

    def _visit(self, obj: Any) -> Iterable[Any]:
        """Record the state of `obj`, and give the objects that it leads to."""
        if is_copyable(type(obj)):
            before = state.read(obj)
            self._states[id(obj)] = obj, before
            factory = obj.default_factory if type(obj) is defaultdict else None
            held = (x for x in before.values if type(x) not in _PLAIN)
            return type(obj), factory, *held
        if isinstance(obj, BaseException):
            return (vars(obj),)
        if state.holds_objects(obj):
            self._states[id(obj)] = obj, state.read(obj)
            return obj.base, *obj.flat
        if isinstance(obj, types.FunctionType):
            closure, code = obj.__closure__ or (), obj.__code__
            if id(code) in self._sandbox.code.rewritten:
                self.variables.update(
                    zip(map(id, closure), code.co_freevars, strict=True)
                )
            return *closure, obj.__defaults__, obj.__kwdefaults__, vars(obj)
        if isinstance(obj, types.MethodType):
            return obj.__self__, obj.__func__
        if isinstance(obj, types.BuiltinFunctionType):
            return (obj.__self__,)
        if isinstance(obj, functools.partial):
            return obj.func, obj.args, obj.keywords
        if issubclass(type(obj), Holder):
            return list(obj.contents())
        if isinstance(obj, np.ndarray):
            self._arrays.append((obj, obj.tobytes()))
        elif isinstance(obj, type):
            # Any other class of the user's has entered, so this one was made in here.
            if is_users(obj) and not hasattr(obj, "_fields"):
                self.unrestorable = obj.__name__
        elif package_of(obj) == "batchify":
            return (getattr(obj, "__wrapped__", None),)
        else:
            self.unrestorable = type(obj).__name__
        return ()

    def retaken(self, *roots: Any) -> "Snapshot":
        """A new one of the same objects, and of what they and `roots` now lead to."""
        return Snapshot([*roots, *self.objects(), *self.matrices], self._sandbox)

    def __contains__(self, obj: object) -> bool:
        return id(obj) in self._states

    def objects(self) -> list[Any]:
        return [obj for obj, _ in self._states.values()]

    def values(self) -> list[Any]:
        return [value for _, state in self._states.values() for value in state.values]

    def before(self, key: int) -> tuple[Any, State]:
        return self._states[key]

    def changed(self) -> dict[int, State]:
        """The present state of each object that differs from the snapshot, by id."""
        states = {key: state.read(obj) for key, (obj, _) in self._states.items()}
        return {
            k: now for k, now in states.items() if not now.is_same(self._states[k][1])
        }

    def arrays_changed(self) -> bool:
        """Whether a real array, which only a library can have made, was written to."""
        return any(array.tobytes() != before for array, before in self._arrays)

    def restore(self) -> dict[int, State]:
        """Put the objects back, and give what `changed` gave before that."""
        changed = self.changed()
        for key in changed:
            state.write(*self._states[key])
        return changed
