"""The C for each statement of a kernel's body."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from batchify._backends.c_like.dialect import Dialect
from batchify._backends.c_like.expressions import conversion, expression, literal
from batchify._kernel.ir import Array, Break, If, Index, Loop, Op, Statement, Store


class BodyWriter:
    """Writes for a thread that has one item to itself, and so needs no barrier.

    Args:
        arrays: The names under which the surrounding code declares the arrays.
        polls: The lines to put before some statements.
    """

    def __init__(
        self,
        dialect: Dialect,
        arrays: Mapping[Array, str],
        polls: Mapping[Statement, Sequence[str]],
    ) -> None:
        self._dialect, self._arrays, self._polls = dialect, arrays, polls
        self._names: dict[Op, str] = {}

    def name(self, op: Op) -> str:
        if op.name == "constant":
            return literal(self._dialect, op.value)
        return self._names[op]

    def lines(self, body: Sequence[Statement]) -> Iterator[str]:
        for statement in body:
            yield from self._polls.get(statement, ())
            yield from self._statement(statement)

    def _statement(self, statement: Statement) -> Iterator[str]:
        dialect = self._dialect
        match statement:
            case Op(name="poke", dtype=dtype, args=(address, wanted, stored)):
                target = self._at_address(dialect.type(dtype), address)
                yield f"if ({self._is_wanted(wanted)}) {target} = {self.name(stored)};"
            case Op(name="scatter", args=(handle, wanted, start, *values)):
                call = dialect.scatter.format(
                    kind=statement.value.title(),
                    T=dialect.type(statement.dtype),
                    count=len(values),
                    handle=self.name(handle),
                    start=self.name(start),
                    values=", ".join(map(self.name, values)),
                )
                yield f"if ({self._is_wanted(wanted)}) {call};"
            case Op(dtype=dtype):
                type, value = dialect.type(dtype), self._expression(statement)
                yield f"const {type} {self._define(statement)} = {value};"
            case Store(array=array, index=index, value=value):
                yield f"{self._element(array, index)} = {self.name(value)};"
            case Loop(counter=counter, start=start, stop=stop):
                first, end = self._index(start), self._index(stop)
                type, i = dialect.type(counter.dtype), self._define(counter)
                yield "#pragma unroll 1"
                header = f"for ({type} {i} = {first}; {i} < {end}; ++{i})"
                yield from block(header, self.lines(statement.body))
            case If(condition=condition):
                header = f"if ({self.name(condition)})"
                yield from block(header, self.lines(statement.body))
            case Break(condition=condition):
                yield f"if ({self.name(condition)}) break;"

    def _is_wanted(self, flag: Op) -> str:
        """The condition for an access to memory outside the kernel's arrays."""
        return self.name(flag)

    def _define(self, op: Op) -> str:
        self._names[op] = f"v{len(self._names)}"
        return self._names[op]

    def _index(self, index: Index) -> str:
        terms = [self.name(op) + f" * {k}" * (k != 1) for op, k in index.terms]
        return " + ".join(terms + [str(index.offset)] * bool(index.offset or not terms))

    def _element(self, array: Array, index: Index) -> str:
        return f"{self._arrays[array]}[{self._index(index)}]"

    def _at_address(self, type: str, address: Op) -> str:
        return "*" + self._dialect.pointer.format(T=type, address=self.name(address))

    def _expression(self, op: Op) -> str:
        dialect = self._dialect
        if op.name == "peek":
            address, wanted = op.args
            found = self._at_address(f"const {dialect.type(op.dtype)}", address)
            return f"{self._is_wanted(wanted)} ? {found} : 0"
        if op.index is None:
            operands = [self.name(arg) for arg in op.args]
            if op.name == "cast":
                return conversion(dialect, operands[0], op.args[0].dtype, op.dtype)
            return expression(dialect, op.name, op.args[-1].dtype, operands)
        if op.array:
            return self._element(op.array, op.index)
        if op.name == "index":
            return self._index(op.index)
        unsigned = dialect.cast_to(np.dtype(np.uint32))
        sign = "/" if op.name == "quotient" else "%"
        return f"{unsigned}({self._index(op.index)}) {sign} {op.value}"


def block(header: str, lines: Iterable[str]) -> Iterator[str]:
    yield f"{header} {{".lstrip()
    yield from ("  " + line for line in lines)
    yield "}"
