"""Writes the function that computes one tile: as many items as there are lanes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from batchify._backends.cpu import storage
from batchify._backends.cpu.placement import Place, is_adjacent
from batchify._backends.cpu.scalar_ops import OPERATIONS, cast
from batchify._backends.cpu.storage import Address
from batchify._backends.cpu.writer import BOOL, INT32, INT64, Module, Reg
from batchify._kernel.ir import (
    Array,
    Break,
    If,
    Index,
    Kernel,
    Loop,
    Op,
    Statement,
    Store,
    walk,
)

TILE_FUNCTION = "tile"


class TileWriter:
    """The function takes a pointer and an item stride for each operand, the scratch
    memory, and the last lane that has an item of its own. It returns the alarm.

    Lanes past that one repeat its item, so they compute and store the same values.
    """

    def __init__(
        self,
        module: Module,
        kernel: Kernel,
        lanes: int,
        places: dict[Array, Place],
        offsets: dict[Array, int],
    ) -> None:
        self._kernel, self._lanes = kernel, lanes
        self._places, self._offsets = places, offsets
        operands = (*kernel.inputs, *kernel.outputs)
        self._positions = {array: i for i, array in enumerate(operands)}
        parameters = [f"ptr noalias %a{i}, i64 %s{i}" for i in range(len(operands))]
        parameters += ["ptr noalias %scratch", "i64 %last"]
        self._code = module.function("internal i1", TILE_FUNCTION, parameters)
        self._values: dict[Op, Reg] = {}
        self._wide: dict[Op, Reg] = {}  # Index terms, as int64.
        self._storage: dict[Array, storage.Storage] = {}
        self._loop_exits: list[str] = []

    def write(self) -> None:
        body = self._kernel.body
        last_use = {
            a.array: statement for statement in body for a in _accesses(statement)
        }
        finished = defaultdict(list)
        for array, statement in last_use.items():
            if (
                array
                and array.space == "output"
                and self._places[array] is Place.SCRATCH
            ):
                finished[statement].append(array)
        for statement in body:
            self._prepare(statement)
            self._statement(statement)
            for array in finished.get(statement, ()):
                self._items(array).transfer(self._vectors(array))
        alarm = self._kernel.alarm
        raised = self._value(alarm).any() if alarm else self._code.constant(False, BOOL)
        self._code.write(f"ret {raised}")

    def _prepare(self, statement: Statement) -> None:
        """Fetch what an outermost statement reads, so that no loop fetches it again."""
        for access in _accesses(statement):
            array, index = access.array, access.index
            assert array and index
            if array not in self._storage:
                self._storage[array] = self._open(array)
            if isinstance(self._storage[array], storage.InputRegisters):
                self._storage[array].load(Address(None, index.offset))

    def _open(self, array: Array) -> storage.Storage:
        code, lanes, place = self._code, self._lanes, self._places[array]
        if place is Place.UNIFORM:
            return storage.Uniform(code, array, lanes, self._uniform_start(array))
        if place is Place.STREAMED:
            return self._items(array)
        if place is Place.SCRATCH:
            vectors = self._vectors(array)
            if array.space == "input":
                self._items(array).transfer(vectors)
            return vectors
        if array.space == "private":
            return storage.Variables(code, array, lanes)
        if array.space == "input":
            return storage.InputRegisters(self._items(array))
        stores = (s for s in self._kernel.body if isinstance(s, Store))
        counts = Counter(s.index.offset for s in stores if s.array is array)
        return storage.OutputRegisters(self._items(array), counts)

    def _uniform_start(self, array: Array) -> str:
        if array.data is None:
            return f"%a{self._positions[array]}"
        symbols = self._code.module.symbols
        name, data = f"table{len(symbols)}", array.data.tobytes()
        text = "\\" + data.hex("\\")
        symbols[name] = (
            f'@{name} = private constant [{len(data)} x i8] c"{text}", align 64'
        )
        return f"@{name}"

    def _vectors(self, array: Array) -> storage.Vectors:
        start = self._code.offset("%scratch", self._offsets[array])
        return storage.Vectors(self._code, array, self._lanes, start)

    def _items(self, array: Array) -> storage.Items:
        code, position = self._code, self._positions[array]
        rows = [f"%a{position}"]
        for lane in range(1, self._lanes):
            if is_adjacent(array, self._lanes):
                rows.append(code.offset(rows[0], lane * array.nbytes))
            else:
                item = Reg(code, "%last", INT64, 1).intrinsic("smin", lane)
                stride = Reg(code, f"%s{position}", INT64, 1)
                rows.append(code.offset(rows[0], item * stride))
        return storage.Items(code, array, rows)

    def _body(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        code = self._code
        match statement:
            case Op():
                self._values[statement] = self._compute(statement)
            case Store(array=array, index=index, value=value):
                stored = self._value(value, self._lanes)
                self._storage[array].store(self._address(index), stored)
            case Loop(counter=counter, start=start, stop=stop):
                self._loop_exits.append(code.new_label())
                bounds = self._position(start), self._position(stop)
                with code.loop(*bounds, after=self._loop_exits[-1]) as wide:
                    self._wide[counter] = wide
                    self._values[counter] = cast(wide, counter.dtype)
                    self._body(statement.body)
                self._loop_exits.pop()
            case If(condition=condition):
                with code.when(self._value(condition).any()):
                    self._body(statement.body)
            case Break(condition=condition):
                unfinished = (~self._value(condition)).any()
                code.jump_if(~unfinished, self._loop_exits[-1])

    def _compute(self, op: Op) -> Reg:
        if op.array and op.index:
            return self._storage[op.array].load(self._address(op.index))
        if op.index:
            position = self._position(op.index)
            if op.name != "index":
                divide = "udiv" if op.name == "quotient" else "urem"
                position = position.apply(divide, op.value)
            if position.lanes == 1:
                self._wide[op] = position
            return cast(position, op.dtype)
        lanes = max(self._value(arg).lanes for arg in op.args)
        arguments = [self._value(arg, lanes) for arg in op.args]
        if op.name == "cast":
            return cast(arguments[0], op.dtype)
        return OPERATIONS[op.name](*arguments)

    def _value(self, op: Op, lanes: int = 1) -> Reg:
        """With at least this many lanes."""
        if op.name == "constant":
            return self._code.constant(op.value, op.dtype, lanes)
        value = self._values[op]
        return value.splat(lanes) if value.lanes < lanes else value

    def _address(self, index: Index) -> Address:
        if not index.terms:
            return Address(None, index.offset)
        key = tuple(index.terms)
        return Address(self._code.once(key, lambda: self._sum(key)), index.offset)

    def _position(self, index: Index) -> Reg:
        base, offset = self._address(index)
        if base is None:
            return self._code.constant(offset)
        return base + offset if offset else base

    def _sum(self, terms: Sequence[tuple[Op, int]]) -> Reg:
        """An int64, or a vector of int32 if the items differ."""
        lanes = max(self._value(op).lanes for op, _ in terms)
        total = None
        for op, factor in terms:
            if lanes > 1:
                term = cast(self._value(op, lanes), INT32)
            else:
                term = self._wide.get(op) or cast(self._value(op), INT64)
            term = term if factor == 1 else term * factor
            total = term if total is None else total + term
        assert total is not None
        return total


def _accesses(statement: Statement) -> Iterator[Op | Store]:
    inner = walk([statement]) if isinstance(statement, Loop | If) else (statement,)
    return (s for s in inner if isinstance(s, Op | Store) and s.array)
