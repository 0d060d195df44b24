"""Loads and stores, for each of the places where an array can live."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchify._backends.cpu import transposes
from batchify._backends.cpu.placement import CACHE_LINE
from batchify._backends.cpu.scalar_ops import cast
from batchify._backends.cpu.writer import BYTE, Function, Reg, Variable
from batchify._ir import BOOL, INT64
from batchify._kernel.ir import Array


class Address(NamedTuple):
    """A position: `base`, if any, plus `offset`.

    It differs between lanes if `base` is a vector, or if it is a run of several
    elements that lie `step` apart.
    """

    base: Reg | None
    offset: int
    run: int = 1
    step: int = 0

    @property
    def lanes(self) -> int:
        return max(self.run, self.base.lanes if self.base else 1)


class Storage:
    def __init__(self, code: Function, array: Array, lanes: int) -> None:
        self.code, self.array, self.lanes = code, array, lanes
        self.stored_dtype = BYTE if array.dtype == BOOL else array.dtype

    def load(self, at: Address) -> Reg:
        raise NotImplementedError

    def store(self, at: Address, value: Reg) -> None:
        raise NotImplementedError

    def _pointer(self, start: str, at: Address, size: int, lane: int = 0) -> str:
        """The part that changes is shared between accesses, the rest is an offset."""
        code, base = self.code, at.base
        if base is not None:
            key = "pointer", start, base.name, size, lane % base.lanes
            start = code.once(
                key, lambda: code.offset(start, cast(base.lane(lane), INT64), size)
            )
        return code.offset(start, at.offset + lane * at.step, size)

    def _load_lanes(self, pointers: Sequence[str]) -> Reg:
        stored = transposes.load_element(self.code, pointers, self.stored_dtype)
        return cast(stored, self.array.dtype)

    def _store_lanes(self, pointers: Sequence[str], value: Reg) -> None:
        transposes.store_element(self.code, pointers, cast(value, self.stored_dtype))


class Variables(Storage):
    """A private array whose indices are all constant."""

    def __init__(self, code: Function, array: Array, lanes: int) -> None:
        super().__init__(code, array, lanes)
        zero = code.constant(0, array.dtype, lanes)
        self._elements = [Variable(zero) for _ in range(array.size)]

    def load(self, at: Address) -> Reg:
        return self._elements[at.offset].get()

    def store(self, at: Address, value: Reg) -> None:
        self._elements[at.offset].set(value)


class Vectors(Storage):
    """Memory in which each element is one vector, or with one lane a plain array."""

    def __init__(self, code: Function, array: Array, lanes: int, start: str) -> None:
        super().__init__(code, array, lanes)
        self._start = start
        self._size = self.stored_dtype.itemsize * lanes
        self._align = min(self._size, CACHE_LINE) if lanes > 1 else 1

    def load(self, at: Address) -> Reg:
        if self._is_scattered(at):
            return self._load_lanes(self._lane_pointers(at))
        pointer, lanes = self._pointer(self._start, at, self._size), self.lanes * at.run
        stored = self.code.load(pointer, self.stored_dtype, lanes, self._align)
        return cast(stored, self.array.dtype)

    def store(self, at: Address, value: Reg) -> None:
        if self._is_scattered(at):
            self._store_lanes(self._lane_pointers(at), value)
        else:
            pointer = self._pointer(self._start, at, self._size)
            self.code.store(pointer, cast(value, self.stored_dtype), self._align)

    def _is_scattered(self, at: Address) -> bool:
        return at.lanes > 1 and at.step != 1

    def _lane_pointers(self, at: Address) -> list[str]:
        return [
            self.code.offset(
                self._pointer(self._start, at, self._size, lane),
                lane % self.lanes * self.stored_dtype.itemsize,
            )
            for lane in range(at.lanes)
        ]


class Items(Storage):
    """A batched operand where it lies. `rows` point to each lane's item."""

    def __init__(self, code: Function, array: Array, rows: Sequence[str]) -> None:
        super().__init__(code, array, len(rows))
        self._rows = rows
        self.block_length = transposes.block_length(self.stored_dtype, self.lanes)
        self._short = array.size < self.block_length
        if self._short:
            self.block_length = array.size

    def load(self, at: Address) -> Reg:
        return self._load_lanes(self._pointers(at))

    def store(self, at: Address, value: Reg) -> None:
        self._store_lanes(self._pointers(at), value)

    def block_start(self, element: int) -> int:
        """The last block overlaps the one before, so that it ends with the item."""
        length = self.block_length
        return min(element - element % length, self.array.size - length)

    def load_block(self, at: Address) -> list[Reg]:
        code, dtype = self.code, self.stored_dtype
        if self._short:
            start, size = self._rows[0], self.array.size
            block = transposes.load_short_items(code, start, dtype, size, self.lanes)
        else:
            block = transposes.load_block(code, self._pointers(at), dtype)
        return [cast(vector, self.array.dtype) for vector in block]

    def store_block(self, at: Address, block: Iterable[Reg]) -> None:
        vectors = [cast(vector, self.stored_dtype) for vector in block]
        if self._short:
            transposes.store_short_items(self.code, self._rows[0], vectors)
        else:
            transposes.store_block(self.code, self._pointers(at), vectors)

    def transfer(self, staged: Vectors) -> None:
        """Transpose an input into scratch memory, or an output out of it."""
        length, size = self.block_length, self.array.size

        def move_block(base: Reg | None, start: int) -> None:
            elements = [Address(base, start + i) for i in range(length)]
            if self.array.space == "output":
                self.store_block(elements[0], map(staged.load, elements))
                return
            for at, vector in zip(elements, self.load_block(elements[0]), strict=True):
                staged.store(at, vector)

        with self.code.loop(0, size - length + 1, length) as counter:
            move_block(counter, 0)
        if size % length:
            move_block(None, size - length)

    def _pointers(self, at: Address) -> list[str]:
        step = self.stored_dtype.itemsize
        return [self._pointer(row, at, step, i) for i, row in enumerate(self._rows)]


class InputRegisters(Storage):
    """An input that is transposed a block at a time, when first needed."""

    def __init__(self, items: Items) -> None:
        super().__init__(items.code, items.array, items.lanes)
        self._items = items

    def load(self, at: Address) -> Reg:
        start = self._items.block_start(at.offset)
        block = self.code.once(
            (self.array, start), lambda: self._items.load_block(Address(None, start))
        )
        return block[at.offset - start]


class OutputRegisters(Storage):
    """An output whose blocks are written as soon as their values are final."""

    def __init__(self, items: Items, stores_to_come: Counter[int]) -> None:
        super().__init__(items.code, items.array, items.lanes)
        self._items, self._stores_to_come = items, stores_to_come
        self._final: dict[int, Reg] = {}

    def store(self, at: Address, value: Reg) -> None:
        self._stores_to_come[at.offset] -= 1
        if self._stores_to_come[at.offset]:
            return
        self._final[at.offset] = value
        items = self._items
        starts = {items.block_start(at.offset), items.block_start(self.array.size - 1)}
        for start in sorted(starts):
            block = range(start, start + items.block_length)
            if at.offset in block and all(i in self._final for i in block):
                items.store_block(Address(None, start), (self._final[i] for i in block))
