"""The inputs that the rows of the tables name."""

import numpy as np

COUNT = 11


def make_item(rng):
    def normal(*shape):
        return rng.normal(size=shape)

    def with_gaps():
        values = normal(2, 5)
        values[rng.integers(2), rng.integers(5, size=2)] = np.nan
        return values

    return {
        **{name: normal(4) for name in "xy"},
        **{name: normal(3) for name in "vw"},
        **{name: normal(3, 3) for name in "AB"},
        "M": normal(3, 4),
        "T": normal(2, 3, 4),
        "L": normal(40),
        "n": with_gaps(),
        "e": rng.permutation([np.nan, np.inf, -np.inf, -0.0, rng.normal()]),
        "f": normal(4).astype(np.float32),
        "F": normal(3, 3).astype(np.float32),
        "z": normal(4) + 1j * normal(4),
        "Z": normal(3, 3) + 1j * normal(3, 3),
        "c": (normal(4) + 1j * normal(4)).astype(np.complex64),
        "m": rng.random(4) < 0.5,
        "I": rng.integers(-3, 3, 4),
        "d": rng.integers(0, 4, 7),
        "i8": rng.integers(-128, 128, 4, np.int8),
        "u8": rng.integers(0, 256, 4, np.uint8),
        "u64": rng.choice(np.array([0, 1, 2, 2**63, 2**64 - 1], np.uint64), 4),
        "s": np.float64(rng.normal()),
        "k": np.int64(rng.integers(-3, 3)),
        "p": float(rng.normal()),
        "q": int(rng.integers(-3, 3)),
    }


_rng = np.random.default_rng(0)
ITEMS = [make_item(_rng) for _ in range(COUNT)]
