"""The structs that these tests share. A stored pickle refers to this module."""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.workloads import Bar, Foo, update

__all__ = ["Bar", "Foo", "Track", "make_bars", "make_ragged", "make_tracks", "update"]


@dataclass(frozen=True)
class Track:
    mean: np.ndarray
    weight: float
    hits: np.int32
    extras: dict
    sensor: str = "radar"
    order: int = field(default=2, metadata={"static": True})


def make_bars(count, n=3, dtype=np.float64):
    matrices = np.random.default_rng(0).normal(size=(count, 3, n, n)).astype(dtype)
    return [Bar(C, Foo(A, B)) for A, B, C in matrices]


def make_ragged(lengths):
    return [{"rows": np.full((n, 2), n, np.float32), "gain": n / 2} for n in lengths]


def make_tracks(count):
    return [
        Track(np.float32([i, -i]), i / 4, np.int32(i), {"seen": (i > 0, 1j * i)})
        for i in range(count)
    ]
