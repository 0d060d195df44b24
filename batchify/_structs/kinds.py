"""Which classes are structs, and how one level of each is split and rebuilt."""

import dataclasses
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, TypeVar

from batchify._structs.state import InstanceStorage

C = TypeVar("C", bound=type)
Parts = Any  # A dict by key, or a sequence by position.
Columns = dict[Any, list[Any]]
Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]

_CACHED_HASH = (
    "_attrs_cached_hash"  # Where attrs keeps it. It is no field, and is reset.
)
_MAX_REMEMBERED_CLASSES = 1024


class StructKind:
    """How the instances of a class come apart. This base serves tuples and lists."""

    static_keys: frozenset[Any] = frozenset()  # Fields marked as static.
    has_attributes = False  # Whether the keys are attribute names.
    is_custom = False  # Whether the user's functions split and build it.

    def class_of(self, obj: Any) -> Any:
        """The class that `build` is to be given."""
        return type(obj)

    def split(self, obj: Any) -> tuple[Parts, Any]:
        """The children, which must not be changed, and any static extra."""
        return obj, None

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> Columns | None:
        """Each child of many objects of one class, with no Python code run per object.

        None if that cannot be done, or if some object has other keys.
        """
        return _columns(objs, keys)

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        return cls(values)

    def build_many(
        self, cls: Any, keys: Sequence[Any], columns: list[Any], extra: Any, count: int
    ) -> list[Any]:
        """`count` objects, from a list of the values of each child."""
        rows = zip(*columns, strict=True) if columns else [()] * count
        return [self.build(cls, keys, values, extra) for values in rows]

    def label(self, key: Any) -> str:
        return f".{key}" if self.has_attributes else f"[{key!r}]"


class _Mapping(StructKind):
    def split(self, obj: Any) -> tuple[Parts, Any]:
        if isinstance(obj, defaultdict):
            return dict(obj), obj.default_factory  # A look-up must not add a key.
        return obj, None

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> Columns | None:
        return _columns(objs, keys) if type(objs[0]) is dict else None

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        pairs = zip(keys, values, strict=True)
        return cls(extra, pairs) if issubclass(cls, defaultdict) else cls(pairs)


class _Attributes(StructKind):
    """Whatever the instance holds, field or not, set without running user code."""

    has_attributes = True

    def __init__(self, cls: type) -> None:
        self.static_keys = frozenset(
            field.name for field in _fields(cls) if field.metadata.get("static")
        )
        self._storage = InstanceStorage(cls)
        self._has_dict, self._slots = self._storage.has_dict, self._storage.slots
        self._caches_hash = _CACHED_HASH in self._slots or any(
            _CACHED_HASH in _names_used(getattr(cls, method, None))
            for method in ("__hash__", "__init__")
        )
        self._is_plain = self._has_dict and not (self._slots or self._caches_hash)

    def split(self, obj: Any) -> tuple[Parts, Any]:
        if self._is_plain:
            return obj.__dict__, None
        parts = self._storage.attributes(obj)
        parts.pop(_CACHED_HASH, None)
        return parts, None

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> Columns | None:
        if self._is_plain:
            return _columns(list(map(vars, objs)), keys)
        if self._has_dict or self._slots.keys() - {_CACHED_HASH} != set(keys):
            return None
        try:
            return {key: list(map(self._slots[key].__get__, objs)) for key in keys}
        except AttributeError:
            return None

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        storage = self._storage
        obj = storage.base.__new__(cls)
        storage.assign(obj, zip(keys, values, strict=True))
        if self._caches_hash:
            storage.assign(obj, [(_CACHED_HASH, None)])
        return obj

    def build_many(
        self, cls: Any, keys: Sequence[Any], columns: list[Any], extra: Any, count: int
    ) -> list[Any]:
        """A field at a time, so that no Python code runs for each object."""
        objs = list(map(self._storage.base.__new__, repeat(cls, count)))
        hashes = [(_CACHED_HASH, [None] * count)] if self._caches_hash else []
        for name, values in [*zip(keys, columns, strict=True), *hashes]:
            self._storage.assign_each(objs, name, values)
        return objs


class _NamedTuple(StructKind):
    has_attributes = True

    def __init__(self, cls: Any) -> None:
        self._fields = cls._fields
        self._has_dict = cls.__dictoffset__ != 0

    def split(self, obj: Any) -> tuple[Parts, Any]:
        parts = dict(zip(self._fields, tuple.__iter__(obj), strict=True))
        if self._has_dict:
            parts.update(obj.__dict__)
        return parts, None

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> Columns | None:
        if self._has_dict and any(map(vars, objs)):
            return None
        at = tuple.__getitem__
        return {key: list(map(at, objs, repeat(i))) for i, key in enumerate(keys)}

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        count = len(self._fields)
        obj: Any = tuple.__new__(cls, values[:count])
        if len(keys) > count:
            obj.__dict__.update(zip(keys[count:], values[count:], strict=True))
        return obj


class _Custom(StructKind):
    is_custom = True

    def __init__(self, flatten: Flatten, unflatten: Unflatten) -> None:
        self._flatten, self._unflatten = flatten, unflatten

    def split(self, obj: Any) -> tuple[Parts, Any]:
        children, extra = self._flatten(obj)
        return tuple(children), extra

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> Columns | None:
        return None

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        return self._unflatten(extra, tuple(values))


_registered: dict[type, StructKind] = {
    **dict.fromkeys((tuple, list), StructKind()),
    **dict.fromkeys((dict, OrderedDict, defaultdict), _Mapping()),
}
_BUILT_IN = frozenset(_registered)
_remembered: dict[type, StructKind | None] = {}
_foreign: dict[tuple[str, str], tuple[StructKind, bool]] = {}


def struct_kind(cls: type) -> StructKind | None:
    """How `cls` comes apart, or None if it is no struct."""
    try:
        return _remembered[cls]
    except KeyError:
        if len(_remembered) >= _MAX_REMEMBERED_CLASSES:
            _remembered.clear()
        kind = _remembered[cls] = _classify(cls)
        return kind


def plain_struct_kind(cls: type) -> StructKind | None:
    """As `struct_kind`, but the user's other classes come apart by attribute."""
    if kind := struct_kind(cls) or _foreign_kind(cls)[0]:
        return kind
    special = {"__call__", "__array__", "__array_ufunc__", "__dlpack__"}
    plain = cls is types.SimpleNamespace or not (
        is_standard(cls) or any(special & vars(base).keys() for base in cls.__mro__)
    )
    return _Attributes(cls) if plain and _lives_in_attributes(cls) else None


def is_standard(cls: type) -> bool:
    """Whether `cls` belongs to the standard library."""
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names


def keys_of(parts: Parts) -> tuple[Any, ...]:
    return tuple(parts if isinstance(parts, dict) else range(len(parts)))


def register_struct(
    cls: C, flatten: Flatten | None = None, unflatten: Unflatten | None = None
) -> C:
    """Make a class a struct, so that its instances can be the items of a batch.

    Dataclasses, attrs classes, NamedTuples, tuples, lists, dicts and SciPy's
    ``Rotation`` are structs already.

    Parameters
    ----------
    cls : type
        If no functions are given, its instance attributes are its fields.
    flatten : callable, optional
        Maps an instance to ``(children, static)``, as in JAX.
    unflatten : callable, optional
        Maps ``(static, children)`` to an instance. It is also given stacked and traced
        arrays, so it should only store them.

    Returns
    -------
    type
        `cls` itself, so that this also works as a decorator.

    Notes
    -----
    In any struct, arrays, NumPy scalars and Python numbers are *data*. Strings, None,
    enums, callables, dtypes and fields with ``metadata={"static": True}`` are *static*:
    they must be the same in every item, by type and by value. Subclasses of
    ``ndarray``, such as masked arrays and ``np.matrix``, are refused, except ``memmap``
    and ``recarray``.

    Packing and unpacking never run ``__init__``, ``__post_init__``, converters or
    validators. Attributes that are not fields are kept.

    Examples
    --------
    >>> @register_struct
    ... class Interval:
    ...     def __init__(self, low, high, unit):
    ...         self.low, self.high, self.unit = low, high, unit
    >>> b = Batched.from_list([Interval(0.0, 1.0, "m"), Interval(2.0, 5.0, "m")])
    >>> b.high.to_list(), b[1].unit
    ([1.0, 5.0], 'm')
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_struct takes a class, not {cls!r}.")
    if cls in _BUILT_IN:
        raise ValueError(f"{cls.__name__} is already a struct, and cannot be changed.")
    if flatten is None and unflatten is None:
        if not _lives_in_attributes(cls):
            raise TypeError(
                f"A {cls.__name__} cannot be rebuilt from its attributes alone. "
                "Give register_struct a flatten and an unflatten function."
            )
        _registered[cls] = _Attributes(cls)
    elif callable(flatten) and callable(unflatten):
        _registered[cls] = _Custom(flatten, unflatten)
    else:
        raise TypeError(
            "register_struct takes two functions, flatten and unflatten, or neither."
        )
    _remembered.clear()
    return cls


def register_foreign(
    package: str, name: str, kind: StructKind, *, anywhere: bool
) -> None:
    """Give a kind to a class of a package that need not be imported.

    Unless `anywhere`, only `plain_struct_kind` knows it.
    """
    _foreign[package, name] = kind, anywhere
    _remembered.clear()


def _foreign_kind(cls: type) -> tuple[StructKind | None, bool]:
    package = str(getattr(cls, "__module__", "")).partition(".")[0]
    return _foreign.get((package, cls.__name__), (None, False))


def _columns(parts: list[Parts], keys: Sequence[Any]) -> Columns | None:
    if set(map(len, parts)) != {len(keys)}:
        return None
    try:
        return {key: list(map(itemgetter(key), parts)) for key in keys}
    except KeyError:
        return None


def _classify(cls: type) -> StructKind | None:
    if cls in _registered:
        return _registered[cls]
    kind, anywhere = _foreign_kind(cls)
    if anywhere:
        return kind
    if issubclass(cls, tuple):
        return _NamedTuple(cls) if hasattr(cls, "_fields") else None
    declared = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    inherited = any(isinstance(_registered.get(b), _Attributes) for b in cls.__mro__)
    if (declared or inherited) and _lives_in_attributes(cls):
        return _Attributes(cls)
    return None


def _fields(cls: type) -> Iterable[Any]:
    if dataclasses.is_dataclass(cls):
        yield from dataclasses.fields(cls)
    yield from getattr(cls, "__attrs_attrs__", ())


def _names_used(function: Any) -> tuple[Any, ...]:
    code = getattr(function, "__code__", None)
    return (*code.co_names, *code.co_consts) if code else ()


def _lives_in_attributes(cls: type) -> bool:
    """False where a built-in base, such as `dict`, or an enum keeps other state."""
    storage = InstanceStorage(cls)
    has_no_items = storage.base in (object, types.SimpleNamespace)
    return storage.is_complete and has_no_items and not hasattr(cls, "__members__")
