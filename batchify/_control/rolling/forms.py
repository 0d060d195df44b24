"""Describes what a variable or an attribute holds in all the steps of a loop.

A form says how to take such a value apart into arrays, which the loop carries, and how
to build one again. It starts as `Same`, and is widened until every step's value fits.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.variables import DEAD, Choice
from batchify._ir import BOOL, FLAG_TYPE, ArrayType
from batchify._structs import state, static_key
from batchify._structs.state import State
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Kind,
    buffer_of,
    data,
    loop_type,
    wrap,
)
from batchify._tracing.matrix import as_kind
from batchify._tracing.trace import Buffer


@dataclass(frozen=True, eq=False)
class Same:
    """This very value, in every step. The loop need not carry it."""

    value: Any


@dataclass(frozen=True)
class Numbers:
    """An array or a number."""

    type: ArrayType
    kind: Kind


@dataclass(frozen=True, eq=False)
class Struct:
    """A container or an object, with a form for each of its items and attributes."""

    like: Any
    skeleton: Hashable
    names: tuple[str, ...]
    parts: tuple["Form", ...]


@dataclass(frozen=True, eq=False)
class OneOf:
    """That of a variable that holds a `Choice`."""

    options: tuple["Form", ...]


Form = Same | Numbers | Struct | OneOf | None
"""None is the form of `DEAD`, which fits every other."""


@dataclass
class Parts:
    """A value taken apart, or one just built.

    Attributes:
        contents: For each array of the form. None where any contents will do.
        buffers: The memory of each. None for a number.
        objects: The mutable containers and objects in it.
    """

    contents: list[Data | None] = field(default_factory=list)
    buffers: list[Buffer | None] = field(default_factory=list)
    objects: list[Any] = field(default_factory=list)

    def add(self, contents: Data | None, buffer: Buffer | None = None) -> None:
        self.contents.append(contents)
        self.buffers.append(buffer)


def types_of(form: Form) -> list[ArrayType]:
    match form:
        case Numbers(type):
            return [type]
        case Struct(parts=parts):
            return [type for part in parts for type in types_of(part)]
        case OneOf(options):
            return [x for option in options for x in (FLAG_TYPE, *types_of(option))]
    return []


def skeleton_of(obj: Any, held: State) -> Hashable:
    """Equal for objects that differ only in the values that they hold."""
    is_set, is_dict = isinstance(obj, set | frozenset), isinstance(obj, dict)
    keys = held.items if is_set else held.items[::2] if is_dict else ()
    return id(type(obj)), len(held.items), *map(static_key, keys), *held.attributes


def build(
    trace: BranchingTrace,
    site: Hashable,
    form: Form,
    given: Iterator[Any],
    parts: Parts,
) -> Any:
    """A new value of `form`, from contents or a traced array for each of its types.

    It takes the place of the user's own, and `site` is to blame if that matters.
    """
    match form:
        case Same(value):
            return value
        case Numbers(_, kind):
            x = next(given)
            if isinstance(x, np.ndarray) and kind != "array":
                parts.add(None)
                return as_kind(x, kind)
            x = x if isinstance(x, BatchedMatrix) else wrap(x, kind)
            parts.add(None, buffer_of(x))
            if kind != "array":
                trace.aliases.note_immutable(x, site)
            return trace.hand_over(x) if loop_type(x) is bool else x
        case Struct(like, _, names, forms):
            values = [build(trace, site, each, given, parts) for each in forms]
            items = tuple(values[: len(values) - len(names)])
            attributes = dict(zip(names, values[len(items) :], strict=True))
            made = state.blank_like(like, type(like), items)
            state.write(made, State(items, attributes))
            if state.is_frozen(made):
                trace.aliases.note_immutable(made, site)
            else:
                parts.objects.append(made)
            return made
        case OneOf(options):
            built = []
            for option in options:
                parts.add(None)
                flag = data.to_value(data.cast(next(given), BOOL))
                built.append((flag, build(trace, site, option, given, parts)))
            return Choice(tuple(built))
    return DEAD
