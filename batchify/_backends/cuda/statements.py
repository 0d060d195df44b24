"""What CUDA adds to the C printer: wide accesses, and threads that move in step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from batchify._backends.c_like import BodyWriter, Dialect, block
from batchify._backends.cuda.vectors import Vector, find_vectors
from batchify._kernel.ir import Array, Barrier, Break, If, Index, Op, Statement, Store

CUDA = Dialect(
    types={},  # The header declares NumPy's names.
    cast="{T}",
    truncate="{T}",
    helper="{name}<{T}>",
    float_helper="{name}",
    single_suffix="f",
    unsigned_suffix="ull",
    from_bits={4: "__int_as_float", 8: "__longlong_as_double"},
    pointer="({T}*){address}",
    scatter="scatter<{kind}, {T}, {count}>({handle}, {start}, {{{values}}})",
)


class Pointer(NamedTuple):
    """How the body reaches an array."""

    name: str
    width: int = 1  # The alignment, in elements.
    spacing: int = 1  # From one element to the next.
    guarded: bool = False  # Whether a thread past the batch's end must not store.


class CudaBodyWriter(BodyWriter):
    """The surrounding code defines the pointers, ``member`` and ``present``.

    Args:
        all_agree: A template: whether a condition holds for all threads at a barrier.
    """

    def __init__(
        self,
        pointers: Mapping[Array, Pointer],
        barrier: str,
        all_agree: str,
        polls: Mapping[Statement, Sequence[str]],
    ) -> None:
        super().__init__(CUDA, {a: p.name for a, p in pointers.items()}, polls)
        self._pointers, self._barrier, self._all_agree = pointers, barrier, all_agree
        self._widths = {array: pointer.width for array, pointer in pointers.items()}
        self._vectors: dict[Statement, Vector] = {}

    def name(self, op: Op) -> str:
        return "member" if op.name == "member" else super().name(op)

    def rename(self, names: Mapping[Op, str]) -> None:
        """From here on, these values are read from the surrounding code's variables."""
        self._names |= names

    def lines(self, body: Sequence[Statement]) -> Iterator[str]:
        self._vectors |= find_vectors(body, self._widths)
        return super().lines(body)

    def _statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Op() if statement in self._vectors:
                yield from self._wide_load(statement, self._vectors[statement])
            case Store() if statement in self._vectors:
                yield from self._wide_store(statement, self._vectors[statement])
            case Store(array=array) if self._pointers[array].guarded:
                yield from (f"if (present) {x}" for x in super()._statement(statement))
            case If(condition=condition, together=True):
                idle = self._all_agree.format(f"!{self.name(condition)} || !present")
                yield from block(f"if (!({idle}))", self.lines(statement.body))
            case Break(condition=condition):
                done = self._all_agree.format(f"{self.name(condition)} || !present")
                yield f"if ({done}) break;"
            case Barrier():
                yield self._barrier
            case _:
                yield from super()._statement(statement)

    def _is_wanted(self, flag: Op) -> str:
        return f"present && {self.name(flag)}"

    def _element(self, array: Array, index: Index) -> str:
        name, _, spacing, _ = self._pointers[array]
        if spacing > 1:
            return f"{name}[int64({self._index(index)}) * {spacing}]"
        # CUDA 13.0 assumes that a store to a local x[6 - 3 * i] never reaches x[0].
        if array.space == "private" and index.terms:
            return f"{name}[opaque({self._index(index)})]"
        return super()._element(array, index)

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
