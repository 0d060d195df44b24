"""The oracle for derivatives: central differences of the plain function."""

import warnings

import numpy as np
import pytest

from batchify import jvp, vjp
from tests.support import ENGINES
from tests.support.engines import items_of
from tests.support.oracle import parts_of

# For a result in each precision: the step, and the error allowed beside its largest
# slope.
DOUBLE, SINGLE = (1e-5, 1e-6), (2e-3, 2e-3)


def quick_on(*names):
    """Runs a test on every engine, but on the others only with ``-m slow``."""
    rows = [
        pytest.param(
            engine,
            id=engine.name,
            marks=[pytest.mark.gpu] * (engine.device == "cuda")
            + [pytest.mark.slow] * (engine.name not in names),
        )
        for engine in ENGINES
    ]
    return pytest.mark.parametrize("engine", rows, indirect=True)


def floats_in(struct):
    """The real and complex leaves, in order."""
    if isinstance(struct, dict | tuple | list):
        return [x for part in parts_of(struct).values() for x in floats_in(part)]
    is_number = hasattr(struct, "dtype") or isinstance(struct, float | complex)
    return [struct] if is_number and np.result_type(struct).kind in "fc" else []


def noise_like(rng, x):
    real = rng.normal(size=np.shape(x))
    if np.iscomplexobj(x):
        real = real + 1j * rng.normal(size=np.shape(x))
    return np.asarray(real, np.result_type(x))


def value_at(f, point, direction, step):
    moved = [
        np.array(x + step * v) if isinstance(x, np.ndarray) else type(x)(x + step * v)
        for x, v in zip(point, direction, strict=True)
    ]
    with warnings.catch_warnings(action="ignore"):
        return floats_in(f(moved))


def slopes(f, point, direction, step=DOUBLE[0]):
    """Of each inexact leaf of ``f(point)``. The error falls as ``step ** 4``."""
    values = [value_at(f, point, direction, k * step) for k in (2, 1, -1, -2)]
    with np.errstate(all="ignore"):
        return [
            (8 * (np.asarray(b) - c) - (np.asarray(a) - d)) / (12 * step)
            for a, b, c, d in zip(*values, strict=True)
        ]


def inner(a, b):
    """The real inner product of two lists of arrays."""
    return sum(np.vdot(x, y).real for x, y in zip(a, b, strict=True))


class Probe:
    """Tries ``f(*arguments)`` by all inexact arguments, with a column for each.

    Each item gets a random direction and a random cotangent. Results that are not
    finite are not selected.
    """

    def __init__(self, f, *columns, name=None, constant=()):
        self._f, self._name = f, name or f.__name__
        self._varies = [
            i not in constant and bool(floats_in(column[0]))
            for i, column in enumerate(columns)
        ]
        rng = np.random.default_rng(0)
        made = [
            self._prepare(rng, arguments) for arguments in zip(*columns, strict=True)
        ]
        self.items, self._expected = zip(*made, strict=True)

    def _call(self, point, rest):
        remaining = iter(rest), iter(point)
        return self._f(*(next(remaining[varies]) for varies in self._varies))

    def _prepare(self, rng, arguments):
        pairs = list(zip(arguments, self._varies, strict=True))
        point, rest = ([x for x, v in pairs if v == side] for side in (True, False))
        direction, found = [noise_like(rng, x) for x in point], {}
        value = value_at(lambda x: self._call(x, rest), point, direction, 0)
        keep, expected = [], []
        for i, y in enumerate(value):
            step, tol = SINGLE if np.finfo(np.result_type(y)).bits == 32 else DOUBLE
            if step not in found:
                found[step] = slopes(
                    lambda x: self._call(x, rest), point, direction, step
                )
            keep.append(np.isfinite(y) & np.isfinite(found[step][i]))
            slope = np.where(keep[-1], found[step][i], 0)
            expected.append((slope, tol * np.abs(slope).max(initial=1)))
        return [
            point,
            rest,
            direction,
            keep,
            [noise_like(rng, y) for y in value],
        ], expected

    def both_modes(self, item):
        point, rest, direction, keep, weights = item

        def kept(point):
            pairs = zip(keep, floats_in(self._call(point, rest)), strict=True)
            return [np.where(*pair, 0) for pair in pairs]

        return [jvp(kept, (point,), (direction,))[1], vjp(kept, point)[1](weights)[0]]

    def compare(self, results):
        rows = zip(self.items, self._expected, results, strict=True)
        for (point, _, direction, _, weights), expected, (pushed, pulled) in rows:
            for i, (got, (slope, error)) in enumerate(
                zip(pushed, expected, strict=True)
            ):
                place = f"forward mode, result {i} of {self._name}"
                np.testing.assert_allclose(got, slope, 0, error, err_msg=place)
            pairs = zip(point, pulled, strict=True)
            np.testing.assert_allclose(
                inner([np.where(np.isfinite(x), g, 0) for x, g in pairs], direction),
                inner(weights, [slope for slope, _ in expected]),
                0,
                sum(error * slope.size for slope, error in expected),
                err_msg=f"reverse mode of {self._name}",
            )


def assert_match_differences(engine, *probes):
    """All of them in both modes. They share one kernel, since each takes a while."""

    def everything(items):
        return [p.both_modes(item) for p, item in zip(probes, items, strict=True)]

    items = [list(each) for each in zip(*(p.items for p in probes), strict=True)]
    results = items_of(engine.batched(everything)(engine.pack(items)))
    for probe, found in zip(probes, zip(*results, strict=True), strict=True):
        probe.compare(found)


def pulled_back(f):
    """A first derivative of `f` as a function, so that a `Probe` tries the second."""

    def first_derivative(*arguments):
        value, pull_back = vjp(lambda *x: floats_in(f(*x)), *arguments)
        weights = [
            np.cos(1 + np.arange(np.size(y))).reshape(np.shape(y)) for y in value
        ]
        return pull_back(weights)

    first_derivative.__name__ = f"the derivative of {f.__name__}"
    return first_derivative
