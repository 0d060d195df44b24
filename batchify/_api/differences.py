"""For `check`: compares derivatives with central differences of the plain function.

On plain arrays a derivative is traced too, so the loop alone would prove little.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import float_info, number_kind
from batchify._structs import flatten

Vector = NDArray[Any]

_COMPARED_CALLS = 3  # For each item. An optimiser may take thousands of derivatives.
_STEPS = (10, 1, 0.1)  # Times the cube root of the precision.
_SAFETY = 100


@dataclass
class Audit:
    """What the derivatives that one item took have shown."""

    problems: list[str] = field(default_factory=list)
    calls_left: int = _COMPARED_CALLS
    has_stopped: bool = False  # Whether `stop_gradient` was called.


_AUDIT: ContextVar[Audit | None] = ContextVar("batchify_audit", default=None)


@contextmanager
def auditing(audit: Audit | None) -> Iterator[None]:
    token = _AUDIT.set(audit)
    try:
        yield
    finally:
        _AUDIT.reset(token)


def is_audited() -> bool:
    return bool((audit := _AUDIT.get()) and audit.calls_left)


def note_stop() -> None:
    if audit := _AUDIT.get():
        audit.has_stopped = True


def leaves_of(struct: Any) -> list[Vector]:
    return [np.asarray(x) for x in flatten(struct, plain_objects=True)[0]]


def joined(leaves: Sequence[Vector]) -> Vector:
    return np.concatenate([np.zeros(0), *(x.ravel() for x in leaves)])


def random_direction(struct: Any) -> list[Vector]:
    """Each element moves in proportion to its size, and an integer not at all."""
    rng, moves = np.random.default_rng(0), []
    for x in leaves_of(struct):
        noise = rng.normal(size=(2, *x.shape))
        unit = noise[0] + 1j * noise[1] if x.dtype.kind == "c" else noise[0]
        size = np.where((x != 0) & np.isfinite(x), abs(x * 1.0), 1)
        moves.append(unit * size * (number_kind(x.dtype) in "fc"))
    return moves


def compare(
    name: str,
    f: Callable[[Any], Any],
    point: Any,
    direction: Sequence[Vector],
    slopes: Vector,
) -> None:
    """`slopes` claim to be those of the leaves of ``f(point)`` along `direction`."""
    audit = _AUDIT.get()
    assert audit is not None
    audit.calls_left -= 1
    inner = Audit(audit.problems)  # For derivatives that `f` takes itself.
    with auditing(inner):
        value = leaves_of(f(_moved(point, direction, 0)))
    audit.has_stopped |= inner.has_stopped
    if inner.has_stopped:
        return
    inexact = [
        x.dtype for x in (*leaves_of(point), *value) if number_kind(x.dtype) in "fc"
    ]
    eps, middle = max(float(float_info(dtype).eps) for dtype in inexact), joined(value)
    disagrees, central = np.ones(middle.shape, bool), slopes
    for step in (factor * eps ** (1 / 3) for factor in _STEPS):
        try:
            with auditing(None):
                ahead, behind = (
                    joined(leaves_of(f(_moved(point, direction, h))))
                    for h in (step, -step)
                )
        except Exception:  # The point lies at the edge of the function's domain.
            return
        central = (ahead - behind) / (2 * step)
        # At a kink or a jump the two one-sided differences part, and prove nothing.
        parting = 2 * abs(ahead - 2 * middle + behind) / step
        rounding = eps * abs(middle).max(initial=0) / step + eps**0.5 * abs(central)
        disagrees &= abs(slopes - central) > parting + _SAFETY * rounding
    if disagrees.any():
        audit.problems.append(
            f"along one direction the derivative of {name} is\n{slopes[disagrees]}\n"
            f"but central differences give\n{central[disagrees]}\n(A derivative "
            "follows the path that the item takes. Where a special case or a search "
            "hides how the result varies, give it a rule with custom_jvp.)"
        )


def _moved(point: Any, direction: Sequence[Vector], step: float) -> Any:
    def moved(leaf: Any, move: Vector) -> Any:
        x = np.asarray(leaf)
        if number_kind(x.dtype) not in "fc":
            return leaf
        array = np.array(x + step * move, x.dtype)
        return array if isinstance(leaf, np.ndarray) else type(leaf)(array[()])

    leaves, tree = flatten(point, plain_objects=True)
    return tree.unflatten(map(moved, leaves, direction))
