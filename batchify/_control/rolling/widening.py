"""Finds a form that holds the values of all steps, and takes values apart by it."""

from collections.abc import Container
from typing import Any

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.numbers import describe, is_numeric, select
from batchify._control.rolling.forms import (
    Form,
    Numbers,
    OneOf,
    Parts,
    Same,
    Struct,
    skeleton_of,
    types_of,
)
from batchify._control.variables import DEAD, UNSET, Choice
from batchify._ir import BOOL, ArrayType, number_kind
from batchify._library.numpy.selection import Selection
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.snapshot import Holder, Snapshot
from batchify._structs import is_immutable, state, static_key
from batchify._structs.state import State
from batchify._tracing import (
    BatchedMatrix,
    as_matrix,
    buffer_of,
    contents_of,
    data,
    is_concrete,
    kind_of,
    known_value,
)
from batchify._tracing.ragged import RaggedArray

_MOST_OPTIONS = 4
_DEEPEST = 16
_SEVERAL = "one of several things that cannot be merged"


class MisfitError(Exception):
    """No form holds both values. The message says what they are."""


class UncarriableError(MisfitError):
    """No form holds this value, such as a function that a step has made."""


class Widener:
    """Finds forms.

    Args:
        older: The objects that are there before the loop, and so in every step.
        lenient: Whether a Python int and a float, say, may both become floats.

    Attributes:
        may_convert: Whether the 0 that a sum starts from may take the sum's type.
        has_converted: Whether a Python float or bool has been taken for NumPy's.
        older_arrays: The ids of the traced values that may stay the `Same`.
    """

    def __init__(self, trace: BranchingTrace, older: Snapshot, *, lenient: bool):
        self._trace, self._older, self.lenient = trace, older, lenient
        self.may_convert, self.has_converted = True, False
        self.older_arrays: Container[int] = ()

    def widen(self, form: Form, value: Any) -> Form:
        """`form` itself if `value` fits it, and else a form that holds both."""
        if value is DEAD or (isinstance(form, Same) and _is_same(form.value, value)):
            return form
        match form:
            case None:
                return self.describe(value)
            case Same(first) if self._is_plain_number(first, value):
                found = self._numbers(_numbers_like(value), first, must=False)
                return found or self.widen(self._open(first), value)
            case Same(first) if type(first) is type(value) and is_copyable(type(first)):
                return self.widen(self._open(first), value)
            case Numbers() if self._is_plain_number(value):
                return self._numbers(form, value, must=True)
            case Struct(like, skeleton, names, parts) if type(value) is type(like):
                held = self._read(value)
                if skeleton_of(value, held) == skeleton:
                    wider = tuple(map(self.widen, parts, held.values))
                    is_new = not state.identical(wider, parts)
                    return Struct(like, skeleton, names, wider) if is_new else form
        self.describe(value)
        raise MisfitError(
            f"{_describe(form)} in one step and {describe(value)} in another"
        )

    def widen_variable(self, form: Form, value: Any) -> Form:
        """As `widen`, but a variable can also hold one of a few unlike things."""
        if isinstance(form, Same) and isinstance(form.value, Choice):
            if value is form.value or value is DEAD:
                return form
            return self.widen_variable(self.widen_variable(None, form.value), value)
        before = form.options if isinstance(form, OneOf) else (form,) if form else ()
        options = list(before)
        for _, each in Choice.options_of(value):
            if any(self.fits(option, each) for option in options):
                continue
            misfits = []
            for position, option in enumerate(options):
                try:
                    options[position] = self.widen(option, each)
                    break
                except UncarriableError:
                    raise
                except MisfitError as error:
                    was_unset = isinstance(option, Same) and option.value is UNSET
                    if each is not UNSET and not was_unset:
                        misfits.append(error)
            else:  # It needs an option of its own.
                may_add = self.lenient or isinstance(value, Choice)
                if misfits and not (may_add and len(options) < _MOST_OPTIONS):
                    raise misfits[0]
                options.append(self.describe(each))
        if state.identical(options, before):
            return form
        return OneOf(tuple(options)) if options[1:] else options[0]

    def fits(self, form: Form, value: Any) -> bool:
        try:
            return self.widen(form, value) is form
        except MisfitError:
            return False

    def describe(self, value: Any, depth: int = 0) -> Form:
        """The narrowest form for what a step may have made."""
        sandbox = self._trace.sandbox
        if self._is_plain_number(value) and id(value) not in self.older_arrays:
            return self._open(value)
        is_older = value in self._older or id(value) in self.older_arrays
        is_older = is_older or sandbox.is_from_outside(value)
        if value is UNSET or is_older or _is_constant(value):
            return Same(value)
        if not is_copyable(type(value)) or depth > _DEEPEST:
            raise UncarriableError(describe(value))
        held = self._read(value)
        parts = tuple(self.describe(part, depth + 1) for part in held.values)
        return Struct(value, skeleton_of(value, held), tuple(held.attributes), parts)

    def _open(self, value: Any) -> Numbers | Struct:
        """The form of values like this one, whose parts are at first this one's."""
        if is_numeric(value):
            return _numbers_like(value)
        held = self._read(value)
        parts = tuple(map(Same, held.values))
        return Struct(value, skeleton_of(value, held), tuple(held.attributes), parts)

    def _read(self, obj: Any) -> State:
        self._trace.sandbox.fetch(obj, "__dict__")
        return state.read(obj)

    def _is_plain_number(self, *values: Any) -> bool:
        for value in values:
            if not is_numeric(value) or isinstance(value, RaggedArray | Selection):
                return False
            if type(value) is bool and self._trace.lessons.keep_bools:
                return False
        return True

    def _numbers(self, form: Numbers, value: Any, *, must: bool) -> Numbers | None:
        """`form`, widened to hold `value`. Failing that None, or if `must` an error."""
        (shape, dtype), x = form.type, as_matrix(value)
        kind = form.kind if kind_of(x) == "python" else kind_of(x)
        if x._shape == shape and (form.kind == "array") == (kind_of(x) == "array"):
            is_alike = x.dtype == dtype and (
                form.kind == kind_of(x) or number_kind(dtype) in "bfc"
            )
            may_convert = self.may_convert or self.lenient
            if is_alike or (
                may_convert and (x.dtype == dtype or _is_exact_in(dtype, x))
            ):
                self.has_converted |= form.kind != kind_of(x)
                return form if kind == form.kind else Numbers(form.type, kind)
            # An array of integers truncates what is written to it.
            kinds = {number_kind(x.dtype), number_kind(dtype)}
            may_mix = kinds == {"f"} or (kind != "array" and "b" not in kinds)
            if self.lenient and must and may_mix:
                wider = Numbers(ArrayType(shape, np.result_type(dtype, x.dtype)), kind)
                return form if wider == form else wider
        if must:
            raise MisfitError(
                f"{_describe(form)} in one step and {describe(x)} in another"
            )
        return None

    def take_apart(self, form: Form, value: Any, parts: Parts) -> None:
        """Add to `parts` those of a `value` that fits `form`."""
        match form:
            case _ if value is DEAD:
                for _ in types_of(form):
                    parts.add(None)
            case Numbers(_, "array") | Struct() if isinstance(value, Choice):
                raise MisfitError(_SEVERAL)
            case Numbers(type) if isinstance(value, Choice):  # Such as 0 or 0.5.
                flags, numbers = zip(*value.options, strict=True)
                each = [
                    data.cast(contents_of(as_matrix(x)), type.dtype) for x in numbers
                ]
                parts.add(select(flags, each))
            case Numbers(type):
                x = as_matrix(value)
                parts.add(data.cast(contents_of(x), type.dtype), buffer_of(x))
            case Struct():
                parts.objects += [] if state.is_frozen(value) else [value]
                for part, held in zip(
                    form.parts, self._read(value).values, strict=True
                ):
                    self.take_apart(part, held, parts)
            case OneOf(options):
                left = list(Choice.options_of(value))
                for option in options:
                    mine = [x for x in left if self.fits(option, x[1])]
                    left = [x for x in left if not any(x is each for each in mine)]
                    if mine[1:]:
                        raise MisfitError(_SEVERAL)
                    flag, held = mine[0] if mine else (np.array(False), DEAD)
                    parts.add(flag)
                    self.take_apart(option, held, parts)


def _numbers_like(value: Any) -> Numbers:
    x = as_matrix(value)
    return Numbers(ArrayType(x._shape, x.dtype), kind_of(x))


def _is_constant(value: Any) -> bool:
    is_plain = not (callable(value) or isinstance(value, tuple | Holder))
    return is_plain and is_immutable(value)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (
        _is_constant(a) and _is_constant(b) and static_key(a) == static_key(b)
    )


def _is_exact_in(dtype: np.dtype[Any], x: BatchedMatrix) -> bool:
    """Such as the 0 that a sum of floats starts from."""
    order = "iufc"
    if kind_of(x) != "python" or not is_concrete(x) or BOOL in (x.dtype, dtype):
        return False
    if order.index(number_kind(x.dtype)) > order.index(number_kind(dtype)):
        return False
    number = known_value(x)
    with np.errstate(all="ignore"):
        return bool(np.array(number).astype(dtype).item() == number or number != number)


def _describe(form: Form) -> str:
    match form:
        case Numbers(type):
            return f"{type.dtype} of shape {type.shape}"
        case Same(value) | Struct(value):
            return describe(value)
    return "one of several things"
