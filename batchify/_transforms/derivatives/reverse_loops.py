"""Reverse mode for one loop: runs it with a tape, and later undoes its steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from batchify._ir import INT64, Node, Value, carried, known_steps, number_kind
from batchify._transforms.derivatives import masked, regions, rows
from batchify._transforms.derivatives.activity import active_in_regions
from batchify._transforms.derivatives.checkpoints import undo_in_segments
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.pieces import Sums, give, new_sums, take
from batchify._transforms.derivatives.regions import Bundle, Step
from batchify._transforms.derivatives.tapes import Key, Tape


class Run(Protocol):
    """A `Sweep` of the body."""

    values: dict[Key, Expr]
    outputs: list[Expr]

    def pull_back(self, directions: Sequence[Sums]) -> None: ...


class TapedLoop:
    """A ``loop`` node of a sweep.

    Args:
        sweep: Starts a sweep of the body, from its inputs and what is active.
        values: The outer sweep's. They get the tape and the count of steps.
    """

    def __init__(
        self,
        node: Node,
        operands: list[Expr],
        tape: Tape,
        sweep: Callable[..., Run],
        values: dict[Key, Expr],
    ) -> None:
        self._node, self._operands, self._tape = node, operands, tape
        self._sweep, self._values, self._g = sweep, values, operands[0].g
        (self._body,), self._carried = node.regions, carried(node)
        self._reverse = node.attrs["reverse"]

    def _step(
        self, number: Expr, state: Sequence[Expr], active: set[Value], **options: Any
    ) -> Run:
        inputs = [number, *state, *self._operands[self._carried :]]
        return self._sweep(inputs, active, tapes=self._tape.inner, **options)

    def _number(self, taken: Expr) -> Expr:
        """Of the step that follows so many."""
        return self._tape.steps - 1 - taken if self._reverse else taken

    def run(self, *, checks: bool) -> list[Expr]:
        g, node, tape, count = self._g, self._node, self._tape, self._carried
        keys = list(tape.kept) if tape.fits else []

        def step(number: Expr, given: Bundle) -> Step:
            taken, *state = given.values
            run = self._step(number, state, set(), checks=checks)
            kept = [*(run.values[key] for key in keys), *run.outputs[count:]]
            state = [taken + 1, *run.outputs[1:count]]
            return Step(run.outputs[0], Bundle(state), Bundle(kept))

        first = Bundle([g.constant(0, INT64), *self._operands[1:count]])
        running, ((taken, *last), _), (stacked, _) = regions.loop(
            self._operands[0], first, step, steps=tape.steps, reverse=self._reverse
        )
        taken = taken if known_steps(node) is None else g.constant(tape.steps, INT64)
        for key, value in zip([None, *keys], [taken, *stacked], strict=False):
            self._values.setdefault((node, key), value)
        return [running, *last, *stacked[len(keys) :]]

    def pull_back(self, directions: Sequence[Sums], active: set[Value]) -> None:
        """Undo every step. `active` holds the outer sweep's active values."""
        node, tape = self._node, self._tape
        self._prepare(directions, active)
        # The way back is a loop too. Its state is the cotangents of the state, the
        # running sums for what is captured, and the addresses of rows to write.
        sums = [node.inputs[i] for i in self._captured]
        last = take(directions, [*(node.outputs[i] for i in self._state), *sums])
        reads = [(own, read) for own in directions for read in self._reads]
        after = Bundle([x for _, read in reads for x in read.reserve()], last)
        count = self._values[node, None]
        if tape.fits:
            stacks = {key: self._values[node, key] for key in tape.kept}
            before = self._undo_all(stacks, count, after)
        else:
            # Rows that the loop wrote are not written again.
            state = self._operands[1 : self._carried]
            first = [x.like(0) if x.value in self._g.reserved else x for x in state]
            before = undo_in_segments(
                tape, first, count, after, self._advance, self._undo_segment
            )
        starts = [node.inputs[i] for i in self._state]
        give(directions, [*starts, *sums], before.derivatives)
        filled = iter(before.values)
        for own, read in reads:
            term = read.stored([next(filled), next(filled)], count)
            own[node.inputs[read.operand]].append(term)

    def _prepare(self, directions: Sequence[Sums], active: set[Value]) -> None:
        """Sort the active operands by their roles, and take what every step needs."""
        node, body, count = self._node, self._body, self._carried
        (self._active,) = active_in_regions(node, [x in active for x in node.inputs])
        positions = [i for i, x in enumerate(body.inputs) if x in self._active]
        arrays = [i for i in positions if not rows.is_address(body.inputs[i])]
        self._state = [i for i in arrays if i < count]
        self._captured = [i for i in arrays if i >= count]
        self._reads = rows.reads_in_loop(node, self._operands, self._active)
        self._written = [
            (body.outputs[i], [sums[node.outputs[i]] for sums in directions])
            for i in positions
            if i < count and i not in arrays
        ]
        self._directions = len(directions)
        self._stacked = take(directions, node.outputs[count:])

    def _run_again(
        self,
        state: Sequence[Expr],
        taken: Expr,
        count: Expr,
        most: int,
        keys: list[Key],
    ) -> Step:
        def step(done: Expr, given: Bundle) -> Step:
            run = self._step(self._number(taken + done), given.values, set())
            kept = Bundle([run.values[key] for key in keys])
            return Step(done + 1 < count, Bundle(run.outputs[1 : self._carried]), kept)

        return regions.loop(count > 0, Bundle(state), step, steps=most)

    def _advance(
        self, state: Sequence[Expr], taken: Expr, count: Expr
    ) -> Sequence[Expr]:
        return self._run_again(state, taken, count, self._tape.steps, []).state.values

    def _undo_segment(
        self, state: Sequence[Expr], taken: Expr, count: Expr, most: int, after: Bundle
    ) -> Bundle:
        keys = list(self._tape.kept)
        stacked = self._run_again(state, taken, count, most, keys).rows.values
        stacks = dict(zip(keys, stacked, strict=True))

        def step(undone: Expr, after: Bundle) -> Step:
            row = count - 1 - undone
            number = self._number(taken + row)
            return Step(row > 0, self._undo_step(number, stacks, row, row >= 0, after))

        return regions.loop(count > 0, after, step, steps=most).state

    def _undo_all(
        self, stacks: Mapping[Key, Expr], count: Expr, after: Bundle
    ) -> Bundle:
        always, steps = self._g.constant(True), self._tape.steps

        def counted(number: Expr, after: Bundle) -> Step:
            return Step(always, self._undo_step(number, stacks, number, always, after))

        def step(undone: Expr, after: Bundle) -> Step:
            taken = count - 1 - undone
            number = self._number(taken)
            before = self._undo_step(number, stacks, number, taken >= 0, after)
            return Step(taken > 0, before)

        if known_steps(self._node) is None:
            return regions.loop(count > 0, after, step, steps=steps).state
        backwards = not self._reverse
        return regions.loop(
            always, after, counted, steps=steps, reverse=backwards
        ).state

    def _undo_step(
        self,
        number: Expr,
        stacks: Mapping[Key, Expr],
        row: Expr,
        runs: Expr,
        after: Bundle,
    ) -> Bundle:
        g, body = self._g, self._body
        kept = {key: stack.row(row) for key, stack in stacks.items()}
        # No buffer is needed, since all that was read from it was kept.
        state = [kept[x] if x in kept else _unknown(g, x) for x in self._tape.state]
        run = self._step(number, state, self._active, kept=kept)
        inner = [new_sums() for _ in range(self._directions)]
        captured = [body.inputs[i] for i in self._captured]
        give(
            inner,
            [*(body.outputs[i] for i in self._state), *captured],
            after.derivatives,
        )
        stacked = [masked.view("gather", x, number) for x in self._stacked]
        give(inner, body.outputs[self._carried :], stacked)
        for address, terms in self._written:
            for sums, own in zip(inner, terms, strict=True):
                sums[address] += own
        run.pull_back(inner)
        carried_addresses, addresses = iter(after.values), []
        for sums in inner:
            for read in self._reads:
                address, _, position = read.read.inputs
                pair = next(carried_addresses), next(carried_addresses)
                addresses += read.write(pair, sums[address], run.values[position], runs)
        starts = [*(body.inputs[i] for i in self._state), *captured]
        return Bundle(addresses, take(inner, starts))


def _unknown(g: Builder, like: Value) -> Expr:
    return g.full(like.type, np.nan if number_kind(like.dtype) in "fc" else 0)
