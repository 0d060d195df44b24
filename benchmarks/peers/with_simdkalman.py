"""simdkalman's two primitives, which take a model per series."""

from simdkalman import primitives

from benchmarks.cell import Entry
from benchmarks.peers import version_of


def kalman_filter(x, P, F, Q, H, R, zs):
    x = x[..., None]
    for z in zs.swapaxes(0, 1):
        x, P = primitives.predict(x, P, F, Q)
        x, P = primitives.update(x, P, H, R, z[..., None])
    return x[..., 0], P


def prepare(cell):
    function = version_of(cell, {"filter": kalman_filter})
    return Entry(lambda: function(*cell.batched))
