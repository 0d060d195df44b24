"""Vectorises a kernel along the rows of one item, instead of across items.

Large items then need no transposes, and a small part of the cache. The steps of a loop
are dealt out to the lanes of a few vectors, the pieces, whose statements alternate so
that they share their loads. The result is kernel IR with two additions: ``lane`` is the
vector ``0, 1, 2, ...``, and ``across`` combines a vector's lanes by the operation in
its `value`.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from batchify._backends.cpu.dependence import (
    COMBINED_BY,
    Independence,
    prove_independent,
)
from batchify._backends.cpu.ordering import sink_loads
from batchify._backends.cpu.placement import Placement
from batchify._backends.cpu.usage import count_steps, typical_steps
from batchify._ir import ceil_div
from batchify._kernel.builder import as_index, bounds
from batchify._kernel.ir import (
    INDEX_DTYPE,
    Array,
    If,
    Index,
    Kernel,
    Loop,
    Op,
    Statement,
    Store,
    accesses,
)

_FEWEST_STEPS = 4

Totals = dict[Array, list[Array]]


def vectorise_rows(kernel: Kernel, lanes: int, pieces: int) -> tuple[Placement, int]:
    """The kernel for one item at a time, and about how many steps it takes."""
    rewriter = _Rewriter(kernel, lanes, pieces)
    body = rewriter.body(kernel.body)
    used = {array: None for array, _, _ in accesses(body)}
    scratch = tuple(array for array in used if array.space in ("table", "private"))
    kernel = sink_loads(replace(kernel, body=body, scratch=scratch))
    return Placement(kernel, 1, rewriter.widths), rewriter.cost(body)


class _Split(NamedTuple):
    """A loop whose steps go `width` at a time. Each piece has its own `totals`."""

    loop: Loop
    proof: Independence
    width: int
    totals: Totals


class _Rewriter:
    def __init__(self, kernel: Kernel, lanes: int, pieces: int) -> None:
        self._uses = Counter(array for array, _, _ in accesses(kernel.body))
        self._lanes, self._pieces = lanes, pieces
        self._serials = itertools.count(-1, -1)
        self.widths: dict[Array, int] = {}
        self._weights: dict[Statement, int] = {}

    def body(self, body: Sequence[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for statement in body:
            choices: list[list[Statement]] = [[statement]]
            if isinstance(statement, Loop | If):
                choices = [[replace(statement, body=self.body(statement.body))]]
            if isinstance(statement, Loop) and (vectorised := self._loop(statement)):
                choices.insert(0, vectorised)
            result += min(choices, key=self.cost) if len(choices) > 1 else choices[0]
        return result

    def cost(self, body: Sequence[Statement]) -> int:
        return count_steps(body, self._weights)

    def _loop(self, loop: Loop) -> list[Statement] | None:
        count = typical_steps(loop)
        proof = count >= _FEWEST_STEPS and prove_independent(loop, self._uses)
        if not proof:
            return None
        width = min(self._lanes, 1 << (count.bit_length() - 1))
        totals = {
            fold.array: [self._vector(fold.array, width) for _ in range(self._pieces)]
            for fold in proof.folds
        }
        split = _Split(loop, proof, width, totals)
        result = [s for fold in proof.folds for s in self._start_fold(fold, totals)]
        if loop.start.terms or loop.stop.terms:
            vectors, rest = self._cover_any_length(split, count)
        else:  # A fold must not take a term twice, so its pieces cannot overlap.
            covered = count - count % width if proof.folds else count
            vectors, rest = self._cover(split, covered), loop.start + covered
        result += vectors
        result += [s for fold in proof.folds for s in self._end_fold(fold, totals)]
        if as_index(rest) != loop.stop:
            result.append(replace(loop, start=as_index(rest)))
        return result

    def _cover(self, split: _Split, count: int) -> list[Statement]:
        """The last piece may overlap its neighbour, which then runs in step with it."""
        starts = [min(at, count - split.width) for at in range(0, count, split.width)]
        groups = _even_groups(starts, self._pieces)
        loops: list[Statement] = []
        for offsets, run in itertools.groupby(groups, lambda g: [i - g[0] for i in g]):
            firsts = [group[0] for group in run]
            start = split.loop.start + firsts[0]
            loops.append(self._vector_loop(split, start, offsets, Index(len(firsts))))
        return loops

    def _cover_any_length(
        self, split: _Split, typical: int
    ) -> tuple[list[Statement], Index | int]:
        """Whole vectors, one at a time, and the step at which they end."""
        loop, width = split.loop, split.width
        length = self._op("index", index=as_index(loop.stop - loop.start))
        zero = self._op("constant", value=INDEX_DTYPE.type(0))
        clamped = self._op("maximum", args=(length, zero))
        vectors = self._op("quotient", index=Index(0, ((clamped, 1),)), value=width)
        # From here on, bounds only feed estimates. These leave half a vector over.
        vectors.bounds = 0, 2 * typical // width - 1
        stop = Index(0, ((vectors, 1),))
        body = self._vector_loop(split, loop.start, [0], stop)
        return [length, clamped, vectors, body], loop.start + stop * width

    def _vector_loop(
        self, split: _Split, start: Index | int, offsets: Sequence[int], stop: Index
    ) -> Loop:
        """Each step has a piece at each of the offsets."""
        loop, proof, width, totals = split
        lane = self._op("lane", bounds=(0, width - 1))
        counter = self._op("counter", bounds=(0, bounds(stop)[1] - 1))
        base = Index(0, ((counter, len(offsets) * width), (lane, 1))) + start
        local = {a: [self._vector(a, width) for _ in offsets] for a in proof.local}
        steps = [as_index(base + offset) for offset in offsets]
        pieces = _Pieces(loop.counter, steps, proof.varying, local | totals)
        body = pieces.copy(loop)
        self._weights |= dict.fromkeys(pieces.scattered, 2 * width)
        return Loop(counter, Index(0), stop, body)

    def _start_fold(self, fold: Store, totals: Totals) -> Iterator[Statement]:
        """Sums start from minus zero. The other folds can take a value twice."""
        dtype = fold.array.dtype
        if COMBINED_BY[fold.value.name] == "add":
            start = self._op("constant", dtype, value=dtype.type(-0.0))
        else:
            yield (start := self._load(fold.array))
        yield from (Store(total, Index(0), start) for total in totals[fold.array])

    def _end_fold(self, fold: Store, totals: Totals) -> Iterator[Statement]:
        name, dtype = COMBINED_BY[fold.value.name], fold.array.dtype
        first, *others = totals[fold.array]
        yield (total := self._load(first))
        for array in others:
            yield (part := self._load(array))
            yield (total := self._op(name, dtype, args=(total, part)))
        yield (total := self._op("across", dtype, args=(total,), value=name))
        yield (old := self._load(fold.array))
        yield (total := self._op(name, dtype, args=(old, total)))
        yield Store(fold.array, Index(0), total)

    def _op(self, name: str, dtype: np.dtype[Any] = INDEX_DTYPE, **fields: Any) -> Op:
        return Op(next(self._serials), name, dtype, **fields)

    def _load(self, array: Array) -> Op:
        return self._op("load", array.dtype, array=array, index=Index(0))

    def _vector(self, array: Array, width: int) -> Array:
        vector = replace(array)
        self.widths[vector] = width
        return vector


def _even_groups(items: list[int], largest: int) -> list[list[int]]:
    """As few runs as possible, of nearly one length, the longer ones last."""
    count = ceil_div(len(items), largest)
    short, longer = divmod(len(items), count)
    lengths = [short] * (count - longer) + [short + 1] * longer
    ends = itertools.accumulate(lengths, initial=0)
    return [items[start:stop] for start, stop in itertools.pairwise(ends)]


class _Pieces:
    """Copies a loop's body, with what varies once for each piece."""

    def __init__(
        self,
        counter: Op,
        steps: Sequence[Index],
        varying: set[Op],
        arrays: dict[Array, list[Array]],
    ) -> None:
        self._counter, self._steps = counter, steps
        self._varying, self._arrays = varying, arrays
        self._copies = {
            counter: [replace(counter, name="index", index=i) for i in steps]
        }
        self.scattered: list[Statement] = []  # Loads that go lane by lane.

    def copy(self, loop: Loop) -> list[Statement]:
        return [*self._copies[self._counter], *self._body(loop.body)]

    def _body(self, body: Sequence[Statement]) -> Iterator[Statement]:
        pieces = range(len(self._steps))
        for statement in body:
            match statement:
                case Op() if statement in self._varying:
                    self._copies[statement] = [self._op(statement, p) for p in pieces]
                    if self._is_scattered(statement):
                        self.scattered += self._copies[statement]
                    yield from self._copies[statement]
                case Op():
                    self._copies[statement] = [self._op(statement, 0)] * len(pieces)
                    yield self._copies[statement][0]
                case Store(array=array, index=index, value=value):
                    for p in pieces:
                        place = self._array(array, p), self._index(index, p)
                        yield Store(*place, self._value(value, p))
                case Loop(counter=counter, start=start, stop=stop):
                    ends = self._index(start, 0), self._index(stop, 0)
                    yield Loop(counter, *ends, list(self._body(statement.body)))

    def _is_scattered(self, op: Op) -> bool:
        terms = op.index.terms if op.array and op.index else ()
        moving = [term for term in terms if term[0] in self._varying]
        return moving not in ([], [(self._counter, 1)])

    def _op(self, op: Op, piece: int) -> Op:
        return replace(
            op,
            args=tuple(self._value(arg, piece) for arg in op.args),
            array=op.array and self._array(op.array, piece),
            index=op.index and self._index(op.index, piece),
        )

    def _value(self, op: Op, piece: int) -> Op:
        return self._copies[op][piece] if op in self._copies else op

    def _array(self, array: Array, piece: int) -> Array:
        return self._arrays[array][piece] if array in self._arrays else array

    def _index(self, index: Index, piece: int) -> Index:
        total: Index | int = index.offset
        for op, factor in index.terms:
            if op is self._counter:
                total += self._steps[piece] * factor
            else:
                total += Index(0, ((self._value(op, piece), factor),))
        return as_index(total)
