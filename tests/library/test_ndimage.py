import numpy as np
import pytest
from scipy import ndimage

from batchify import TraceError
from tests.support import ENGINES, columns

ITEMS = columns(lambda rng: (rng.normal(size=(3, 5)), rng.normal(size=(2, 3))), 3)


def filters(mode):
    def f(x, w):
        options = {"mode": mode, "cval": 0.5}
        return [
            ndimage.convolve(x, w, origin=(-1, 1), **options),
            ndimage.correlate(x.astype(np.float32), w, **options),
            ndimage.convolve1d(x, w.ravel(), 0, origin=1, **options),
            ndimage.correlate1d(x, w[0], origin=-1, **options),
            ndimage.convolve(np.where(x > 1, np.nan, x)[0], [1, 0, 2], **options),
            ndimage.gaussian_filter1d(x, 1.0, **options),
        ]

    return f


@pytest.mark.parametrize("mode", ["mirror", "nearest", "wrap", "constant"])
def test_each_boundary(mode):
    ENGINES[0].assert_matches_loop(filters(mode), *ITEMS)


def test_every_engine(engine):
    engine.assert_matches_loop(filters("reflect"), *ITEMS)


def test_integers_are_refused():
    f = ENGINES[0].batched(lambda x: ndimage.convolve(x > 0, np.ones((1, 1))))
    with pytest.raises(TraceError, match=r"ndimage\.convolve is batched for real"):
        f(ENGINES[0].pack(ITEMS[0]))
