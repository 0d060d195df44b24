"""The passes change no result and no failure of nested loops with checks."""

import numpy as np

from batchify._backends.replay import evaluate_shared
from batchify._transforms import hoist_shared, resolve_failures, simplify
from tests.transforms.graphs import Builder, assert_same_bits, run


def pick(rng, options, count=None):
    if count is None:
        return options[rng.integers(len(options))]
    return [pick(rng, options) for _ in range(count)]


def grow(rng, b, values, depth):
    """Append int64 scalars to `values`."""
    values.append(b.constant(rng.integers(-1, 3)))
    for _ in range(rng.integers(2, 7)):
        x, y, z = pick(rng, values, 3)
        kind = rng.random()
        if kind < 0.15:
            b.check(b.apply("equal", x, rng.integers(-3, 8)), str(rng.integers(1000)))
        elif kind < 0.3:
            values.append(b.emit("select", b.emit("less", x, y), z, y))
        elif kind < 0.55 and depth:
            values += loop(rng, b, values, depth - 1)
        else:
            ops = [
                "add",
                "subtract",
                "multiply",
                "remainder",
                "floor_divide",
                "minimum",
            ]
            values.append(b.emit(pick(rng, ops), x, y))


def loop(rng, b, values, depth):
    body, counted = Builder(), rng.random() < 0.6
    first, captured = (pick(rng, values, rng.integers(0, 4)) for _ in range(2))
    inner = [body.step()] if counted else []
    inner += [body.take(dtype="int64") for _ in first]
    inner += [body.take(dtype="int64", batched=x.batched) for x in captured]
    grow(rng, body, inner, depth)
    state = pick(rng, inner, len(first))
    if not counted:
        graph = body.finish([body.emit("less", *pick(rng, inner, 2)), *state])
        running = b.emit("less", *pick(rng, values, 2))
        return b.emit_all("while", running, *first, *captured, body=graph, max_steps=3)[
            1:
        ]
    *last, stacked = b.scan(
        body.finish([*state, pick(rng, inner)]),
        *first,
        *captured,
        states=len(first),
        length=int(rng.integers(4)),
        reverse=rng.random() < 0.5,
    )
    return [*last, b.emit("reduce", stacked, kind="sum", axes=(0,))]


def test_random_loops():
    outcomes = set()
    for seed in range(200):
        rng, b = np.random.default_rng(seed), Builder()
        values = [b.take(dtype="int64", batched=flag) for flag in (True, True, False)]
        grow(rng, b, values, depth=2)
        graph = b.finish(values[-2:])
        each, shared = list(rng.integers(-4, 9, (2, 12))), [rng.integers(-4, 9)]

        plain, failures = resolve_failures(graph, "raise")
        expected, _ = run(plain, *each, *shared)
        simple, fewer = resolve_failures(simplify(graph), "raise")
        prelude, body = hoist_shared(simplify(simple))
        actual, _ = run(body, *each, *evaluate_shared(prelude, shared))

        assert_same_bits(np.array(actual[:2]), np.array(expected[:2]))
        ours, theirs = (
            [
                known[code - 1].message if code else ""
                for code in (results[2] if known else [0] * 12)
            ]
            for known, results in ((fewer, actual), (failures, expected))
        )
        assert ours == theirs, seed
        outcomes.add(len(set(theirs)))
    assert max(outcomes) > 2  # Some items of one batch failed in different ways.
