"""Runs a function on plain arrays, as a batch of one item.

That is for what only a trace can do: a derivative, or a chosen precision.
"""

import functools
import time
from collections.abc import Iterable
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from batchify._api.cache import ProgramCache
from batchify._api.rerun import Rerun
from batchify._data import Batched
from batchify._devices import OPENCL, adopt, on_device
from batchify._ir import Graph, Precision, number_kind
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call, gather
from batchify._runtime.failures import BatchError
from batchify._runtime.program import Options, Program, map_batches
from batchify._runtime.running import run
from batchify._structs import flatten
from batchify._tracing import Function

_SECONDS_TO_COMPILE = 0.1
_SECONDS_TO_REPLAY_AN_OPERATION = 3e-6


class OnOneItem:
    """Keeps the traces of a function that only works inside a trace.

    Args:
        plain: The user's own code, with the same parameters. It lends its names to
            messages, and `BatchError.rerun` calls it.
    """

    def __init__(
        self, traced: Function, plain: Function, precision: Precision = None
    ) -> None:
        @functools.wraps(plain, updated=())
        def call(*args: Any, _batch: Any, **kwargs: Any) -> Any:
            return traced(*args, **kwargs)

        # A loop over series of many lengths traces each, and deserves no warning.
        options = Options("replay", "raise", precision=precision)
        self._cache = ProgramCache(call, options, warns=False)
        self._plain = plain
        self._seconds: WeakKeyDictionary[Program, float] = WeakKeyDictionary()
        self._compiled: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()

    def __call__(self, args: Args, kwargs: Kwargs, varying: Iterable[int]) -> Any:
        """The arguments at the positions `varying` become the batch."""
        given = list(args)
        for position in varying:
            leaves, tree = flatten(args[position])
            given[position] = tree.unflatten(map(_as_batch, leaves))
        batch = tuple(given), {**kwargs, "_batch": _any_batch(tuple(given))}
        call = gather(self._cache.f, *batch)
        assert call is not None
        traced = self._cache.program(call, *batch)
        program, started = self._faster(traced, call), time.perf_counter()
        try:
            with on_device(call.device):
                result = run(program, call)
        except BatchError as error:
            # There are no other items to speak of.
            cause = str(error).removeprefix("item 0 failed with ").rpartition("\n")[0]
            advice = (
                "\nThis error's .rerun() shows the values." if "<?>" in cause else ""
            )
            error.args = (cause + advice,)
            error._rerun = Rerun(self._plain, program, args, kwargs)
            raise
        self._seconds[traced] += time.perf_counter() - started
        return map_batches(itemgetter(0), result)

    def _faster(self, replayed: Program, call: Call) -> Program:
        """It is compiled once replaying it would have taken as long as that does."""
        if replayed not in self._seconds:
            steps = _most_operations(replayed.body)
            self._seconds[replayed] = steps * _SECONDS_TO_REPLAY_AN_OPERATION
        can_replay = not call.device.startswith(OPENCL)
        if can_replay and self._seconds[replayed] < _SECONDS_TO_COMPILE:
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
