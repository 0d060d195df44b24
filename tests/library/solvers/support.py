"""Tables of functions that call SciPy, which run on the engines against the loop."""

import numpy as np
import pytest

import batchify
from tests.support import ENGINES, Each, columns, on_engine


def table(rows, quick=()):
    """Each row on each engine. All are slow but the `quick` pairs of their names."""
    return pytest.mark.parametrize(
        ("engine", "name"),
        [
            on_engine(engine, name, slow=(engine.name, name) not in quick)
            for name in rows
            for engine in ENGINES
        ],
        indirect=["engine"],
    )


def on_replay(*names):
    return [("replay", name) for name in names]


def uniform(*ranges, count=5):
    return columns(lambda rng: [float(rng.uniform(*each)) for each in ranges], count)


def normal(*shapes, count=5):
    return columns(lambda rng: [rng.normal(size=shape) for shape in shapes], count)


def refusal(f, *args):
    """The message with which `f` is refused."""
    packed = [batchify.Batched.from_list(x) if type(x) is Each else x for x in args]
    with pytest.raises(batchify.TraceError) as caught:
        batchify.batched(f, engine="replay")(*packed)
    return str(caught.value)


def central_differences(f, x, step=1e-5):
    """The Jacobian of `f`, which runs as plain SciPy, with the axis of `x` last."""
    x = np.asarray(x, float)
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(np.array(f(x + h)) - f(x - h)) / (2 * step) for h in moves]
    return np.stack(slopes, -1).reshape(slopes[0].shape + x.shape)
