"""The structure of a nested struct, apart from its leaves."""

import reprlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from batchify._once import once
from batchify._structs.kinds import StructKind, keys_of, plain_struct_kind, struct_kind
from batchify._structs.statics import is_static, static_key

MAX_DEPTH = 64


class StructureError(ValueError):
    """Two structs that must be alike are not.

    Attributes:
        path: Where they first differ.
        found: What the other struct has there, in words.
        expected: What this one has.
    """

    def __init__(self, path: str, found: str, expected: str) -> None:
        super().__init__(path, found, expected)
        self.path, self.found, self.expected = path, found, expected

    def __str__(self) -> str:
        place = f"{self.path}: " if self.path else ""
        return f"{place}{self.found}, but expected {self.expected}"


def join_path(prefix: str, path: str) -> str:
    """``foo`` and ``B`` give ``foo.B``; ``foo`` and ``[0]`` give ``foo[0]``."""
    path = path.removeprefix(".")
    return f"{prefix}.{path}" if prefix and path[:1] not in ("", "[") else prefix + path


class TreeDef:
    """A struct with children, a static value, or `LEAF`.

    Attributes:
        cls: The struct's class, else None.
        kind: How that class comes apart.
        keys: The attribute names, dict keys or positions of the children.
        value: The static value, or the static extra of a struct.
        size: The number of leaves.
    """

    def __init__(
        self,
        cls: type | None = None,
        kind: StructKind | None = None,
        keys: tuple[Any, ...] = (),
        children: tuple["TreeDef", ...] = (),
        value: Any = None,
        *,
        is_leaf: bool = False,
    ) -> None:
        self.cls, self.kind, self.keys, self.children = cls, kind, keys, children
        self.value, self.is_leaf = value, is_leaf
        self.size: int = is_leaf + sum(child.size for child in children)
        self._value_key = static_key(value)

    @once
    def _key(self) -> Hashable:
        keys = tuple(map(static_key, self.keys))
        builder = self.cls, type(self.kind)  # A record and a dict differ in kind alone.
        return self.is_leaf, builder, keys, self._value_key, self.children

    @once
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, TreeDef) and self._key == other._key)

    def __repr__(self) -> str:
        if self.cls is None:
            return "*" if self.is_leaf else reprlib.repr(self.value)
        pairs = zip(self.keys, self.children, strict=True)
        return f"{self.cls.__name__}({', '.join(f'{k}={c!r}' for k, c in pairs)})"

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The struct with these leaves, built without running any constructor."""
        leaves = list(leaves)
        if len(leaves) != self.size:
            raise ValueError(f"{self!r} has {self.size} leaves, not {len(leaves)}.")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves) if self.is_leaf else self.value
        values = [child._build(leaves) for child in self.children]
        return self.kind.build(self.cls, self.keys, values, self.value)

    def unflatten_many(self, columns: Iterator[list[Any]], count: int) -> list[Any]:
        """`count` structs, from a list of the values of each leaf."""
        if self.kind is None:
            return next(columns) if self.is_leaf else [self.value] * count
        parts = [child.unflatten_many(columns, count) for child in self.children]
        return self.kind.build_many(self.cls, self.keys, parts, self.value, count)

    def map_statics(self, convert: Callable[[Any], Any]) -> "TreeDef":
        """This structure with each static value and each key converted."""
        if self.is_leaf:
            return self
        keys = tuple(map(convert, self.keys))
        children = tuple(child.map_statics(convert) for child in self.children)
        return TreeDef(self.cls, self.kind, keys, children, convert(self.value))

    def walk(self, path: str = "") -> Iterator[tuple[str, "TreeDef"]]:
        """Every node with its path, parents first."""
        yield path, self
        for label, child in zip(self.labels, self.children, strict=True):
            yield from child.walk(join_path(path, label))

    @property
    def labels(self) -> list[str]:
        """The last step of each child's path."""
        return [self.kind.label(key) for key in self.keys] if self.kind else []

    @once
    def paths(self) -> tuple[str, ...]:
        """Where each leaf sits, such as ``foo.B``, ``[0]`` or ``['k']``."""
        return tuple(path for path, node in self.walk() if node.is_leaf)

    @once
    def statics(self) -> tuple[Any, ...]:
        """Every static value other than None, as the live object."""
        return tuple(node.value for _, node in self.walk() if node.value is not None)

    @once
    def spans(self) -> tuple[slice, ...]:
        """Which of the leaves belong to each child."""
        spans, start = [], 0
        for child in self.children:
            spans.append(slice(start, start + child.size))
            start += child.size
        return tuple(spans)

    def describe(self) -> str:
        if self.cls is None:
            return "an array or number" if self.is_leaf else reprlib.repr(self.value)
        if self.kind is not None and self.kind.has_attributes:
            return f"a {self.cls.__name__} with the fields {', '.join(self.keys)}"
        if issubclass(self.cls, dict):
            return f"a {self.cls.__name__} with the keys {list(self.keys)}"
        extra = "" if self.value is None else f" and {reprlib.repr(self.value)}"
        return f"a {self.cls.__name__} of {len(self.keys)} values{extra}"

    @property
    def is_ordered_mapping(self) -> bool:
        """Whether the order of the keys is part of what the struct means."""
        return self.cls is OrderedDict

    def mismatch(self, other: "TreeDef", path: str) -> StructureError:
        found, expected = other.describe(), self.describe()
        if found == expected and self.cls is not other.cls:
            found += " of another class with that name (was it defined again?)"
        return StructureError(path, found, expected)

    def match(self, other: "TreeDef", path: str = "") -> list[int]:
        """For each leaf here, its position in `other`, whose keys may be reordered.

        Raises:
            StructureError: If the two differ in any other way.
        """
        if self == other:
            return list(range(self.size))
        same_node = (
            (self.is_leaf, self.cls) == (other.is_leaf, other.cls)
            and self._value_key == other._value_key
            and set(self.keys) == set(other.keys)
            and (self.keys == other.keys or not self.is_ordered_mapping)
        )
        if not same_node:
            raise self.mismatch(other, path)
        positions = {key: position for position, key in enumerate(other.keys)}
        order: list[int] = []
        for key, label, child in zip(
            self.keys, self.labels, self.children, strict=True
        ):
            twin = positions[key]
            found_at = child.match(other.children[twin], join_path(path, label))
            order += [other.spans[twin].start + position for position in found_at]
        return order


LEAF = TreeDef(is_leaf=True)


def flatten(
    obj: Any,
    is_leaf: Callable[[Any], bool] | None = None,
    *,
    plain_objects: bool = False,
) -> tuple[list[Any], TreeDef]:
    """The leaves of `obj` and its structure. A leaf is neither a struct nor static.

    With `plain_objects`, an instance of any Python class that is not an array or a
    callable is a struct of its attributes.
    """
    classify = plain_struct_kind if plain_objects else struct_kind
    leaves: list[Any] = []
    return leaves, _visit(obj, is_leaf, classify, leaves, [])


def _visit(
    node: Any,
    is_leaf: Callable[[Any], bool] | None,
    classify: Callable[[type], StructKind | None],
    leaves: list[Any],
    parents: list[tuple[Any, StructKind, Any]],
) -> TreeDef:
    chosen = is_leaf is not None and is_leaf(node)
    if chosen or (kind := classify(type(node))) is None:
        if not chosen and is_static(node):
            return TreeDef(value=node)
        leaves.append(node)
        return LEAF
    if len(parents) == MAX_DEPTH:
        raise ValueError(_too_deep(parents))
    parts, extra = kind.split(node)
    keys, children = keys_of(parts), []
    for key in keys:
        parents.append((node, kind, key))
        if key in kind.static_keys:
            children.append(TreeDef(value=parts[key]))
        else:
            children.append(_visit(parts[key], is_leaf, classify, leaves, parents))
        parents.pop()
    return TreeDef(kind.class_of(node), kind, keys, tuple(children), extra)


def _too_deep(parents: list[tuple[Any, StructKind, Any]]) -> str:
    path, seen = "", set()
    for node, kind, key in parents:
        if id(node) in seen:
            return (
                f"{path} leads back to a {type(node).__name__} that holds it, but a "
                "struct cannot contain itself. Remove that reference."
            )
        seen.add(id(node))
        path = join_path(path, kind.label(key))
    return (
        f"{path[:40]}... is nested more than {MAX_DEPTH} levels deep, which is the "
        "limit for a struct. Keep long chains in a list or an array."
    )
