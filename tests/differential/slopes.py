"""Compares both modes of a random program's derivative with central differences."""

import numpy as np

from batchify import jvp, vjp
from tests.cases.ragged import Series
from tests.derivatives.oracle import floats_in, inner, noise_like, value_at
from tests.differential import forms, plain_loops
from tests.differential.sources import load
from tests.support.engines import items_of, to_numpy
from tests.support.oracle import parts_of

ITEMS = 3
STEP, TOLERANCE = 1e-6, 1e-4


def in_double(x, rng):
    """Also off the zeros and ones that were planted, since they lie on kinks."""
    if not floats_in(x):
        return x
    wide = np.asarray(x, np.promote_types(np.result_type(x), float))
    wide = np.where((wide == 0) | (wide == 1), rng.normal(size=wide.shape), wide)
    return type(x)(wide) if type(x) is float else wide[()]


def function_of(program):
    """From the inexact inputs and the others, to the inexact outputs."""
    source = f"{forms.PRELUDE}\n{program.source}".replace("np.float32", "np.float64")
    head, _, _ = source.rpartition("    return ")
    namespace = load(f"{head}    return [{', '.join(program.outputs)}]")
    pack, f = namespace["pack"], namespace["f"]
    names = [name for name, x in program.inputs.items() if floats_in(x)]

    def of_lists(point, rest):
        return floats_in(f(pack(**dict(zip(names, point, strict=True)), **rest)))

    return of_lists, names


def smooth_slopes(f, point, direction):
    """For each result: the slope, where differences can be trusted, and its scale.

    They must agree on both sides, which rules out kinks, and for two steps, which rules
    out the stairs of single precision: small integers still promote to that.
    """
    places = STEP * np.array([-37, -1, 0, 1, 37])
    ys = [value_at(f, point, direction, place) for place in places]
    found = []
    for values in zip(*ys, strict=True):
        steps = (np.diff(values, axis=0).T / np.diff(places)).T
        slope, wide = (steps[1] + steps[2]) / 2, (steps[0] + steps[3]) / 2
        doubt = np.maximum(abs(steps[1] - slope), abs(wide - slope))
        size, height = (
            np.abs(x).max(initial=1, where=np.isfinite(x)) for x in (slope, values[2])
        )
        found.append(
            (slope, doubt < TOLERANCE / 10 * (1 + abs(slope)), size + 1e-4 * height)
        )
    return found


def prepare(outline):
    program = outline.write()
    f, names = function_of(program)
    rng, arguments = np.random.default_rng(0), []
    for i in range(min(ITEMS, program.count)):
        given = {k: x[i] if type(x) is list else x for k, x in program.inputs.items()}
        arguments.append(([in_double(given.pop(name), rng) for name in names], given))
    return _prepare_at(f, arguments)


def prepare_plain_loops(source):
    """Off the quarters that these programs are made for, they are piecewise linear."""
    plain_loops.errors_of(source)
    g, rng = load(source.text)["f"], np.random.default_rng(source.seed)
    *stacks, series, counts, shared = plain_loops.arguments(source.seed)
    arguments = [
        ([x + rng.uniform(0, 0.25, x.shape) for x in point], rest)
        for *point, rest in zip(*stacks, zip(series, counts, strict=True), strict=True)
    ]

    def f(point, rest):
        return [1.0 * np.asarray(x) for x in numbers_in(g(*point, *rest, shared))]

    return _prepare_at(f, arguments, Series)


def numbers_in(struct):
    """Integers too: a number may be an int for some items, and a float for others."""
    if isinstance(struct, dict | tuple | list):
        return [x for part in parts_of(struct).values() for x in numbers_in(part)]
    return [struct]


def _prepare_at(f, arguments, column=list):
    """A check of the slopes of ``f(point, rest)`` on one engine."""
    rng, items, expected = np.random.default_rng(0), column(), []
    for point, rest in arguments:
        direction = [noise_like(rng, x) for x in point]
        try:
            with np.errstate(all="ignore"):
                found = smooth_slopes(lambda x, rest=rest: f(x, rest), point, direction)
        except (ArithmeticError, *plain_loops.ERRORS):
            continue
        weights = [noise_like(rng, slope) for slope, _, _ in found]
        items.append([point, rest, direction, [keep for _, keep, _ in found], weights])
        expected.append(found)

    def both_modes(item):
        point, rest, direction, keep, weights = item

        def kept(point):
            return [
                np.where(*pair, 0) for pair in zip(keep, f(point, rest), strict=True)
            ]

        return [*jvp(kept, (point,), (direction,)), vjp(kept, point)[1](weights)[0]]

    def check(engine):
        if not items:
            return 0, 0
        result, ok = engine.batched(both_modes, on_error="mask")(engine.pack(items))
        return _compare(f, items, expected, result, to_numpy(ok))

    return check


def _compare(f, items, expected, result, ok):
    """How many slopes were compared, and how many could be."""
    compared = total = 0
    rows = zip(items, expected, items_of(result), ok, strict=True)
    for (point, rest, direction, _, weights), found, results, ran in rows:
        values, pushed, pulled = results
        total += sum(keep.sum() for _, keep, _ in found)
        if not ran:
            continue
        # A derivative may be NaN where the code takes the root of zero, say.
        # Where rounding decides the value itself, the slopes are of different things.
        plain = value_at(lambda x, rest=rest: f(x, rest), point, direction, 0)
        same = map(np.isclose, values, plain)
        for got, is_same, (slope, keep, scale) in zip(pushed, same, found, strict=True):
            counts = keep & is_same & np.isfinite(got)
            np.testing.assert_allclose(got[counts], slope[counts], 0, TOLERANCE * scale)
            compared += counts.sum()
        with np.errstate(all="ignore"):
            forward, reverse = inner(weights, pushed), inner(pulled, direction)
        if np.isfinite(forward) and np.isfinite(reverse):
            scale = sum(scale * slope.size for slope, _, scale in found)
            np.testing.assert_allclose(reverse, forward, 0, 1e-6 * scale)
        elif all(np.isfinite(x).all() for x in point):
            compared -= sum(keep.sum() for _, keep, _ in found) * np.isfinite(forward)
    return int(compared), int(total)
