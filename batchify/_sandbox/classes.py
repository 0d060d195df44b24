"""Private clones of the user's classes, whose methods are private copies.

A clone has cloned bases, so `super` stays inside the sandbox, and it is no subclass of
the original, so nothing of the user's sees it.
"""

import copy
import sys
import types
from typing import Any

import numpy as np

from batchify._sandbox.copyable import can_clone, library_metaclass
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.stand_ins import ORIGINAL_OF
from batchify._sandbox.subclasses import ArrayBase
from batchify._structs import state

_AT_CREATION = ("__module__", "__doc__", "__slots__", "__orig_bases__", "_is_protocol")
# Hooks that have run for the original already, or would run for each copy.
_LEFT_OUT = {"__init_subclass__", "__del__", "__abstractmethods__", "_abc_impl"}
_OF_NAMED_TUPLES = ("_fields", "_field_defaults")
_PER_CLASS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def handles_attributes(cls: type) -> bool:
    """Whether the class may read an instance's attributes without us seeing it."""
    return any(
        isinstance(getattr(cls, hook, None), types.FunctionType)
        for hook in ("__getattr__", "__getattribute__")
    )


def clone_class(cls: type, sandbox: Sandbox) -> type:
    def related(other: type) -> Any:
        if other is np.ndarray:
            return ArrayBase
        return sandbox.enter(other, other.__name__) if can_clone(other) else other

    bases, metaclass = tuple(map(related, cls.__bases__)), related(type(cls))
    if (made := sandbox.private_for(cls)) is not None:  # A base refers to this class.
        return made  # type: ignore[no-any-return]
    members = dict(vars(cls))
    body = {name: members.pop(name) for name in _AT_CREATION if name in members}
    body["__qualname__"] = cls.__qualname__
    create = library_metaclass(cls).__new__
    clone: type = create(metaclass, cls.__name__, bases, body)
    sandbox.remember(cls, clone)
    ORIGINAL_OF[clone] = cls

    variables = sandbox.guards.members(cls)
    for name, member in members.items():
        if name in _LEFT_OUT or isinstance(member, _PER_CLASS):
            continue
        is_code = callable(member) or hasattr(type(member), "__get__")
        if name == "__dataclass_fields__":
            member = {key: _private_field(f, sandbox) for key, f in member.items()}
        elif is_code or not (name.startswith("__") or name in _OF_NAMED_TUPLES):
            if not is_code:  # The guard of `members` takes 1 for 1.0 and for True.
                sandbox.guards.entry(variables, name)
            member = sandbox.enter(member, f"{cls.__name__}.{name}")
        type.__setattr__(clone, name, member)
    if not issubclass(cls, type) and not handles_attributes(cls):
        _fetch_on_demand(clone, sandbox)
    if state.equals_only_itself(cls):
        _report_identity_tests(clone, sandbox)
    if "__abstractmethods__" in members:
        type.__setattr__(clone, "__abstractmethods__", members["__abstractmethods__"])
    _keep_relations(cls, clone, sandbox)
    sandbox.track(cls, clone, cls.__name__)
    return clone


def _private_field(field: Any, sandbox: Sandbox) -> Any:
    """Its type is the class that the function knows by that name."""
    field = copy.copy(field)
    if isinstance(field.type, type):
        field.type = sandbox.enter(field.type, field.type.__name__)
    if field.metadata:
        field.metadata = sandbox.enter(field.metadata, f"the metadata of {field.name}")
    return field


def _keep_relations(cls: type, clone: type, sandbox: Sandbox) -> None:
    """The clone has the original's subclasses, the registered ones of an ABC too."""

    def subclass_hook(asked: type, other: type) -> Any:
        try:
            is_subclass = asked is clone and issubclass(sandbox.original(other), cls)
        except TypeError:  # A protocol with data members judges instances alone.
            return NotImplemented
        return is_subclass or NotImplemented

    def subclasses(asked: Any) -> list[type]:
        # `abc` asks each subclass in turn, but `subclass_hook` has answered for all.
        if sys._getframe(1).f_globals.get("__name__") == "abc":
            return []
        found = type.__subclasses__(sandbox.original(asked))
        sandbox.guards.require(
            "{} == type.__subclasses__({})", found, sandbox.original(asked)
        )
        return [sandbox.enter(each, each.__name__) for each in found]

    if not issubclass(cls, type):
        type.__setattr__(clone, "__subclasses__", classmethod(subclasses))
        type.__setattr__(clone, "__subclasshook__", classmethod(subclass_hook))


def _fetch_on_demand(clone: Any, sandbox: Sandbox) -> None:
    """Only the attributes that the function reads are copied and guarded.

    Seeing each read also lets an attribute hold one of several things until then.
    """

    def __getattribute__(self: Any, name: str) -> Any:
        sandbox.fetch(self, name)
        sandbox.before_reading(self, name)
        return super(clone, self).__getattribute__(name)

    sandbox.watched_classes.add(clone)
    type.__setattr__(clone, "__getattribute__", __getattribute__)


def _report_identity_tests(clone: Any, sandbox: Sandbox) -> None:
    """A class with no ``==`` of its own is compared and hashed by identity."""

    def __eq__(self: Any, other: Any) -> Any:
        answer = super(clone, self).__eq__(other)
        if answer is NotImplemented and type(other) is type(self):
            sandbox.identified.update((id(self), id(other)))
        return answer

    def __hash__(self: Any) -> Any:
        if (answer := super(clone, self).__hash__()) == object.__hash__(self):
            sandbox.identified.add(id(self))
        return answer

    type.__setattr__(clone, "__eq__", __eq__)
    type.__setattr__(clone, "__hash__", __hash__)


def copy_subarray(array: Any, contents: Any, name: str, sandbox: Sandbox) -> Any:
    """A captured instance of a subclass of ndarray, around its plain `contents`."""
    private = object.__new__(sandbox.class_for(array))
    sandbox.remember(array, private)
    state.write_attribute(private, "_plain_array", contents)
    sandbox.track(array, private, name).unread = True
    sandbox.fetch(private, "__dict__")
    return private
