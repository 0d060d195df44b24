"""Appends statements to a kernel, leaving out those whose result is already known."""

import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from batchify._ir import BOOL, INT64, SCALAR_OPS
from batchify._kernel.ir import (
    INDEX_DTYPE,
    Array,
    Barrier,
    Break,
    If,
    Index,
    Loop,
    Op,
    Statement,
    Store,
    walk,
)

_COMMUTATIVE = frozenset(
    ["add", "multiply", "fma", "equal", "not_equal", "bitwise_and", "bitwise_or"]
)
_FOLDED = frozenset(name for name in SCALAR_OPS if hasattr(np, name)) - {"power"}
# Registers cannot be indexed, so a short choice among them is made by selects.
_MAX_CHOICES = 16


def as_index(at: Index | int) -> Index:
    return Index(at) if isinstance(at, int) else at


def bounds(at: Index | int) -> tuple[int, int]:
    """The least and the greatest value that `at` can take."""
    if isinstance(at, int):
        return at, at
    low = high = at.offset
    for op, factor in at.terms:
        assert op.bounds is not None
        ends = op.bounds[0] * factor, op.bounds[1] * factor
        low, high = low + min(ends), high + max(ends)
    return low, high


class KernelBuilder:
    """Folds constants, reuses equal operations and forwards stores to loads."""

    def __init__(self) -> None:
        self.body: list[Statement] = []
        self._serials = itertools.count()
        self._constants: dict[tuple[np.dtype[Any], bytes], Op] = {}
        self._computed: dict[Hashable, Op] = {}
        self._contents: dict[Array, dict[Index | int, Op]] = {}
        self._indexed: set[Array] = set()  # Their contents may name a run-time place.

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Op:
        number = dtype.type(value)
        key = dtype, number.tobytes()  # By bits: 0.0 is not -0.0.
        if key not in self._constants:
            serial = next(self._serials)
            self._constants[key] = Op(serial, "constant", dtype, value=number)
        return self._constants[key]

    def variable(self, name: str, low: int, high: int) -> Op:
        """A ``counter`` or the ``member``."""
        dtype = INDEX_DTYPE if high < np.iinfo(INDEX_DTYPE).max else INT64
        return Op(next(self._serials), name, dtype, bounds=(low, high))

    def apply(self, name: str, *args: Op) -> Op:
        """An elementwise primitive, or ``fma``."""
        if name in _COMMUTATIVE and _rank(args[0]) > _rank(args[1]):
            args = (args[1], args[0], *args[2:])
        compares = name != "fma" and SCALAR_OPS[name].result == "bool"
        dtype = BOOL if compares else args[0].dtype
        return self._simplified(name, args, dtype) or self.pure(name, dtype, args)

    def select(self, condition: Op, yes: Op, no: Op) -> Op:
        if condition.name == "constant":
            return yes if condition.value else no
        return (
            yes if yes is no else self.pure("select", yes.dtype, (condition, yes, no))
        )

    def cast(self, x: Op, dtype: np.dtype[Any]) -> Op:
        if x.dtype == dtype:
            return x
        if x.name == "constant":
            with np.errstate(all="ignore"):
                return self.constant(x.value.astype(dtype), dtype)
        return self.pure("cast", dtype, (x,))

    def pure(
        self,
        name: str,
        dtype: np.dtype[Any],
        args: tuple[Op, ...] = (),
        index: Index | None = None,
        value: int | None = None,
    ) -> Op:
        """The operation as given, or an equal one that is still visible."""
        key = name, dtype, args, index, value
        op = self._computed.get(key)
        if op is None:
            varying = index.varying if index else any(arg.varying for arg in args)
            op = Op(next(self._serials), name, dtype, args, varying, value, index=index)
            self._computed[key] = op
            self.body.append(op)
        return op

    def scatter(self, kind: str, *args: Op) -> None:
        serial = next(self._serials)
        self.body.append(Op(serial, "scatter", args[-1].dtype, args, True, kind))

    def load(self, array: Array, at: Index | int) -> Op:
        known = self._contents.setdefault(array, {})
        if at in known:
            return known[at]
        if isinstance(at, int) and array.data is not None:
            return self.constant(array.data[at], array.dtype)
        if choices := self._choices(array, at):
            result = self.load(array, choices[0][1])
            for chosen, place in choices[1:]:
                result = self.select(chosen, self.load(array, place), result)
            return result
        index = as_index(at)
        if index.terms:
            self._indexed.add(array)
        varying = index.varying or array.space not in ("shared", "table")
        serial = next(self._serials)
        known[at] = Op(serial, "load", array.dtype, (), varying, None, array, index)
        self.body.append(known[at])
        return known[at]

    def store(self, array: Array, at: Index | int, value: Op) -> None:
        if choices := self._choices(array, at):
            for chosen, place in choices:
                kept = self.load(array, place)
                self.store(array, place, self.select(chosen, value, kept))
            return
        index = as_index(at)
        known = self._contents.setdefault(array, {})
        if index.terms:
            self._indexed.add(array)
        if array in self._indexed:  # Places with other terms may be this one.
            for key in [key for key in known if as_index(key).terms != index.terms]:
                del known[key]
        if not index.terms:  # So a run of such stores need not search each time.
            self._indexed.discard(array)
        known[at] = value
        self.body.append(Store(array, index, value))

    def barrier(self) -> None:
        self._forget_all_but_private()
        if not (self.body and isinstance(self.body[-1], Barrier)):
            self.body.append(Barrier())

    def leave_loop_if(self, condition: Op) -> None:
        self.body.append(Break(condition))

    def loop(self, start: Index | int, stop: Index | int) -> Iterator[Index | int]:
        """A real loop: the Python body runs once, with a symbolic counter."""
        low, high = bounds(start)[0], bounds(stop)[1] - 1
        if low > high:
            return
        counter = self.variable("counter", low, high)
        with self._inside(Loop(counter, as_index(start), as_index(stop))):
            yield Index(0, ((counter, 1),))

    @contextmanager
    def when(self, condition: Op, *, together: bool = False) -> Iterator[None]:
        if condition.name == "constant" and condition.value:
            yield
        else:
            with self._inside(If(condition, together=together)):
                yield

    @contextmanager
    def _inside(self, block: Loop | If) -> Iterator[None]:
        outer_body, outer_contents = self.body, self._contents
        visible = len(self._computed)
        self.body, self._contents = block.body, {}
        yield
        self.body, self._contents = outer_body, outer_contents
        while len(self._computed) > visible:
            self._computed.popitem()
        for statement in walk(block.body):
            if isinstance(statement, Store):
                self._contents.pop(statement.array, None)
            elif isinstance(statement, Barrier):
                self._forget_all_but_private()
        self.body.append(block)

    def _forget_all_but_private(self) -> None:
        """Read-only operands go too: to load again is cheaper than to hold them."""
        kept = self._contents.items()
        self._contents = {a: known for a, known in kept if a.space == "private"}

    def _choices(self, array: Array, at: Index | int) -> list[tuple[Op, int]]:
        """Each place that `at` can name with its condition, if selects suit it."""
        if isinstance(at, int) or array.space != "private" or len(at.terms) != 1:
            return []
        ((op, factor),) = at.terms
        assert op.bounds is not None
        values = range(op.bounds[0], op.bounds[1] + 1)
        if not op.varying or len(values) > _MAX_CHOICES:
            return []
        return [
            (
                self.apply("equal", op, self.constant(v, op.dtype)),
                at.offset + v * factor,
            )
            for v in values
        ]

    def _simplified(
        self, name: str, args: tuple[Op, ...], dtype: np.dtype[Any]
    ) -> Op | None:
        """Only what is exact: ``x * 0`` and ``x + 0`` stay, for NaN and for -0."""
        x = args[0]
        if name in ("negative", "invert") and x.name == name:
            return x.args[0]
        if name in _FOLDED and all(arg.name == "constant" for arg in args):
            with np.errstate(all="ignore"):
                return self.constant(getattr(np, name)(*(a.value for a in args)), dtype)
        if name == "add" and dtype.kind == "f":  # x * 0 is exact, so to fuse it is too.
            for product, rest in (args, args[::-1]):
                if product.name == "multiply" and _is_zero(product.args[1]):
                    return self.apply("fma", *product.args, rest)
        if len(args) < 2 or args[1].name != "constant":
            return None
        number = args[1].value
        if name == "fma" and (x.name == "constant" or abs(number) == 1):
            return self.apply("add", self.apply("multiply", *args[:2]), args[2])
        if name in ("multiply", "divide") and number in (1, -1):
            return x if number == 1 else self.apply("negative", x)
        if name in ("bitwise_and", "bitwise_or") and dtype == BOOL:
            neutral = name == "bitwise_and"  # As in x & True, and x | False.
            return x if number == neutral else args[1]
        return None


def _rank(op: Op) -> tuple[bool, int]:
    """Orders commutative operands, constants last, so that ``b * a`` is ``a * b``."""
    return op.name == "constant", op.serial


def _is_zero(op: Op) -> bool:
    return op.name == "constant" and bool(op.value == 0)
