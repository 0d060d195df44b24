"""The two-way map between the objects outside a function and its private copies.

An object *enters* when the function first reads it: it is copied, and a guard notes
where it was found. A result *leaves*: it is rebuilt in the user's own classes.
"""

import builtins
import enum
import functools
import types
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchify._ir import Bfloat16
from batchify._library.random.generator import TracedGenerator
from batchify._library.random.stream import Stream
from batchify._library.twins import Twin
from batchify._sandbox import impure
from batchify._sandbox.backups import Backup
from batchify._sandbox.bytecode import with_nested
from batchify._sandbox.called_code import CalledCode
from batchify._sandbox.copyable import can_clone, is_copyable
from batchify._sandbox.guards import Guards
from batchify._sandbox.proxies import Proxy
from batchify._sandbox.queries import Queries
from batchify._sandbox.stand_ins import StandIn, TypeStandIn, real_of
from batchify._structs import TreeDef, flatten, state
from batchify._structs.state import MISSING, State
from batchify._tracing import BatchedMatrix, loop_type
from batchify._tracing.origins import package_of
from batchify._tracing.subarray import Subarray

# The function gets these as they are: they never change, or they are ours.
ATOMS = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex),
    *(str, bytes, range, slice, np.number, np.bool_, np.dtype, np.finfo, np.iinfo),
    *(BatchedMatrix, StandIn, TypeStandIn, impure.Refused, TracedGenerator, Bfloat16),
)


@dataclass
class Captured:
    """A mutable object from outside, and the state that its copy started in."""

    original: Any
    private: Any
    name: str
    pristine: State
    unread: bool = False  # Whether some attributes are still to be fetched.

    def real_attributes(self) -> dict[str, Any]:
        """All that the original has now, fetched or not."""
        if isinstance(self.private, state.Namespace):  # It stands for a module's dict.
            return self.original  # type: ignore[no-any-return]
        return state.read(self.original).attributes


class Sandbox:
    """That of one attempt at a trace.

    Args:
        prepare: Gives the code that the copy of a function runs.
        copy: Makes the private version of an object that enters for the first time.

    Attributes:
        callers_errstate: The caller's ``np.geterr()``. Tracing ignores all signals.
        generators: Those among the arguments of the present run.
        may_suppress: Whether a ``with`` statement might swallow an exception.
        maybe_random: The names of what runs uncopied, and may draw random numbers.
        backups: The first state of each object that the function gets uncopied.
        guarded_by_name: The uncopied functions whose globals are guarded already.
        fetches_lazily: Whether an instance's attributes enter only as they are read.
        watched_classes: The clones that tell us of each read of an attribute.
        before_reading: What they then call, with the instance and the name.
        identified: The ids of the objects that were hashed or compared by identity.
        compared: The captured objects that ``is`` told from a part of an argument.
    """

    def __init__(
        self,
        prepare: Callable[[types.CodeType], types.CodeType],
        copy: Callable[[Any, str, "Sandbox"], Any],
    ) -> None:
        self._prepare, self._copy = prepare, copy
        self.code = CalledCode()
        self.guards, self.queries = Guards(), Queries(self.code)
        self.callers_errstate = np.geterr()
        self.generators: list[TracedGenerator] = []
        self.may_suppress = False
        self.maybe_random: list[str] = []
        self.backups: list[Backup] = []
        self.guarded_by_name: set[types.FunctionType] = set()
        self.fetches_lazily = True
        self.watched_classes: set[type] = set()
        self.before_reading: Callable[[Any, str], None] = lambda obj, name: None
        self.identified: set[int] = set()
        self.compared: list[Any] = []
        # These go by id. So all that they name is kept alive, or an id could recur.
        self._private: dict[int, tuple[Any, Any]] = {}
        self._original: dict[int, Any] = {}
        self._captured: dict[int, Captured] = {}
        self._reached: Counter[int] = Counter()
        self._alive: list[Any] = []

    def prepare(self, code: types.CodeType) -> types.CodeType:
        """The code for the copy of a function, at its first call."""
        self.code.copied.append(code)
        if any("__getattribute__" in each.co_names for each in with_nested(code)):
            self.fetches_lazily = False  # It can read attributes past our hook.
            for captured in self.captured:
                self.fetch(captured.private, "__dict__")
        return self._prepare(code)

    @property
    def captured(self) -> list[Captured]:
        return list(self._captured.values())

    def has_several_names(self, original: Any) -> bool:
        """Whether it entered twice. Closures that share a cell use one name for it."""
        is_cell = isinstance(original, types.CellType)
        return not is_cell and self._reached[id(original)] > 1

    def remember(self, original: Any, private: Any) -> None:
        self._private[id(original)] = original, private
        self._original[id(private)] = original
        self._alive.append(private)

    def track(self, original: Any, private: Any, name: str) -> Captured:
        """Note the state of this copy, so that `changes` can see what is done to it."""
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
        """The class of what the plain loop has in the place of `obj`."""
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
        """Whether it is a copy, or was made by one: an instance or a function."""
        if isinstance(value, types.FunctionType) and isinstance(
            value.__globals__, state.Namespace
        ):
            return True
        return self.is_from_outside(value) or self.original_class(value) is not type(
            value
        )

    def enter_arguments(self, value: Any, statics: set[int]) -> Any:
        """As `enter`, for structs that were made for this call and so need no guards.

        `statics` has the ids of the parts that are the caller's own objects.
        """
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
        """Bring in an attribute of a captured object.

        A special name, such as ``__dict__`` or ``__reduce_ex__``, brings in all.
        """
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


def _may_suppress(value: Any) -> bool:
    """Whether it is a context manager, or may make one, that swallows exceptions."""
    cls = value if isinstance(value, type) else type(value)
    harmless = cls in (np.errstate, warnings.catch_warnings)
    return package_of(value) == "contextlib" or (
        hasattr(cls, "__exit__") and not harmless
    )
