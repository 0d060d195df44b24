"""Runs a derivative on plain arrays, as a batch of one item."""

import functools
import time
import traceback
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from batchify._api.cache import ProgramCache
from batchify._api.function import BatchedFunction
from batchify._data import Batched
from batchify._devices import adopt, on_device
from batchify._errors import TraceError
from batchify._ir import Graph, number_kind
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call, gather, holds_batch
from batchify._runtime.failures import BatchError
from batchify._runtime.program import Options, Program, map_batches
from batchify._runtime.running import run
from batchify._structs import flatten
from batchify._tracing import Function

_SECONDS_TO_COMPILE = 0.1
_SECONDS_TO_REPLAY_AN_OPERATION = 3e-6
_NO_BATCH = "a derivative is a function of one item, and cannot {}.\n" + (
    "Batch the derivative instead. For a parameter that the items share, "
    'batched(grad(f), reduce="sum")(theta, batch) is the gradient of the total.'
)


class OnOneItem:
    """Keeps the traces of a function that only works inside a trace."""

    def __init__(self, traced: Function, like: Function) -> None:
        @functools.wraps(like, updated=())
        def call(*args: Any, _batch: Any, **kwargs: Any) -> Any:
            return traced(*args, **kwargs)

        # A loop over series of many lengths traces each, and deserves no warning.
        self._cache = ProgramCache(call, Options("replay", "raise"), warns=False)
        self._seconds: WeakKeyDictionary[Program, float] = WeakKeyDictionary()
        self._compiled: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()

    def __call__(self, args: Args, kwargs: Kwargs, varying: Iterable[int]) -> Any:
        """The arguments at the positions `varying` become the batch."""
        if holds_batch(args, kwargs):
            raise TraceError(_NO_BATCH.format("take a Batched"))
        given = list(args)
        for position in varying:
            leaves, tree = flatten(args[position])
            given[position] = tree.unflatten(map(_as_batch, leaves))
        args, cache = tuple(given), self._cache
        kwargs = {**kwargs, "_batch": _any_batch(args)}
        call = gather(cache.f, args, kwargs)
        assert call is not None
        try:
            traced = cache.program(call, args, kwargs)
        except TraceError as error:
            if _came_from_a_batched_call(error):
                raise TraceError(
                    _NO_BATCH.format("go around a batched call")
                ) from error
            raise
        program, started = self._faster(traced, call), time.perf_counter()
        try:
            with on_device(call.device):
                result = run(program, call)
        except BatchError as error:
            # There are no other items to speak of.
            cause = str(error).removeprefix("item 0 failed with ").rpartition("\n")[0]
            error.args = (cause,)
            raise
        self._seconds[traced] += time.perf_counter() - started
        return map_batches(itemgetter(0), result)

    def _faster(self, replayed: Program, call: Call) -> Program:
        """It is compiled once replaying it would have taken as long as that does."""
        if replayed not in self._seconds:
            steps = _most_operations(replayed.body)
            self._seconds[replayed] = steps * _SECONDS_TO_REPLAY_AN_OPERATION
        if self._seconds[replayed] < _SECONDS_TO_COMPILE:
            return replayed
        if replayed not in self._compiled:
            options = replayed.options._replace(engine="auto")
            compiled = Program(replayed.name, replayed.traced, options, call)
            self._compiled[replayed] = compiled
        return self._compiled[replayed]


def _most_operations(graph: Graph) -> int:
    return sum(
        1 + node.attrs.get("steps", 1) * sum(map(_most_operations, node.regions))
        for node in graph.nodes
    )


def _as_batch(leaf: Any) -> Any:
    """Integers stay shared, so that they can still be sizes."""
    if isinstance(leaf, float | complex):
        return Batched.from_list([leaf])
    array = leaf if isinstance(leaf, np.generic) else adopt(leaf, "an argument")
    is_inexact = array is not None and number_kind(array.dtype) in "fc"
    return Batched.from_list([array]) if is_inexact else leaf


def _any_batch(args: Args) -> Batched[Any]:
    """So that there is one, on the right device, whatever the arguments are."""
    batches = (x for x in flatten(args)[0] if isinstance(x, Batched))
    return next(batches, None) or Batched.from_list([0.0])


def _came_from_a_batched_call(error: TraceError) -> bool:
    """Whether a batched function refused to run, and not something inside it."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return BatchedFunction._call_on_one_item.__code__ in codes[-2:]


def kept_for(f: Any, key: Any, make: Callable[[], OnOneItem]) -> OnOneItem:
    """For ``grad(f)(x)`` in a loop. A closure is never kept: it may be large."""
    identity = lasting_identity(f)
    if identity is None:
        return make()
    slot = _slot(identity, key)
    if not slot:
        slot.append(make())
    return slot[0]


@functools.lru_cache(maxsize=64)
def _slot(identity: Any, key: Any) -> list[OnOneItem]:
    return []


def lasting_identity(f: Any) -> Any:
    """A key for a function that lives as long as its module, or None."""
    if options := getattr(f, "_derivative_options", None):
        inner = lasting_identity(f.__wrapped__)
        return inner and (inner, options)
    name = getattr(f, "__qualname__", "<")
    return f if "<" not in name and not hasattr(f, "__self__") else None
