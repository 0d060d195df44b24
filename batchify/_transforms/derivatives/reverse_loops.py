"""Reverse mode for one loop: runs it with a tape, and later undoes its steps.

To undo a step is to compute the body again from what the tape kept of that step, and to
pull cotangents back through it. A step's *number* is what the body sees as its counter.
It differs from the count of steps `taken` before it if the loop runs backwards.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from batchify._ir import INT64, Node, Value, carried, known_steps, number_kind
from batchify._transforms.derivatives import masked, regions, rows
from batchify._transforms.derivatives.activity import active_in_regions
from batchify._transforms.derivatives.checkpoints import undo_in_segments
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.pieces import (
    Sums,
    add_cotangents,
    new_sums,
    pop_cotangents,
)
from batchify._transforms.derivatives.regions import Bundle, Step
from batchify._transforms.derivatives.tapes import Key, Tape


class BodySweep(Protocol):
    """A `Sweep`, which this file cannot import."""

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
        sweep: Callable[..., BodySweep],
        values: dict[Key, Expr],
    ) -> None:
        self.node, self.operands, self.tape = node, operands, tape
        self.g, self.values, self._sweep = operands[0].g, values, sweep
        (self.body,), self.carried = node.regions, carried(node)

    def sweep_step(
        self, number: Expr, state: Sequence[Expr], active: set[Value], **options: Any
    ) -> BodySweep:
        inputs = [number, *state, *self.operands[self.carried :]]
        return self._sweep(inputs, active, tapes=self.tape.inner, **options)

    def number_after(self, taken: Expr) -> Expr:
        return self.tape.steps - 1 - taken if self.node.attrs["reverse"] else taken

    def run(self, *, effects: bool) -> list[Expr]:
        """Its results. It also counts its steps, and stacks the tape if that fits."""
        g, node, tape, count = self.g, self.node, self.tape, self.carried
        keys = list(tape.kept) if tape.fits else []

        def step(number: Expr, given: Bundle) -> Step:
            taken, *state = given.values
            sweep = self.sweep_step(number, state, set(), effects=effects)
            rows = [*(sweep.values[key] for key in keys), *sweep.outputs[count:]]
            state = [taken + 1, *sweep.outputs[1:count]]
            return Step(sweep.outputs[0], Bundle(state), Bundle(rows))

        running, *state = self.operands[:count]
        first = Bundle([g.constant(0, INT64), *state])
        running, last, stacked = regions.loop(
            running, first, step, steps=tape.steps, reverse=node.attrs["reverse"]
        )
        taken, *state = last.values
        taken = taken if known_steps(node) is None else g.constant(tape.steps, INT64)
        self.values.setdefault((node, None), taken)
        for key, stack in zip(keys, stacked.values, strict=False):
            self.values.setdefault((node, key), stack)
        return [running, *state, *stacked.values[len(keys) :]]

    def run_again(
        self,
        state: Sequence[Expr],
        taken: Expr,
        count: Expr,
        most: int,
        keys: Sequence[Key] = (),
    ) -> Step:
        """Run `count` steps, of at `most` so many, from a checkpoint. Stack `keys`."""

        def step(done: Expr, given: Bundle) -> Step:
            sweep = self.sweep_step(
                self.number_after(taken + done), given.values, set()
            )
            kept = Bundle([sweep.values[key] for key in keys])
            return Step(done + 1 < count, Bundle(sweep.outputs[1 : self.carried]), kept)

        return regions.loop(count > 0, Bundle(state), step, steps=most)

    def pull_back(self, directions: Sequence[Sums], active: set[Value]) -> None:
        """Undo every step. `active` holds the outer sweep's active values."""
        _WayBack(self, directions, active).run()


class _WayBack:
    """The loop that undoes a `TapedLoop`, for all directions at once.

    The derivatives that it carries are the cotangents of the state, and the running
    sums for what the body captures. The values are the addresses at which
    `rows.ReadInLoop` stores cotangents.
    """

    def __init__(
        self, loop: TapedLoop, directions: Sequence[Sums], active: set[Value]
    ) -> None:
        node, body, count = loop.node, loop.body, loop.carried
        self._loop, self._directions = loop, directions
        (self._active,) = active_in_regions(node, [x in active for x in node.inputs])
        # The positions of the active operands, by their roles.
        positions = [i for i, x in enumerate(body.inputs) if x in self._active]
        arrays = [i for i in positions if not rows.is_address(body.inputs[i])]
        self._state = [i for i in arrays if i < count]
        self._captured = [i for i in arrays if i >= count]
        written = [i for i in positions if i < count and i not in arrays]
        self._reads = rows.reads_in_loop(node, loop.operands, self._active)
        # What later nodes have left for every step: for each ragged array that the loop
        # writes, its terms in each direction; and the cotangents of the stacked
        # results.
        self._terms = [
            (body.outputs[i], [sums[node.outputs[i]] for sums in directions])
            for i in written
        ]
        self._stacked = pop_cotangents(directions, node.outputs[count:])

    def run(self) -> None:
        loop, node, directions = self._loop, self._loop.node, self._directions
        captured = [node.inputs[i] for i in self._captured]
        last_state = [node.outputs[i] for i in self._state]
        cotangents = pop_cotangents(directions, [*last_state, *captured])
        reads = [(sums, read) for sums in directions for read in self._reads]
        after = Bundle([x for _, read in reads for x in read.reserve()], cotangents)
        count = loop.values[node, None]
        if loop.tape.fits:
            before = self._undo_from_tape(count, after)
        else:
            before = self._undo_from_checkpoints(count, after)
        first_state = [node.inputs[i] for i in self._state]
        add_cotangents(directions, [*first_state, *captured], before.derivatives)
        addresses = iter(before.values)
        for sums, read in reads:
            term = read.stored([next(addresses), next(addresses)], count)
            sums[node.inputs[read.operand]].append(term)

    def _undo_from_tape(self, count: Expr, after: Bundle) -> Bundle:
        """Its rows go by the steps' numbers."""
        loop, node, steps = self._loop, self._loop.node, self._loop.tape.steps
        stacks = {key: loop.values[node, key] for key in loop.tape.kept}
        always = loop.g.constant(True)

        def counted_step(number: Expr, after: Bundle) -> Bundle:
            return self._undo_step(number, stacks, number, always, after)

        def step(undone: Expr, after: Bundle) -> Step:
            taken = count - 1 - undone
            number = loop.number_after(taken)
            before = self._undo_step(number, stacks, number, taken >= 0, after)
            return Step(taken > 0, before)

        if known_steps(node) is None:
            return regions.loop(count > 0, after, step, steps=steps).state
        return regions.counted_loop(
            loop.g, after, counted_step, steps=steps, reverse=not node.attrs["reverse"]
        )

    def _undo_from_checkpoints(self, count: Expr, after: Bundle) -> Bundle:
        loop, tape = self._loop, self._loop.tape

        def advance(state: Sequence[Expr], taken: Expr, count: Expr) -> Sequence[Expr]:
            return loop.run_again(state, taken, count, tape.steps).state.values

        # Ragged rows that the loop wrote are not written again.
        state = loop.operands[1 : loop.carried]
        first = [x.like(0) if x.value in loop.g.reserved else x for x in state]
        return undo_in_segments(tape, first, count, after, advance, self._undo_segment)

    def _undo_segment(
        self, state: Sequence[Expr], taken: Expr, count: Expr, most: int, after: Bundle
    ) -> Bundle:
        """From a tape of its own, whose first row is for the step after `taken`."""
        keys = list(self._loop.tape.kept)
        stacked = self._loop.run_again(state, taken, count, most, keys).rows.values
        stacks = dict(zip(keys, stacked, strict=True))

        def step(undone: Expr, after: Bundle) -> Step:
            row = count - 1 - undone
            number = self._loop.number_after(taken + row)
            return Step(row > 0, self._undo_step(number, stacks, row, row >= 0, after))

        return regions.loop(count > 0, after, step, steps=most).state

    def _undo_step(
        self,
        number: Expr,
        stacks: Mapping[Key, Expr],
        row: Expr,
        runs: Expr,
        after: Bundle,
    ) -> Bundle:
        """The one in that `row` of the tape, for the items for which it `runs`."""
        loop, body = self._loop, self._loop.body
        kept = {key: stack.row(row) for key, stack in stacks.items()}
        # No buffer is needed, since all that was read from it was kept.
        state = [kept[x] if x in kept else _unknown(loop.g, x) for x in loop.tape.state]
        sweep = loop.sweep_step(number, state, self._active, kept=kept)

        inner = [new_sums() for _ in self._directions]
        captured = [body.inputs[i] for i in self._captured]
        next_state = [body.outputs[i] for i in self._state]
        add_cotangents(inner, [*next_state, *captured], after.derivatives)
        of_rows = [masked.view("gather", x, number) for x in self._stacked]
        add_cotangents(inner, body.outputs[loop.carried :], of_rows)
        for address, terms in self._terms:
            for sums, own in zip(inner, terms, strict=True):
                sums[address] += own
        sweep.pull_back(inner)

        carried_addresses, addresses = iter(after.values), []
        for sums in inner:
            for read in self._reads:
                address, _, position = read.node.inputs
                pair = next(carried_addresses), next(carried_addresses)
                addresses += read.write(
                    pair, sums[address], sweep.values[position], runs
                )
        this_state = [body.inputs[i] for i in self._state]
        return Bundle(addresses, pop_cotangents(inner, [*this_state, *captured]))


def _unknown(g: Builder, like: Value) -> Expr:
    return g.full(like.type, np.nan if number_kind(like.dtype) in "fc" else 0)
