"""Loops and branches for algorithms that treat each element of an array by itself.

Python's own would do, as in `textbook`, but their bodies are traced several times over
to find the state. Special functions nest three loops deep, inside the user's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._tracing import as_matrix, cast, is_concrete, repeat_while


def iterate(
    step: Callable[..., Sequence[Any]], most_steps: int, is_open: Any, *state: Any
) -> list[Any]:
    """``while is_open: is_open, *state = step(count, *state)``, for each element.

    The count starts at 1.0, and `is_open` must have the whole shape. Returns the last
    `is_open` and state.
    """
    is_open = as_matrix(is_open)
    first = [np.broadcast_to(as_matrix(x), is_open.shape) for x in state]

    def advance(count: Any, was_open: Any, *old: Any) -> Sequence[Any]:
        goes_on, *new = step(count, *old)
        goes_on = goes_on & was_open
        kept = (
            cast(np.where(was_open, x, before), before.dtype)
            for x, before in zip(new, old, strict=True)
        )
        return np.any(goes_on), count + 1, goes_on, *kept

    _, *last = repeat_while(advance, most_steps, np.any(is_open), 1.0, is_open, *first)
    return last


def where_rare(condition: Any, rare: Callable[[], Any], usual: Any) -> Any:
    """``np.where(condition, rare(), usual)``. Items that need no `rare` skip it."""
    condition = as_matrix(condition)
    if is_concrete(condition) and not np.any(condition):
        return usual
    chosen = np.where(condition, rare(), usual)
    return np.where(np.any(condition), chosen, usual) if condition.shape else chosen
