"""Writes the body of a kernel as C++."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from batchify._backends.cuda.expressions import conversion, expression, literal
from batchify._backends.cuda.vectors import Vector, find_vectors
from batchify._kernel.ir import (
    Array,
    Barrier,
    Break,
    If,
    Index,
    Loop,
    Op,
    Statement,
    Store,
)


class Pointer(NamedTuple):
    """How the body reaches an array."""

    name: str
    width: int = 1  # The alignment, in elements.
    spacing: int = 1  # From one element to the next.
    guarded: bool = False  # Whether a thread past the batch's end must not store.


class BodyWriter:
    """The surrounding code defines the pointers, ``member`` and ``present``."""

    def __init__(
        self,
        pointers: Mapping[Array, Pointer],
        barrier: str,
        all_agree: str,
        polls: Mapping[Statement, Sequence[str]],
    ) -> None:
        self._polls = polls
        self._pointers, self._barrier, self._all_agree = pointers, barrier, all_agree
        self._widths = {array: pointer.width for array, pointer in pointers.items()}
        self._names: dict[Op, str] = {}

    def name(self, op: Op) -> str:
        if op.name == "constant":
            return literal(op.value)
        return "member" if op.name == "member" else self._names[op]

    def lines(self, body: Sequence[Statement]) -> Iterator[str]:
        vectors = find_vectors(body, self._widths)
        for statement in body:
            yield from self._polls.get(statement, ())
            match statement:
                case Op() if statement in vectors:
                    yield from self._wide_load(statement, vectors[statement])
                case Store() if statement in vectors:
                    yield from self._wide_store(statement, vectors[statement])
                case Op(name="poke", dtype=dtype, args=args):
                    address, wanted, stored = map(self.name, args)
                    target = f"*({dtype.name}*){address}"
                    yield f"if (present && {wanted}) {target} = {stored};"
                case Op(name="scatter", dtype=dtype, args=args, value=kind):
                    handle, wanted, start, *values = map(self.name, args)
                    function = f"scatter<{kind.title()}, {dtype.name}, {len(values)}>"
                    call = f"{function}({handle}, {start}, {{{', '.join(values)}}})"
                    yield f"if (present && {wanted}) {call};"
                case Op(dtype=dtype):
                    value = self._expression(statement)
                    yield f"const {dtype.name} {self._define(statement)} = {value};"
                case Store(array=array, index=index, value=value):
                    guard = "if (present) " * self._pointers[array].guarded
                    yield f"{guard}{self._element(array, index)} = {self.name(value)};"
                case Loop(counter=counter, start=start, stop=stop):
                    first, end = self._index(start), self._index(stop)
                    i = self._define(counter)
                    yield "#pragma unroll 1"
                    header = f"for ({counter.dtype} {i} = {first}; {i} < {end}; ++{i})"
                    yield from block(header, self.lines(statement.body))
                case If(condition=condition, together=True):
                    idle = self._all_agree.format(
                        f"!{self.name(condition)} || !present"
                    )
                    yield from block(f"if (!({idle}))", self.lines(statement.body))
                case If(condition=condition):
                    header = f"if ({self.name(condition)})"
                    yield from block(header, self.lines(statement.body))
                case Break(condition=condition):
                    done = self._all_agree.format(f"{self.name(condition)} || !present")
                    yield f"if ({done}) break;"
                case Barrier():
                    yield self._barrier

    def _define(self, op: Op) -> str:
        self._names[op] = f"v{len(self._names)}"
        return self._names[op]

    def _index(self, index: Index) -> str:
        terms = [self.name(op) + f" * {k}" * (k != 1) for op, k in index.terms]
        return " + ".join(terms + [str(index.offset)] * bool(index.offset or not terms))

    def _element(self, array: Array, index: Index) -> str:
        name, _, spacing, _ = self._pointers[array]
        at = self._index(index)
        if spacing > 1:
            return f"{name}[int64({at}) * {spacing}]"
        # CUDA 13.0 assumes that a store to a local x[6 - 3 * i] never reaches x[0].
        hidden = array.space == "private" and index.terms
        return f"{name}[opaque({at})]" if hidden else f"{name}[{at}]"

    def _expression(self, op: Op) -> str:
        if op.index is None:
            operands = [self.name(arg) for arg in op.args]
            if op.name == "cast":
                return conversion(operands[0], op.args[0].dtype, op.dtype)
            if op.name == "peek":
                address, wanted = operands
                return f"present && {wanted} ? *(const {op.dtype.name}*){address} : 0"
            return expression(op.name, op.args[-1].dtype, operands)
        if op.array:
            return self._element(op.array, op.index)
        if op.name == "index":
            return self._index(op.index)
        sign = "/" if op.name == "quotient" else "%"
        return f"uint32({self._index(op.index)}) {sign} {op.value}"

    def _wide_load(self, op: Op, vector: Vector) -> Iterator[str]:
        if op is vector.members[0]:
            assert op.array
            name = self._define(op)
            address = self._element(op.array, vector.start)
            yield f"const auto {name} = load<{vector.width}>(&{address});"
            for member in vector.members:
                assert isinstance(member, Op)
                self._names[member] = f"{name}.at[{vector.part_of(member)}]"

    def _wide_store(self, store: Store, vector: Vector) -> Iterator[str]:
        if store is vector.members[-1]:
            stores = [member for member in vector.members if isinstance(member, Store)]
            parts = {vector.part_of(s): self.name(s.value) for s in stores}
            values = ", ".join(parts[part] for part in range(vector.width))
            address = self._element(store.array, vector.start)
            yield f"store<{vector.width}>(&{address}, {{{{{values}}}}});"


def block(header: str, lines: Iterator[str] | Sequence[str]) -> Iterator[str]:
    yield f"{header} {{".lstrip()
    yield from ("  " + line for line in lines)
    yield "}"
