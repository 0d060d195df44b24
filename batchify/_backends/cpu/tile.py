"""Writes the function that computes one tile of items, and returns their alarm."""

from collections.abc import Sequence

from batchify._backends.cpu.addresses import access
from batchify._backends.cpu.interrupts import METER, TilePolls
from batchify._backends.cpu.placement import Placement
from batchify._backends.cpu.scalar_ops import OPERATIONS, across, cast
from batchify._backends.cpu.scatter import Scatters
from batchify._backends.cpu.storage import Address
from batchify._backends.cpu.stragglers import FLAGS, Stragglers, Uneven
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.tile_memory import TILE_PARAMETERS, TileMemory
from batchify._backends.cpu.writer import INT32, Module, Reg
from batchify._ir import BOOL, INT64
from batchify._kernel.ir import Break, If, Index, Loop, Op, Statement, Store
from batchify._kernel.polls import Polls

Terms = tuple[tuple[Op, int], ...]


class TileWriter:
    """A value is a scalar if all its operands are, and is repeated where it is used."""

    def __init__(
        self,
        module: Module,
        symbol: str,
        placement: Placement,
        target: Target,
        polls: Polls,
        uneven: Uneven | None,
    ) -> None:
        parameters = [*TILE_PARAMETERS, f"ptr noalias {METER}"]
        parameters += [f"ptr noalias {FLAGS}"] if uneven else []
        self._code = module.function("internal i1", symbol, parameters)
        self._polls = TilePolls(self._code, polls.charges)
        self._kernel, self._lanes = placement.kernel, placement.lanes
        self._memory = TileMemory(self._code, placement, target)
        self._values: dict[Op, Reg] = {}
        self._wide: dict[Op, Reg] = {}  # Index terms, as int64.
        self._loop_exits: list[str] = []
        self._scatters = Scatters()
        self._uneven = uneven
        self._stragglers = uneven and Stragglers(self._code, uneven, self._lanes)

    def write(self) -> None:
        for statement in self._kernel.body:
            self._memory.before(statement)
            self._statement(statement)
        self._scatters.flush()
        alarm = self._kernel.alarm
        raised = self._value(alarm) if alarm else self._code.constant(False, BOOL)
        if alarm and self._stragglers:
            raised = raised.splat(self._lanes) & ~self._stragglers.given_up.get()
        self._polls.finish(str(raised.any()))
        self._code.inline_if_short()

    def _body(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self._polls.before(statement)
            self._statement(statement)
        self._scatters.flush()

    def _statement(self, statement: Statement) -> None:
        code = self._code
        if isinstance(statement, Loop | If | Break):
            self._scatters.flush()
        match statement:
            case Op(name="scatter"):
                self._scatter(statement)
            case Op():
                self._values[statement] = self._compute(statement)
            case Store(array=array, index=index, value=value):
                target, at = self._memory[array], self._address(index)
                target.store(at, self._value(value, max(target.lanes, at.lanes)))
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
                running, after = ~self._value(condition), self._loop_exits[-1]
                code.jump_if(~running.any(), after)
                if self._stragglers and self._uneven and statement is self._uneven.test:
                    step = self._wide[self._uneven.loop.counter]
                    self._stragglers.leave_if_few(
                        running.splat(self._lanes), step, after
                    )
        self._memory.after(statement)

    def _compute(self, op: Op) -> Reg:
        if op.array and op.index:
            return self._memory[op.array].load(self._address(op.index))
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
        if op.name in ("peek", "poke"):
            return access(op.dtype, *arguments)
        if op.name == "across":
            return across(arguments[0], op.value)
        return OPERATIONS[op.name](*arguments)

    def _scatter(self, op: Op) -> None:
        (handle, flag, start, *values), lanes = op.args, self._lanes
        wanted = self._value(flag, lanes)
        if lanes > 1:  # The lanes past the last item repeat it.
            last = cast(Reg(self._code, "%last", INT64, 1), INT32)
            wanted &= self._code.ramp(lanes) <= last.splat(lanes)
        numbers = (self._value(x, lanes) for x in (start, *values))
        self._scatters.add(op.value, self._value(handle), wanted, *numbers)

    def _value(self, op: Op, lanes: int = 1) -> Reg:
        """With at least this many lanes."""
        if op.name == "constant":
            return self._code.constant(op.value, op.dtype, lanes)
        if op.name == "lane":
            assert op.bounds
            return self._code.ramp(op.bounds[1] + 1)
        value = self._values[op]
        return value.splat(lanes) if value.lanes < lanes else value

    def _address(self, index: Index) -> Address:
        others = tuple(term for term in index.terms if term[0].name != "lane")
        for op, step in index.terms:
            if op.name == "lane" and all(self._value(x).lanes == 1 for x, _ in others):
                return Address(
                    self._base(others), index.offset, self._value(op).lanes, step
                )
        return Address(self._base(index.terms), index.offset)

    def _position(self, index: Index) -> Reg:
        base = self._base(index.terms)
        if base is None:
            return self._code.constant(index.offset)
        return base + index.offset if index.offset else base

    def _base(self, terms: Terms) -> Reg | None:
        return self._code.once(terms, lambda: self._sum(terms)) if terms else None

    def _sum(self, terms: Terms) -> Reg:
        """An int64, or a vector of int32 if the lanes differ."""
        lanes = max(self._value(op).lanes for op, _ in terms)
        products = []
        for op, factor in terms:
            if lanes > 1:
                term = cast(self._value(op, lanes), INT32)
            else:
                term = self._wide.get(op) or cast(self._value(op), INT64)
            products.append(term if factor == 1 else term * factor)
        return sum(products[1:], products[0])
