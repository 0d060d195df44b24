"""batchify's own entries."""

import numpy as np

import batchify
from benchmarks.cell import Entry, computed_leaves, leaves


def _arrays(result):
    if isinstance(result, tuple):
        return [array for part in result for array in leaves(part.arrays)]
    return computed_leaves(result.arrays)


def _arguments(cell):
    return (*map(batchify.Batched.from_arrays, cell.batched), *cell.shared)


def call(cell, engine="auto", on_error=None):
    """On a GPU failures are masked by default: no peer waits to hear of them either."""
    on_error = on_error or ("mask" if cell.device.name == "cuda" else "raise")
    f = batchify.batched(cell.function, engine=engine, on_error=on_error)
    arguments = _arguments(cell)
    return Entry(
        lambda: f(*arguments),
        lambda result: _arrays(result[0] if on_error == "mask" else result),
        note=lambda: f.explain(*arguments).engine,
    )


def into(cell):
    """The default call, writing to an existing batch."""
    f = batchify.batched(cell.function)
    arguments = _arguments(cell)
    out = f(*arguments)
    for array in _arrays(out):
        _writable(array)[...] = np.nan
    return Entry(lambda: f.into(out, *arguments), lambda _: _arrays(out))


def _writable(array):
    view = array.view()
    if isinstance(view, np.ndarray):
        view.flags.writeable = True
    return view
