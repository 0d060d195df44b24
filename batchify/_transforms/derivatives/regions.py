"""Builds loops and branches that derivatives pass through.

Every step of a loop, and both sides of a branch, must give values of the same types.
But a derivative may be None in the first step and have a mask in the next. So each gets
a *form* that holds all that it can be: nothing, a value, or a value and its mask. A
loop is built again, with wider forms, until its body gives back what it takes.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchify._ir import BOOL, INDEX_TYPE, ArrayType, Shape, emit_cond, emit_loop
from batchify._transforms.derivatives import masked
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.masked import Derivative


class Bundle(NamedTuple):
    """What enters or leaves a region."""

    values: Sequence[Expr] = ()
    derivatives: Sequence[Derivative] = ()


class Step(NamedTuple):
    """What a loop's body gives, and also the loop itself, with the rows stacked."""

    running: Expr
    state: Bundle
    rows: Bundle = Bundle()


class _Form(NamedTuple):
    """How a derivative is held.

    Attributes:
        type: Of its value, or None while it is always None.
        fixed_mask: The mask if that is always the same, and so need not be held.
    """

    type: ArrayType | None
    mask_shape: Shape
    fixed_mask: NDArray[Any] | None
    is_cleared: bool

    @classmethod
    def of(cls, x: Derivative) -> "_Form":
        if x is None:
            return cls(None, (), np.array(False), True)
        if x.mask is None:
            return cls(x.value.type, (), np.array(True), True)
        return cls(x.value.type, x.mask.shape, x.mask.known, x.is_cleared)

    def joined(self, other: "_Form") -> "_Form":
        """One that holds both. It is this very object if that does."""
        type = self.type or other.type
        shape = np.broadcast_shapes(self.mask_shape, other.mask_shape)
        mask, is_cleared = self.fixed_mask, self.is_cleared and other.is_cleared
        if mask is not None and not np.array_equal(mask, other.fixed_mask):  # type: ignore[arg-type]
            mask = None
        is_alike = type == self.type and shape == self.mask_shape
        if is_alike and mask is self.fixed_mask and is_cleared == self.is_cleared:
            return self
        return _Form(type, shape, mask, is_cleared)

    def pack(self, g: Builder, x: Derivative) -> list[Expr]:
        """The values that hold `x`. They have the `types`, and `unpack` reads them."""
        if self.type is None:
            return []
        x = x or masked.nothing(g, self.type)
        if self.fixed_mask is not None:
            return [x.value]
        return [x.value, x.flags().broadcast(self.mask_shape)]

    def types(self) -> list[ArrayType]:
        held = [] if self.fixed_mask is not None else [ArrayType(self.mask_shape, BOOL)]
        return [self.type, *held] if self.type else []

    def unpack(self, held: Iterator[Expr], *, stacked: bool = False) -> Derivative:
        if self.type is None:
            return None
        value = next(held)
        if self.fixed_mask is not None:
            mask = value.g.constant(self.fixed_mask)
        else:
            mask = next(held)
            if stacked and not self.mask_shape:
                mask = mask.reshape(mask.shape + (1,) * len(self.type.shape))
        # Rows of steps that an item did not take hold anything.
        return masked.masked(value, mask, self.is_cleared and not stacked)


def _pack(g: Builder, bundle: Bundle, forms: Sequence[_Form]) -> list[Expr]:
    pairs = zip(forms, bundle.derivatives, strict=True)
    return [*bundle.values, *(x for form, each in pairs for x in form.pack(g, each))]


def _unpack(
    held: Iterator[Expr], like: Bundle, forms: Sequence[_Form], *, stacked: bool = False
) -> Bundle:
    values = [next(held) for _ in like.values]
    return Bundle(values, [form.unpack(held, stacked=stacked) for form in forms])


def _forms(bundle: Bundle) -> list[_Form]:
    return list(map(_Form.of, bundle.derivatives))


def loop(
    running: Expr,
    first: Bundle,
    body: Callable[[Expr, Bundle], Step],
    *,
    steps: int,
    reverse: bool = False,
) -> Step:
    """A ``loop`` node around ``body(step, state)``, which may be called again."""
    g, forms = running.g, _forms(first)
    while True:
        with g.region():
            number = g.input(INDEX_TYPE, batched=False)
            types = [x.type for x in first.values]
            types += [type for form in forms for type in form.types()]
            given = iter([g.input(type) for type in types])
            step = body(number, _unpack(given, first, forms))
            wider = list(map(_Form.joined, forms, _forms(step.state)))
            if all(new is old for new, old in zip(wider, forms, strict=True)):
                row_forms = _forms(step.rows)
                state = _pack(g, step.state, forms)
                rows = _pack(g, step.rows, row_forms)
                graph = g.finish([step.running, *state, *rows])
                break
        forms = wider
    start = [x.value for x in _pack(g, first, forms)]
    results = emit_loop(
        g.append, running.value, start, graph, steps=steps, reverse=reverse
    )
    held = map(g.expr, results)
    return Step(
        next(held),
        _unpack(held, first, forms),
        _unpack(held, step.rows, row_forms, stacked=True),
    )


def counted_loop(
    g: Builder,
    first: Bundle,
    body: Callable[[Expr, Bundle], Bundle],
    *,
    steps: int,
    reverse: bool = False,
) -> Bundle:
    """The last state of a loop that takes all its steps, and stacks nothing."""
    always = g.constant(True)

    def step(number: Expr, state: Bundle) -> Step:
        return Step(always, body(number, state))

    return loop(always, first, step, steps=steps, reverse=reverse).state


def branch(flag: Expr, build: Callable[[int], Bundle]) -> Bundle:
    """A ``cond`` around ``build(0)`` and ``build(1)``. A trial run finds the forms."""
    g, tried, graphs = flag.g, [], []
    for side in range(2):
        with g.region():
            tried.append(build(side))
    forms = list(map(_Form.joined, *map(_forms, tried)))
    for side in range(2):
        with g.region():
            graphs.append(g.finish(_pack(g, build(side), forms)))
    results = emit_cond(g.append, flag.value, *graphs)
    return _unpack(map(g.expr, results), tried[0], forms)
