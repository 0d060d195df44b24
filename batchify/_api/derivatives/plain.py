"""Runs a derivative on plain arrays, and keeps its traces between calls."""

import functools
import traceback
from collections.abc import Iterable
from typing import Any

from batchify._api.function import BatchedFunction
from batchify._api.one_item import OnOneItem
from batchify._errors import TraceError
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import holds_batch
from batchify._tracing import Function

_NO_BATCH = (
    "a derivative is a function of one item, and cannot {}.\n"
    "Batch the derivative instead. For a parameter that the items share, "
    'batched(grad(f), reduce="sum")(theta, batch) is the gradient of the total.'
)


class PlainDerivative(OnOneItem):
    """Says what to write instead, where a batch is involved."""

    def __call__(self, args: Args, kwargs: Kwargs, varying: Iterable[int]) -> Any:
        if holds_batch(args, kwargs):
            raise TraceError(_NO_BATCH.format("take a Batched"))
        try:
            return super().__call__(args, kwargs, varying)
        except TraceError as error:
            if _came_from_a_batched_call(error):
                problem = _NO_BATCH.format("go around a batched call")
                raise TraceError(problem) from error
            raise


def _came_from_a_batched_call(error: TraceError) -> bool:
    """Whether a batched function refused to run, and not something inside it."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return BatchedFunction._call_on_one_item.__code__ in codes[-2:]


def kept_for(f: Any, role: str, traced: Function, plain: Function) -> PlainDerivative:
    """``PlainDerivative(traced, plain)``, or the one that `f` already has in that role.

    So ``grad(f)(x)`` in a loop traces once, though each step makes a new ``grad(f)``.
    """
    identity = _lasting_identity(f)
    kept = [] if identity is None else _place_to_keep(identity, role)
    if not kept:
        kept.append(PlainDerivative(traced, plain))
    return kept[0]


@functools.lru_cache(maxsize=64)
def _place_to_keep(identity: Any, role: str) -> list[PlainDerivative]:
    return []


def _lasting_identity(f: Any) -> Any:
    """A key for a function that lives as long as its module, or None.

    To keep a closure or a bound method would keep all that it refers to.
    """
    if options := getattr(f, "_derivative_options", None):
        inner = _lasting_identity(f.__wrapped__)
        return inner and (inner, options)
    is_local = "<" in getattr(f, "__qualname__", "<")  # As in <lambda> and <locals>.
    return None if is_local or hasattr(f, "__self__") else f
