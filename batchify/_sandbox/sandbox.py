"""A private copy of all that the function can reach, made and guarded on demand."""

import builtins
import enum
import functools
import types
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchify._library.random.generator import TracedGenerator
from batchify._library.random.stream import Stream
from batchify._library.twins import Twin
from batchify._sandbox import impure
from batchify._sandbox.backups import Backup
from batchify._sandbox.bytecode import only_tallies, with_nested
from batchify._sandbox.copyable import can_clone, is_copyable
from batchify._sandbox.guards import Guards
from batchify._sandbox.queries import Queries
from batchify._sandbox.stand_ins import Proxy, StandIn, TypeStandIn, real_of
from batchify._sandbox.usage import Usage
from batchify._structs import TreeDef, flatten, state, static_key
from batchify._structs.state import MISSING, State
from batchify._tracing import BatchedMatrix, loop_type
from batchify._tracing.origins import package_of
from batchify._tracing.subarray import Subarray

ATOMS = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex),
    *(str, bytes, range, slice, np.number, np.bool_, np.dtype, np.finfo, np.iinfo),
    *(BatchedMatrix, StandIn, TypeStandIn, impure.Refused, TracedGenerator),
)


@dataclass
class Captured:
    """A mutable object from outside, and the state that its copy started in."""

    original: Any
    private: Any
    name: str
    pristine: State
    unread: bool = False  # Whether some attributes are still to be fetched.


class Change(NamedTuple):
    """What the function did to a captured object. `items` is None if they stayed."""

    captured: Captured
    items: tuple[Any, ...] | None
    attributes: dict[str, Any]


class Sandbox:
    """Maps the objects outside the function to private ones, and back.

    Args:
        prepare: Gives the code that the copy of a function runs.
        copy: Makes the private version of an object that enters for the first time.

    Attributes:
        codes: The code of every function that has been called.
        with_plain_is: The part of `codes` in which no hook sees an ``is``.
        rewritten: The usage of each piece of code that rewriting has made, by id.
        usages: The same for the part of `codes` that was rewritten.
        backups: The first state of each object that the function gets uncopied.
        generators: Those among the arguments of the present run.
        identified: The ids of the objects that were hashed or compared by identity.
        watched_classes: Those whose instances call `before_reading` for an attribute.
        compared: The captured objects that ``is`` told from a part of an argument.
        unproven: The names of what may give another result each time, for all we know.
    """

    def __init__(
        self,
        prepare: Callable[[types.CodeType], types.CodeType],
        copy: Callable[[Any, str, "Sandbox"], Any],
    ) -> None:
        self._prepare, self._copy = prepare, copy
        self.may_suppress = False  # Whether a ``with`` might swallow an exception.
        self.fetches_lazily = True
        self.codes: list[types.CodeType] = []
        self.with_plain_is: list[types.CodeType] = []
        self.rewritten: dict[int, Usage] = {}
        self.usages: dict[types.CodeType, Usage] = {}
        self._reached: Counter[int] = Counter()
        self.guards, self.queries = Guards(), Queries(self.rewritten)
        self.callers_errstate = np.geterr()  # Tracing itself ignores all signals.
        self._private: dict[int, tuple[Any, Any]] = {}
        self._original: dict[int, Any] = {}
        self._made: list[Any] = []
        self._kept: list[Any] = []
        self._captured: dict[int, Captured] = {}
        self.backups: list[Backup] = []
        self.generators: list[TracedGenerator] = []
        self.identified: set[int] = set()
        self.watched_classes: set[type] = set()
        self.before_reading: Callable[[Any, str], None] = lambda obj, name: None
        self.compared: list[Any] = []
        self.unproven: list[str] = []
        self.guarded_by_name: set[types.FunctionType] = set()

    def prepare(self, code: types.CodeType) -> types.CodeType:
        self.codes.append(code)
        if any("__getattribute__" in each.co_names for each in with_nested(code)):
            self.fetches_lazily = False  # It can read attributes past our hook.
            for captured in self.captured:
                self.fetch(captured.private, "__dict__")
        return self._prepare(code)

    @property
    def captured(self) -> list[Captured]:
        return list(self._captured.values())

    def names(self) -> set[str]:
        """The names and strings in all of the user's code that may have run."""
        return {
            name
            for code in (*self.codes, *self.queries.callers)
            for nested in with_nested(code)
            for name in (*nested.co_names, *nested.co_consts)
            if isinstance(name, str)
        }

    def only_tallies(self, name: str) -> bool:
        """Whether the code reads that outer variable only to append or to count."""
        return all(
            name not in self.usages[code].read
            if code in self.usages
            else only_tallies(code, name)
            for code in self.codes
        )

    def is_serial_number(self, name: str) -> bool:
        """Whether the code only counts in it, for names like ``f"node {count}"``."""
        usages = [self.usages[code] for code in self.codes if code in self.usages]
        unseen = (x for c in self.codes if c not in self.usages for x in with_nested(c))
        return (
            any(name in usage.read for usage in usages)
            and not any(name in usage.computed_with for usage in usages)
            and not any(name in code.co_names for code in unseen)
        )

    def times_reached(self, original: Any) -> int:
        """By how many routes it was entered. Closures may share a cell by one name."""
        return (
            1 if isinstance(original, types.CellType) else self._reached[id(original)]
        )

    def remember(self, original: Any, private: Any) -> None:
        self._private[id(original)] = original, private
        self._original[id(private)] = original
        self._kept.append(private)  # A later copy may displace it, but its id is known.
        self._made.append(private)  # If one that is replaced died, its id would recur.

    def track(self, original: Any, private: Any, name: str) -> Captured:
        """Have `changes` watch this copy from now on."""
        captured = Captured(original, private, name, state.read(private))
        self._captured[id(private)] = captured
        return captured

    def private_for(self, original: Any) -> Any:
        return self._private.get(id(original), (None, None))[1]

    def is_from_outside(self, private: Any) -> bool:
        return id(private) in self._original

    def original(self, private: Any) -> Any:
        return self._original.get(id(private), real_of(private))

    def original_class(self, obj: Any) -> Any:
        if issubclass(type(obj), Twin):
            return obj.__class__
        return self.original(
            loop_type(obj) if isinstance(obj, BatchedMatrix) else type(obj)
        )

    def enter(self, value: Any, name: str) -> Any:
        """What the function sees for `value`, which messages call `name`."""
        if isinstance(value, ATOMS):
            if isinstance(value, enum.Enum):
                self.enter(type(value), name)
            return value
        if self._is_private(value):
            return value
        self._reached[id(value)] += 1
        if id(value) not in self._private:
            self.may_suppress |= _may_suppress(value)
            self.remember(value, self._copy(value, name, self))
        return self.private_for(value)

    def _is_private(self, value: Any) -> bool:
        return (
            self.is_from_outside(value)
            or self.original_class(value) is not type(value)
            or (
                isinstance(value, types.FunctionType)
                and isinstance(value.__globals__, state.Namespace)
            )
        )

    def enter_arguments(self, value: Any, statics: set[int]) -> Any:
        """As `enter`, for structs made for this call. Only `statics` need guards."""
        if isinstance(value, Stream):
            self.generators.append(TracedGenerator(value))
            return self.generators[-1]
        if id(value) in statics or not is_copyable(type(value)):
            return self.enter(value, f"the {type(value).__name__} argument")
        convert = functools.partial(self.enter_arguments, statics=statics)
        return state.rebuild(value, self.class_for(value), convert, lambda _: None)

    def class_for(self, obj: Any) -> Any:
        cls = type(obj)
        return self.enter(cls, cls.__name__) if can_clone(cls) else cls

    def define_class(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a ``class`` statement of the function. The class needs no clone."""
        cls = builtins.__build_class__(*args, **kwargs)
        self._private[id(cls)] = cls, cls
        self.may_suppress |= _may_suppress(cls)
        return cls

    def fetch(self, private: Any, name: str) -> None:
        """Bring in an attribute of a captured object; for a special name, all."""
        captured = self._captured.get(id(private))
        if captured is None or not captured.unread or name == "__class__":
            return
        original, names = captured.original, [name]
        if name.startswith("__") and name.endswith("__"):
            captured.unread = False
            names = list(state.read(original).attributes)
            if (storage := state.storage_of(original)).has_dict:
                count = len(storage.dict_of(original))
                self.guards.require(f"len({{}}.__dict__) == {count}", original)
        present = state.read(private).attributes
        for each in names:
            if each not in present and each not in captured.pristine.attributes:
                value = self.guards.attribute(original, each)
                if value is not MISSING:
                    self.supply(private, each, value, f"{captured.name}.{each}")

    def sees_reads_of(self, obj: Any) -> bool:
        return self.fetches_lazily and type(obj) in self.watched_classes

    def supply(self, private: Any, attribute: str, value: Any, name: str) -> Any:
        """Give a captured object's copy an attribute, as if it had been there."""
        entered = self.enter(value, name)
        state.write_attribute(private, attribute, entered)
        self._captured[id(private)].pristine.attributes[attribute] = entered
        return entered

    def changes(self, *, serial_numbers: bool = False) -> Iterator[Change]:
        """How the copies of captured objects differ from what was handed over.

        Serial numbers are left out, or else are all that is given.
        """
        for captured in self.captured:
            now, before = state.read(captured.private), captured.pristine
            if now.is_same(before):
                continue
            self._recall(captured, now)
            attributes = {
                name: now.attributes.get(name, MISSING)
                for name in (*before.attributes, *now.attributes)
                if not is_equal(
                    now.attributes.get(name, MISSING),
                    before.attributes.get(name, MISSING),
                )
                and name
                not in ("__warningregistry__", "__slotnames__", "__annotations__")
            }
            attributes = {
                name: value
                for name, value in attributes.items()
                if serial_numbers
                == (
                    type(value) is type(before.attributes.get(name)) is int
                    and self.is_serial_number(name)
                )
            }
            is_same = serial_numbers or are_equal(now.items, before.items)
            items = None if is_same else now.items
            if attributes or items is not None:
                yield Change(captured, items, attributes)

    def put_back(self, changes: list[Change]) -> bool:
        """Return to the time of these `changes`, if only settings have differed."""
        present = list(self.changes())
        if not all(map(changes_settings, (*present, *changes))):
            return False
        for captured, items, attributes in present:
            before = captured.pristine
            former = {name: before.attributes[name] for name in attributes}
            _write(Change(captured, items and before.items, former))
        for change in changes:
            _write(change)
        return True

    def _recall(self, captured: Captured, now: State) -> None:
        """Look up the former value of each setting that was written without a read."""
        original, before = captured.original, captured.pristine.attributes
        is_globals = isinstance(captured.private, state.Namespace)
        for name in now.attributes.keys() - before.keys():
            present = original if is_globals else state.read(original).attributes
            if is_setting(now.attributes[name]) and is_setting(
                present.get(name, MISSING)
            ):
                read = self.guards.entry if is_globals else self.guards.attribute
                before[name] = read(original, name)

    def flatten(self, struct: Any) -> tuple[list[Any], TreeDef]:
        """The leaves of something private, and its structure in the user's classes."""
        return flatten(
            self.leave(struct, lambda array: array, keeps_subarrays=True),
            lambda obj: isinstance(
                obj, TracedGenerator | impure.Refused | Proxy | Subarray
            ),
            plain_objects=True,
        )

    def leave(
        self,
        value: Any,
        array: Callable[[BatchedMatrix], Any],
        *,
        keeps_subarrays: bool = False,
    ) -> Any:
        """`value` in the user's own classes, with `array` applied to traced arrays."""
        done: dict[int, Any] = {}

        def convert(obj: Any) -> Any:
            if isinstance(obj, BatchedMatrix):
                return array(obj)
            if isinstance(obj, Subarray):
                return obj if keeps_subarrays else self._real_subarray(obj, convert)
            if id(obj) in done:
                return done[id(obj)]
            if not is_copyable(type(obj)):
                return self.original(obj)
            if issubclass(type(obj), Twin):
                if self.is_from_outside(obj):
                    return self.original(obj)
                keys, values = list(vars(obj)), list(map(convert, vars(obj).values()))
                return obj._kind.build(obj.__class__, keys, values, None)
            if not self.is_from_outside(obj):
                self.before_reading(obj, "__dict__")
                remember = functools.partial(done.__setitem__, id(obj))
                return state.rebuild(obj, self.original_class(obj), convert, remember)
            done[id(obj)] = self._original[id(obj)]
            self.fetch(obj, "__dict__")  # All of it is in the result, so guard it all.
            for part in state.read(obj).values:
                convert(part)
            return done[id(obj)]

        return convert(value)

    def _real_subarray(self, obj: Subarray, convert: Callable[[Any], Any]) -> Any:
        if self.is_from_outside(obj):
            return self.original(obj)
        attributes = {k: convert(x) for k, x in state.read(obj).attributes.items()}
        if isinstance(array := attributes.pop("_plain_array"), np.ndarray):
            array = array.view(self.original_class(obj))
            state.storage_of(array).assign(array, attributes.items())
        return array


def _write(change: Change) -> None:
    private = change.captured.private
    if change.items is not None:
        state.write(private, State(change.items, state.read(private).attributes))
    for name, value in change.attributes.items():
        state.write_attribute(private, name, value)


def changes_settings(change: Change) -> bool:
    """Whether it only puts plain values in the place of others."""
    before = change.captured.pristine
    pairs = [
        (before.attributes.get(k, MISSING), x) for k, x in change.attributes.items()
    ]
    if change.items is not None:
        if len(change.items) != len(before.items):
            return False
        pairs += zip(before.items, change.items, strict=True)
    return all(a is b or (is_setting(a) and is_setting(b)) for a, b in pairs)


def is_setting(value: Any) -> bool:
    """Whether it is a plain value, of which an equal one is as good."""
    if type(value) is tuple:
        return all(map(is_setting, value))
    return type(value) in (type(None), bool, int, float, str, bytes)


def is_equal(a: Any, b: Any) -> bool:
    return a is b or (
        is_setting(a) and is_setting(b) and static_key(a) == static_key(b)
    )


def are_equal(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(map(is_equal, these, those))


def _may_suppress(value: Any) -> bool:
    cls = value if isinstance(value, type) else type(value)
    harmless = cls in (np.errstate, warnings.catch_warnings)
    return package_of(value) == "contextlib" or (
        hasattr(cls, "__exit__") and not harmless
    )
