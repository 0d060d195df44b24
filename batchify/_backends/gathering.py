"""Runs chosen items of a batch on the host, in an order that keeps lanes busy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._config import config

Arrays = Sequence[NDArray[Any]]
Run = Callable[[int, Arrays, Arrays], bool]

_GATHERED_BYTES = 8 << 20
_ITEMS_IN_A_TILE = 16  # About.
# To gather this many bytes takes as long as a cheap step along a ragged array does.
_BYTES_PER_ROW = 2


def run_gathered(
    run: Run,
    items: NDArray[np.intp],
    inputs: Arrays,
    batched: Sequence[bool],
    outputs: Arrays,
) -> bool:
    """`run` on copies of those items, with their results put back in place."""
    room = min(_GATHERED_BYTES, config.memory_budget // 2)
    block = max(room // _bytes_of_an_item(inputs, batched, outputs), 1)
    alarm = False
    for start in range(0, len(items), block):
        chosen = items[start : start + block]
        pairs = zip(inputs, batched, strict=True)
        gathered = [x[chosen] if is_batched else x for x, is_batched in pairs]
        results = [np.empty((len(chosen), *x.shape[1:]), x.dtype) for x in outputs]
        alarm |= run(len(chosen), gathered, results)
        for output, result in zip(outputs, results, strict=True):
            output[chosen] = result
    return alarm


def run_by_length(
    run: Run,
    lengths: NDArray[np.int64],
    inputs: Arrays,
    batched: Sequence[bool],
    outputs: Arrays,
) -> bool:
    """`run` on ragged items, sorted if that saves more than to move them costs.

    A tile takes as long as its longest item.
    """
    count = len(lengths)
    if count >= 4 * _ITEMS_IN_A_TILE:
        longest = np.maximum.reduceat(lengths, np.arange(0, count, _ITEMS_IN_A_TILE))
        idle = longest.mean() - lengths.mean()
        if idle * _BYTES_PER_ROW > _bytes_of_an_item(inputs, batched, outputs) + 64:
            return run_gathered(run, np.argsort(-lengths), inputs, batched, outputs)
    return run(count, inputs, outputs)


def _bytes_of_an_item(inputs: Arrays, batched: Sequence[bool], outputs: Arrays) -> int:
    own = [x for x, is_batched in zip(inputs, batched, strict=True) if is_batched]
    return max(sum(x[:1].nbytes for x in (*own, *outputs)), 1)
