"""Classes of ours that take the place of SciPy's while a function is traced.

A real ``Rotation`` cannot hold a traced array. Its twin can, since it is a plain Python
class in `textbook`. The sandbox swaps one for the other on the way in, and the way out
goes through a struct kind, which builds the real class from the twin's attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from batchify._structs import StructKind, flatten, register_foreign
from batchify._tracing import BatchedMatrix, is_concrete, known_value, refuse
from batchify._tracing.registry import imported, list_as

T = TypeVar("T", bound=type["Twin"])
Fields = dict[str, Any]

_REPLACING: dict[str, type["Twin"]] = {}


class Twin:
    """The attributes of a twin are its fields. Subclasses use `twin_of`.

    Unless they say otherwise, the fields are the attributes of the real object too.
    """

    _real_name: ClassVar[str]
    _static_fields: ClassVar[tuple[str, ...]] = ()
    _advice: ClassVar[str] = "Call it outside the function."  # For a missing method.
    _kind: ClassVar["TwinKind"]

    @staticmethod
    def _fields_of(real: Any) -> Fields:
        return dict(vars(real))

    @staticmethod
    def _real_from(real_class: Any, fields: Fields) -> Any:
        return with_fields(real_class, fields)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Makes `isinstance` answer as in the loop, in SciPy's own code too."""
        return imported(self._real_name)

    def __repr__(self) -> str:
        if all(map(is_concrete, vars(self).values())):
            return repr(real_object(self))
        return f"{type(self).__name__}({vars(self)})"

    def __getattr__(self, name: str) -> Any:
        """SciPy's own code may read the private attributes of what it is handed."""
        if name.startswith("_") and not name.startswith("__") and vars(self):
            return getattr(real_object(self), name)
        raise AttributeError(
            f"{type(self).__name__!r} object has no attribute {name!r}"
        )


class TwinKind(StructKind):
    """Splits a real object and its twin alike, so both have one structure."""

    has_attributes = True

    def __init__(self, twin: type[Twin]) -> None:
        self._twin, self.static_keys = twin, frozenset(twin._static_fields)

    def class_of(self, obj: Any) -> Any:
        return obj.__class__

    def split(self, obj: Any) -> tuple[Fields, None]:
        is_twin = issubclass(type(obj), Twin)
        return vars(obj) if is_twin else self._twin._fields_of(obj), None

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> None:
        return None

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        """A real object, unless it would have to hold traced, GPU or Dask arrays."""
        fields = dict(zip(keys, values, strict=True))
        data = [value for key, value in fields.items() if key not in self.static_keys]
        plain = np.ndarray | np.generic | bool | int | float | complex
        if all(isinstance(leaf, plain) for leaf in flatten(data)[0]):
            return self._twin._real_from(cls, fields)
        return with_fields(self._twin, fields)


def with_fields(twin: Any, fields: Fields) -> Any:
    made = object.__new__(twin)
    vars(made).update(fields)
    return made


def twin_of(
    name: str, *, replaces: bool = True, as_argument: bool = False
) -> Callable[[T], T]:
    """Make the decorated class the twin of the one with this dotted name.

    Args:
        replaces: Whether the function gets the twin where it would get the real class
            or an instance. If not, only our own code makes twins.
        as_argument: Whether a real instance is a struct anywhere, and not only in a
            function's result.
    """

    def register(twin: T) -> T:
        twin._real_name, twin._kind = name, TwinKind(twin)
        register_foreign("batchify", twin.__name__, twin._kind, anywhere=True)
        package, *_, class_name = name.split(".")
        register_foreign(package, class_name, twin._kind, anywhere=as_argument)
        if replaces:
            _REPLACING[class_name] = twin
            if vars(twin).get("__init__"):
                list_as(name, twin)
        return twin

    return register


def twin_for(cls: type) -> type[Twin] | None:
    """The twin that replaces exactly this class."""
    twin = _REPLACING.get(cls.__name__)
    return twin if twin and imported(twin._real_name) is cls else None


def owner_of(function: Any) -> Any:
    """For a method such as ``Rotation.apply``, its class, if that has a twin."""
    class_name, _, name = str(getattr(function, "__qualname__", "")).partition(".")
    twin = _REPLACING.get(class_name)
    real = twin and imported(twin._real_name)
    return real if getattr(real, name, None) == function else None


def real_object(obj: Any) -> Any:
    """`obj` with real objects for the twins in it, whose fields no item may affect."""
    if type(obj) in (list, tuple):
        return type(obj)(map(real_object, obj))
    if not issubclass(type(obj), Twin):
        return obj

    def known(x: Any) -> Any:
        if not isinstance(x, BatchedMatrix):
            return real_object(x)
        if (value := known_value(x)) is None:
            refuse(
                f"a {obj._real_name} that differs from item to item is handed to "
                "code that cannot be batched",
                "Use its own methods, or return it and go on outside.",
            )
        return value.copy() if isinstance(value, np.ndarray) else value

    fields = {name: known(value) for name, value in vars(obj).items()}
    return obj._kind.build(obj.__class__, list(fields), list(fields.values()), None)
