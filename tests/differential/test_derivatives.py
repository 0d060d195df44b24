"""The derivatives of random programs match central differences of the plain function.

For a longer or another run, set FUZZ_PROGRAMS and FUZZ_SEED.
"""

import os
import warnings

import hypothesis
import numpy as np
import pytest

from batchify import config, jvp, vjp
from batchify._transforms import branching, make_branches, simplify
from batchify._transforms.derivatives import jacobians, rules
from tests.cases.ragged import Series
from tests.derivatives.oracle import floats_in, inner, noise_like, value_at
from tests.differential import forms, test_plain_loops
from tests.differential.test_programs import REPLAY, search
from tests.support.engines import items_of
from tests.support.oracle import parts_of

PROGRAMS = {"replay": 8, "fused": 2, "cuda-host": 1, "gpu-replay": 12, "gpu-fused": 8}
PLAIN_LOOPS = {"replay": 3, "fused": 1, "gpu-fused": 4}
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
    namespace = {}
    source = f"{forms.PRELUDE}\n{program.source}".replace("np.float32", "np.float64")
    head, _, _ = source.rpartition("    return ")
    exec(f"{head}    return [{', '.join(program.outputs)}]", namespace)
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


def compare(engine, program):
    f, names = function_of(program)
    rng, arguments = np.random.default_rng(0), []
    for i in range(min(ITEMS, program.count)):
        given = {k: x[i] if type(x) is list else x for k, x in program.inputs.items()}
        arguments.append(([in_double(given.pop(name), rng) for name in names], given))
    return compare_at(engine, f, arguments)


def compare_at(engine, f, arguments, column=list):
    """How many slopes of ``f(point, rest)`` were compared, and how many could be."""
    rng, items, expected = np.random.default_rng(0), column(), []
    for point, rest in arguments:
        direction = [noise_like(rng, x) for x in point]
        try:
            with np.errstate(all="ignore"):
                found = smooth_slopes(lambda x, rest=rest: f(x, rest), point, direction)
        except (ArithmeticError, *test_plain_loops.ERRORS):
            continue
        weights = [noise_like(rng, slope) for slope, _, _ in found]
        items.append([point, rest, direction, [keep for _, keep, _ in found], weights])
        expected.append(found)
    if not items:
        return 0, 0

    def both_modes(item):
        point, rest, direction, keep, weights = item

        def kept(point):
            return [
                np.where(*pair, 0) for pair in zip(keep, f(point, rest), strict=True)
            ]

        return [*jvp(kept, (point,), (direction,)), vjp(kept, point)[1](weights)[0]]

    result, ok = engine.batched(both_modes, on_error="mask")(engine.pack(items))
    compared = total = 0
    rows = zip(items, expected, items_of(result), ok.tolist(), strict=True)
    for (point, rest, direction, _, weights), found, (
        values,
        pushed,
        pulled,
    ), ran in rows:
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
    return compared, total


def compare_many(engine, count, seed, force=None):
    counts = []

    def check(program):
        # Both derivatives of a large program can take a minute to compile.
        items = (x[0] if type(x) is list else x for x in program.inputs.values())
        is_small = max(map(np.size, items)) <= (25 if engine.is_fused else 100)
        hypothesis.assume(is_small or "FUZZ_PROGRAMS" in os.environ)
        if force:
            force(program.team_size)
        with warnings.catch_warnings(action="ignore"):
            counts.append(compare(engine, program))

    count = int(os.getenv("FUZZ_PROGRAMS", count))
    search(check, count, int(os.getenv("FUZZ_SEED", seed)))
    shares = [compared / total for compared, total in counts if total]
    assert len(shares) > count / 2
    assert np.mean(shares) > 0.85


def test_random_programs(engine, force):
    compare_many(engine, PROGRAMS[engine.name], 0, force)


def test_random_programs_with_real_branches_and_checkpoints(monkeypatch):
    """Tracing alone gives selects, and these loops would fit on a tape."""
    config.memory_budget = 4096
    monkeypatch.setattr(branching, "_STEPS_OF_A_COND", 0)
    monkeypatch.setattr(branching, "_STEPS_TO_MOVE_AN_ELEMENT", 0)
    monkeypatch.setattr(jacobians, "simplify", lambda g: make_branches(simplify(g)))
    compare_many(REPLAY, 4, 1)


@test_plain_loops.seeds(PLAIN_LOOPS)
def test_random_plain_loops(engine, seed):
    """Off the quarters that these programs are made for, they are piecewise linear."""
    source, g, (*stacks, series, counts, shared), _ = test_plain_loops.program(seed)
    rng = np.random.default_rng(seed)
    arguments = [
        ([x + rng.uniform(0, 0.25, x.shape) for x in point], rest)
        for *point, rest in zip(*stacks, zip(series, counts, strict=True), strict=True)
    ]

    def f(point, rest):
        return [1.0 * np.asarray(x) for x in numbers_in(g(*point, *rest, shared))]

    compared, total = compare_at(engine, f, arguments, Series)
    assert compared > 0.9 * total > 0, source


def numbers_in(struct):
    """Integers too: a number may be an int for some items, and a float for others."""
    if isinstance(struct, dict | tuple | list):
        return [x for part in parts_of(struct).values() for x in numbers_in(part)]
    return [struct]


def test_a_planted_fault_is_caught(monkeypatch):
    monkeypatch.setitem(rules.RULES, "subtract", rules.RULES["add"])
    with pytest.raises(AssertionError, match="Not equal"):
        search(lambda program: compare(REPLAY, program), 50, shrink=False)
