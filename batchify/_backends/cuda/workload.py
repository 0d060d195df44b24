"""Counts what one warp does in a kernel: instructions, and its accesses to memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from batchify._backends.cuda.banks import Access
from batchify._backends.cuda.mapping import WARP
from batchify._backends.cuda.vectors import find_vectors
from batchify._ir.scalar_ops import ELEMENTARY_FUNCTIONS
from batchify._kernel import Kernel
from batchify._kernel.builder import bounds
from batchify._kernel.ir import Array, Break, If, Index, Loop, Op, Statement, Store
from batchify._kernel.memory_plan import lifetimes
from batchify._kernel.tiling import vector_length

ASSUMED_STEPS = 8  # Of a loop that ends when it has converged.

_LOOP_OVERHEAD = 10
# Every other operation is one instruction, at half the rate in double precision.
_INSTRUCTIONS = {
    **dict.fromkeys(ELEMENTARY_FUNCTIONS, 25),
    **dict.fromkeys(("sqrt", "divide"), 10),
    **dict.fromkeys(("negative", "absolute"), 0),
}


@dataclass
class Workload:
    code: float = 0  # Instructions in the text.
    instructions: float = 0  # As they are run.
    accesses: dict[Array, Counter[Access]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


def count_work(kernel: Kernel, team_size: int) -> Workload:
    counter = _Counter(kernel, team_size)
    counter.visit(kernel.body, 1)
    return counter.work


def likely_steps(loop: Loop) -> int:
    """A bound that depends on an outer loop counts as the middle of its range."""
    steps = max(0, sum(bounds(loop.stop - loop.start)) // 2)
    converges = any(isinstance(statement, Break) for statement in loop.body)
    return min(steps, ASSUMED_STEPS) if converges else steps


class _Counter:
    def __init__(self, kernel: Kernel, team_size: int) -> None:
        self.work = Workload()
        self._members = range(min(team_size, WARP))
        self._values: dict[Op, Sequence[int]] = {}
        self._widths = {
            array: math.gcd(vector_length(array.dtype.itemsize), array.size)
            for array in lifetimes(kernel.body)
            if array.space != "private"
        }

    def visit(self, body: Sequence[Statement], times: int) -> None:
        vectors = find_vectors(body, self._widths)
        patterns: Counter[tuple[Array, Index, int, bool]] = Counter()
        for statement in body:
            match statement:
                case Loop():
                    steps = times * likely_steps(statement)
                    self._issue(_LOOP_OVERHEAD, steps)
                    self.visit(statement.body, steps)
                case If():
                    self.visit(statement.body, times)
                case Op(array=Array() as array, index=Index() as index) | Store(
                    array, index
                ):
                    vector = vectors.get(statement)
                    if vector and statement is not vector.members[0]:
                        continue
                    if array.space != "private" or index.terms:  # Else a register.
                        # To move all threads alike changes no conflict.
                        form = Index(0, index.terms), vector.width if vector else 1
                        patterns[array, *form, isinstance(statement, Store)] += times
                        self._issue(1, times)
                case Op(name=name, dtype=dtype):
                    rate = 2 if dtype.itemsize == 8 else 1
                    self._issue(_INSTRUCTIONS.get(name, 1), rate * times)
                case _:
                    self._issue(1, times)
        for (array, index, width, is_store), count in patterns.items():
            size = array.dtype.itemsize
            offsets = tuple(at * size for at in self._places(index))
            self.work.accesses[array][Access(offsets, width * size, is_store)] += count

    def _issue(self, instructions: int, times: int) -> None:
        self.work.code += instructions
        self.work.instructions += instructions * times

    def _places(self, index: Index) -> list[int]:
        terms = [(self._value(op), factor) for op, factor in index.terms]
        return [index.offset + sum(v[i] * k for v, k in terms) for i in self._members]

    def _value(self, op: Op) -> Sequence[int]:
        if op not in self._values:
            self._values[op] = self._evaluate(op)
        return self._values[op]

    def _evaluate(self, op: Op) -> Sequence[int]:
        """For each thread. What is not known stands at the middle of its range."""
        if op.name == "member":
            return self._members
        if op.name in ("minimum", "maximum") and not op.varying:
            pick = min if op.name == "minimum" else max
            return list(map(pick, *map(self._value, op.args)))
        if op.index and op.name != "load":
            parts = [divmod(at, op.value or 1) for at in self._places(op.index)]
            return [part[op.name == "modulo"] for part in parts]
        same = int(op.value) if op.name == "constant" else sum(op.bounds or ()) // 2
        return [same] * len(self._members)
