"""Opens each array of the tile function in its place, and keeps memory a step ahead."""

from collections import Counter, defaultdict

from batchify._backends.cpu import storage
from batchify._backends.cpu.operands import operand_in
from batchify._backends.cpu.placement import CACHE_LINE, Place, Placement
from batchify._backends.cpu.prefetch import Prefetch, plan_prefetches
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.writer import Function, Reg, Variable
from batchify._ir import INT64
from batchify._kernel.ir import Array, If, Statement, accesses, walk

# The table has a pointer and an item stride for each operand. `first` is the tile's
# first item in those, and `last` the last lane that has an item of its own. Lanes past
# that one repeat its item, so they compute and store the same values.
TILE_PARAMETERS = (
    "ptr noalias %table",
    "i64 %first",
    "ptr noalias %scratch",
    "i64 %last",
)


class TileMemory:
    def __init__(self, code: Function, placement: Placement, target: Target) -> None:
        self._code, self._placement = code, placement
        kernel = placement.kernel
        self._positions = {a: i for i, a in enumerate(kernel.inputs + kernel.outputs)}
        self._opened: dict[Array, storage.Storage] = {}
        self._prefetches = plan_prefetches(placement, target)
        self._cursors: dict[Prefetch, Variable] = {}
        last_use = {a: outer for outer in kernel.body for a, _, _ in accesses([outer])}
        self._stores: defaultdict[Array, Counter[int]] = defaultdict(Counter)
        for array, index, _ in accesses(kernel.body):
            if array.space == "output":
                self._stores[array][index.offset] += 1
        self._finished_by = defaultdict(list)
        for array, statement in last_use.items():
            if array.space == "output" and placement.places[array] is Place.SCRATCH:
                self._finished_by[statement].append(array)

    def __getitem__(self, array: Array) -> storage.Storage:
        return self._opened[array]

    def before(self, outermost: Statement) -> None:
        """Transpose what a statement reads, so that none of its loops does it again."""
        for statement in walk([outermost]):
            for prefetch in self._prefetches.get(statement, ()):
                self._cursors[prefetch] = Variable(self._code.constant(prefetch.start))
        is_branch = isinstance(outermost, If)
        for array, index, _ in accesses([outermost]):
            if array not in self._opened:
                self._opened[array] = self._open(array)
            # What a branch loaded ahead would crowd the registers if it were skipped.
            if isinstance(self[array], storage.InputRegisters) and not is_branch:
                self[array].load(storage.Address(None, index.offset))

    def after(self, statement: Statement) -> None:
        """For every statement, also in loops."""
        for prefetch in self._prefetches.get(statement, ()):
            self._prefetch(prefetch)
        for array in self._finished_by.get(statement, ()):
            self._items(array).transfer(self._scratch(array))

    def _open(self, array: Array) -> storage.Storage:
        code, placement = self._code, self._placement
        match placement.places[array], array.space:
            case Place.FLAT, _:
                return storage.Vectors(code, array, 1, self._start(array))
            case Place.STREAMED, _:
                return self._items(array)
            case Place.SCRATCH, space:
                vectors = self._scratch(array)
                if space == "input":
                    self._items(array).transfer(vectors)
                return vectors
            case _, "private":
                return storage.Variables(code, array, placement.lanes_of(array))
            case _, "input":
                return storage.InputRegisters(self._items(array))
        return storage.OutputRegisters(self._items(array), self._stores[array])

    def _start(self, array: Array) -> str:
        if array.data is None:
            return self._operand(array)[0]
        return self._code.module.table(array.data.tobytes())

    def _operand(self, array: Array) -> tuple[str, Reg]:
        """Where the tile's first item lies, and how far it is to the next."""
        code = self._code

        def look_up() -> tuple[str, Reg]:
            data, stride = operand_in(code, "%table", self._positions[array])
            if array in self._placement.buffers:
                stride = code.constant(array.nbytes)
            if array.space != "shared":
                data = code.offset(data, Reg(code, "%first", INT64, 1) * stride)
            return data, stride

        return code.once(("operand", array), look_up)

    def _scratch(self, array: Array) -> storage.Vectors:
        code, placement = self._code, self._placement
        start = code.offset("%scratch", placement.offsets[array])
        return storage.Vectors(code, array, placement.lanes_of(array), start)

    def _items(self, array: Array) -> storage.Items:
        code, rows = self._code, [self._start(array)]
        for lane in range(1, self._placement.lanes):
            if array in self._placement.buffers:
                rows.append(code.offset(rows[0], lane * array.nbytes))
            else:
                item = Reg(code, "%last", INT64, 1).intrinsic("smin", lane)
                rows.append(code.offset(rows[0], item * self._operand(array)[1]))
        return storage.Items(code, array, rows)

    def _prefetch(self, prefetch: Prefetch) -> None:
        """A prefetch is only a hint, so it may point past the end of the array."""
        code, cursor, symbol = self._code, self._cursors[prefetch], "llvm.prefetch.p0"
        code.module.declare("void", symbol, ["ptr", "i32", "i32", "i32"])
        distance = cursor.get()
        start = code.offset(self._start(prefetch.array), distance)
        kind = f"i32 {int(prefetch.array.space == 'output')}, i32 3, i32 1"
        for offset in range(0, prefetch.size, CACHE_LINE):
            code.write(f"call void @{symbol}(ptr {code.offset(start, offset)}, {kind})")
        cursor.set(distance + prefetch.size)
