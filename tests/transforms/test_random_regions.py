"""Random graphs of loops, branches, updates and checks, on every engine.

Each is compared with a plain interpreter that runs one item at a time, with no pass.
The values are small whole numbers, so every result is exact.
"""

import os
from collections import Counter

import numpy as np
import pytest

from batchify._backends.cpu import CpuExecutable
from batchify._backends.cuda import CudaExecutable
from batchify._backends.opencl import OpenCLExecutable
from batchify._backends.replay import ReplayExecutable, evaluate_shared
from batchify._devices import on_device
from batchify._ir import (
    PathStep,
    as_slices,
    emit_cond,
    emit_loop,
    follow,
    format_graph,
    overwritten,
    verify,
)
from batchify._transforms import (
    branching,
    hoist_shared,
    hoisting,
    make_branches,
    resolve_failures,
    simplify,
    stack_rows,
)
from tests.support.engines import to_numpy
from tests.transforms.graphs import Builder

SHAPES = [(), (6,), (12, 6)]  # The last is large enough to be written in place.
COUNT = 19
GRAPHS = int(os.getenv("FUZZ_PROGRAMS", "0"))


@pytest.fixture(autouse=True)
def split_every_loop(monkeypatch):
    """These loops are too short for a shared part to be worth taking out."""
    monkeypatch.setattr(hoisting, "_is_worthwhile", lambda *_: True)


@pytest.fixture(autouse=True)
def branch_on_little(monkeypatch):
    monkeypatch.setattr(branching, "_STEPS_OF_A_COND", 4)
    monkeypatch.setattr(branching, "_STEPS_TO_MOVE_AN_ELEMENT", 0)


class Failed(Exception):
    pass


def apply(op, *xs, **attrs):
    match op:
        case "constant":
            return attrs["value"]
        case "cast":
            return xs[0].astype(attrs["dtype"])
        case "select":
            return np.where(*xs)
        case "broadcast":
            return np.broadcast_to(xs[0], attrs["shape"])
        case "reshape" | "transpose":
            return getattr(xs[0], op)(*attrs.values())
        case "slice":
            return xs[0][as_slices(attrs["ranges"])]
        case "gather":
            return xs[0][np.clip(xs[1], 0, len(xs[0]) - 1)]
        case "reduce":
            return xs[0].sum(attrs["axes"])
        case "update":
            x, part, *indices = xs
            numbered, x = np.arange(x.size).reshape(x.shape), x.copy()
            x.flat[follow(attrs["path"], apply, numbered, indices)] = part
            return x
    return getattr(np, op)(*xs)


def interpret(graph, inputs):
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        xs, attrs, results = [values[x] for x in node.inputs], node.attrs, []
        if node.op == "check":
            if xs[0]:
                raise Failed(attrs["failure"].message)
        elif node.op == "cond":
            results = interpret(node.regions[0 if xs[0] else 1], xs)
        elif node.op == "loop":
            n = attrs["carried"]
            state, stacked = xs[:n], [np.zeros(*y.type) for y in node.outputs[n:]]
            for step in range(attrs["steps"])[:: -1 if attrs["reverse"] else 1]:
                if state[0]:
                    given = [np.int64(step), *state[1:], *xs[n:]]
                    state = interpret(node.regions[0], given)
                    for rows in reversed(stacked):
                        rows[step] = state.pop()
            results = state + stacked
        else:
            results = [apply(node.op, *xs, **attrs)]
        values.update(zip(node.outputs, map(np.asarray, results), strict=True))
    return [values[value] for value in graph.outputs]


class Writer:
    """Grows an open graph. `values` are the floats in reach, the newest last."""

    def __init__(self, rng, values, depth, path=None):
        self.rng, self.values, self.depth, self.b = rng, list(values), depth, Builder()
        self.own, self.flags, self.path = [], [], path

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def value(self, shape, shared=False):
        found = [v for v in self.values if v.shape == shape]
        if shared or self.rng.random() < 0.15:
            found = [v for v in found if not v.batched] or found
        if not found:
            return self.b.emit("broadcast", self.value(()), shape=shape)
        return found[-1] if self.rng.random() < 0.5 else self.pick(found)

    def small(self, x):
        return self.b.apply("remainder", x, 13)

    def flag(self):
        new = self.b.emit("less", self.value(()), self.value(()))
        if self.flags and self.rng.random() < 0.4:
            old, op = self.pick(self.flags), self.pick(["and", "or", "not", "same"])
            if op in ("and", "or"):
                new = self.b.emit(f"bitwise_{op}", *self.pick([(old, new), (new, old)]))
            else:
                new = self.b.emit("invert", old) if op == "not" else old
        self.flags.append(new)
        return new

    def on_path(self, flag):
        return self.b.emit("bitwise_and", self.path, flag) if self.path else flag

    def index(self, shape=()):
        return self.b.emit("cast", self.value(shape), dtype=np.dtype("int64"))

    def place(self):
        """A path into the large array, and its indices."""
        rows = self.pick([range(2, 9), range(11, 0, -2), range(4, 5)])
        columns = self.pick([range(6), range(1, 3), range(5, 6)])
        gather, flip = PathStep("gather"), PathStep("transpose", (1, 0))
        cut = PathStep("slice", (rows, columns))
        flat = PathStep("reshape", (len(rows) * len(columns),))
        path = self.pick(
            [(cut,), (gather,), (gather, gather), (flip, gather), (cut, flat, gather)]
        )
        indices = [self.index() for step in path if step is gather]
        if indices and self.rng.random() < 0.2:
            indices[-1] = self.index((6,))
        return path, indices

    def grow(self, count):
        steps = [self.arithmetic] * 3 + [self.update] * 3 + [self.read] * 2
        steps += [self.choose, self.check, *[self.loop, self.cond] * 2 * self.depth]
        steps += [*[self.traced_branch] * 3, self.filling_loop] * self.depth
        for _ in range(count):
            new = self.pick(steps)()
            self.values += new
            self.own += [self.total(x) for x in new if x.shape != SHAPES[2]]

    def total(self, x):
        return self.small(self.b.emit("reduce", x, kind="sum", axes=(*range(x.ndim),)))

    def checksum(self):
        """Keeps most of the work alive, but not the large arrays' old versions."""
        total = self.value(())
        for x in self.own:
            total = self.b.emit("add", total, x)
        return self.small(total)

    def arithmetic(self):
        shape, shared = self.pick([(), (), (6,), *SHAPES]), self.rng.random() < 0.3
        op = self.pick(["add", "subtract", "multiply", "minimum"])
        operands = [self.value(shape, shared) for _ in range(2)]
        return [self.small(self.b.emit(op, *operands))]

    def update(self):
        x, (path, indices) = self.value(SHAPES[2]), self.place()
        old = follow(path, self.b.emit, x, indices)
        part = self.value(old.shape)
        if self.rng.random() < 0.5:
            part = self.small(self.b.emit("add", old, part))
        return [self.b.emit("update", x, part, *indices, path=path)]

    def read(self):
        x, (path, indices) = self.value(SHAPES[2]), self.place()
        part = follow(path, self.b.emit, x, indices)
        return [part, self.total(part)]

    def choose(self):
        yes, no = (self.value(shape) for shape in [self.pick(SHAPES)] * 2)
        flag = self.b.emit("broadcast", self.flag(), shape=yes.shape)
        return [self.b.emit("select", flag, yes, no)]

    def check(self):
        if self.rng.random() < 0.5:
            fails = self.b.apply("equal", self.value(()), self.rng.integers(13))
            self.b.check(self.on_path(fails), str(self.rng.integers(1000)))
        return []

    def shapes(self):
        return [self.pick([*SHAPES, SHAPES[2]]) for _ in range(self.rng.integers(1, 4))]

    def cond(self):
        shapes, sides = self.shapes(), []
        for _ in range(2):
            side = Writer(self.rng, self.values, self.depth - 1, self.path)
            side.grow(self.pick([0, 1, 4, 6]))
            sides.append(side.b.finish([*map(side.value, shapes), side.checksum()]))
        return emit_cond(self.b.emit_all, self.flag(), *sides)

    def traced_branch(self):
        """Both sides in a row, with their checks on their path, and then selects."""
        flag, shapes, sides = self.flag(), self.shapes(), []
        for taken in (flag, self.b.emit("invert", flag)):
            side = Writer(self.rng, self.values, self.depth - 1, self.on_path(taken))
            side.b, side.flags = self.b, self.flags
            side.grow(self.pick([0, 1, 3, 5]))
            sides.append([*map(side.value, shapes), side.checksum()])
            if self.rng.random() < 0.2:  # Later work repeats some of this side's.
                self.values = side.values
        return [
            self.b.emit("select", self.b.emit("broadcast", flag, shape=x.shape), x, y)
            for x, y in zip(*sides, strict=True)
        ]

    def filling_loop(self):
        """Reads and writes rows or columns of the large array, near a counter."""
        body = Writer(self.rng, self.values, 0, self.path)
        step, x, total = body.b.step(), body.b.take(*SHAPES[2]), body.b.take()
        stride, gather = self.pick([1, 1, -1]), PathStep("gather")
        flip, flat = PathStep("transpose", (1, 0)), PathStep("reshape", (12,))
        column, narrow = (
            PathStep("slice", (range(12), r)) for r in (range(2, 3), range(3))
        )
        late = PathStep("slice", (range(1, 12), range(6)))
        steps, paths = self.pick(
            [
                (
                    8,
                    [
                        (gather,),
                        (narrow, gather),
                        (column, flat, gather),
                        (late, gather),
                    ],
                ),
                (3, [(flip, gather)]),
            ]
        )

        def near(path, shift):
            start = 2 + shift + (steps - 1) * (stride < 0) - (path[0] is late)
            return body.b.apply("add", body.b.apply("multiply", step, stride), start)

        body.values.append(total)
        for _ in range(self.rng.integers(1, 4)):
            path = self.pick(paths)
            row = follow(path, body.b.emit, x, [near(path, self.rng.integers(-2, 2))])
            body.values.append(body.total(row))
            path = self.pick(paths)
            index = near(path, int(self.rng.random() < 0.1))
            old = follow(path, body.b.emit, x, [index])
            part = body.b.emit("broadcast", body.values[-1], shape=old.shape)
            part = self.pick([part, body.small(body.b.emit("add", old, part))])
            new = body.b.emit("update", x, part, index, path=path)
            flag = body.b.emit("broadcast", body.flag(), shape=x.shape)
            x = self.pick([new, new, body.b.emit("select", flag, new, x)])
            body.check()
        outputs = (
            body.b.constant(True),
            x,
            body.values[-1],
            *[total] * self.pick([0, 1]),
        )
        first = self.value(SHAPES[2]), self.value(())
        running, emit = self.b.constant(True), self.b.emit_all
        _, x, *rest = emit_loop(
            emit, running, first, body.b.finish(outputs), steps=steps
        )
        return [*map(self.total, rest), self.total(x), x]

    def loop(self):
        body = Writer(self.rng, self.values, self.depth - 1, self.path)
        counted = self.pick([1, 0])
        first = [self.value(s, self.rng.random() < 0.3) for s in self.shapes()]
        first.insert(0, self.value(()))
        body.values.append(body.b.emit("cast", body.b.step(), dtype=np.dtype(float)))
        body.values += [body.b.take(*x.shape, batched=x.batched) for x in first]
        body.grow(self.rng.integers(1, 7))
        state = [
            body.value(x.shape, not x.batched and self.pick([1, 0])) for x in first
        ]
        state[0] = body.checksum()
        going = [w.b.constant(True) if counted else w.flag() for w in (self, body)]
        _, *results = emit_loop(
            self.b.emit_all,
            going[0] if counted else self.on_path(going[0]),
            first,
            body.b.finish([going[1], *state, *[body.value(())] * counted]),
            steps=self.pick([0, 1, 3, 6, 6]),
            reverse=self.rng.random() < 0.3,
        )
        if counted:
            total = self.b.emit("reduce", results[-1], kind="sum", axes=(0,))
            results[-1] = self.small(total)
        return results


def random_case(seed):
    rng = np.random.default_rng(seed)
    writer = Writer(rng, [], depth=2)
    for batched in (False, True):
        writer.values += [writer.b.take(*s, batched=batched) for s in [(), *SHAPES]]
    inputs = [
        rng.integers(13, size=(COUNT,) * x.batched + x.shape).astype(float)
        for x in writer.values
    ]
    writer.grow(4)
    return writer.b.finish([*writer.values[-3:], writer.checksum()]), inputs


def prepared(graph):
    simple, failures = resolve_failures(
        make_branches(stack_rows(simplify(graph))), "raise"
    )
    prelude, body = hoist_shared(simplify(simple))
    verify(prelude), verify(body)
    return prelude, body, failures


def executable_for(engine, graph, team_size):
    if not engine.is_fused:
        return ReplayExecutable(graph, engine.device)
    if engine.name == "cuda-host":
        from tests.support.cuda_host import HostCudaExecutable

        return HostCudaExecutable(graph, team_size)
    if engine.name == "opencl":
        return OpenCLExecutable(graph)
    return (CpuExecutable if engine.device == "cpu" else CudaExecutable)(graph)


def assert_agrees(engine, seed):
    graph, inputs = random_case(seed)
    text = format_graph(graph)
    prelude, body, failures = prepared(graph)
    assert format_graph(graph) == text, "a pass changed its input"
    given = [*map(engine.array, inputs[4:]), *evaluate_shared(prelude, inputs[:4])]
    outputs = [engine.array(np.ones((COUNT, *y.shape), y.dtype)) for y in body.outputs]
    with on_device(engine.device if engine.name == "opencl" else "cpu"):
        executable_for(engine, body, [1, 4, 64, 6][seed % 4]).run(COUNT, given, outputs)
    outputs = list(map(to_numpy, outputs))
    for i in range(COUNT):
        code = outputs[-1][i] if failures else 0
        try:
            expected = interpret(graph, [*inputs[:4], *(x[i] for x in inputs[4:])])
        except Failed as failed:
            assert code and failures[code - 1].message == str(failed), (seed, i)
        else:
            assert not code, (seed, i)
            for output, wanted in zip(outputs, expected, strict=False):
                np.testing.assert_array_equal(output[i], wanted, f"{seed=}, item {i}")


def test_random_graphs(engine):
    quick = {"replay": 36, "fused": 9}.get(engine.name, 3)
    for seed in range(GRAPHS or quick):
        assert_agrees(engine, seed)


@pytest.mark.slow
def test_more_random_graphs(engine):
    for seed in range(1000, 1150):
        assert_agrees(engine, seed)


def test_the_graphs_reach_every_mechanism():
    seen = Counter()
    for seed in range(24):
        graph = random_case(seed)[0]
        prelude, body, _ = prepared(graph)
        seen["stacked"] += body.holds("concatenate")
        seen["new cond"] += body.holds("cond") and not graph.holds("cond")
        seen["shared loop"] += prelude.holds("loop")
        for node in body.walk():
            inner = (x.op for region in node.regions for x in region.walk())
            seen.update(f"{op} in {node.op}" for op in set(inner))
            seen[f"in place: {node.op}"] += bool(overwritten(node))
    in_place = "in place: loop", "in place: cond"
    nested = [
        f"{a} in {b}" for a in ("update", "loop", "cond") for b in ("loop", "cond")
    ]
    passes = "shared loop", "new cond", "stacked"
    assert all(seen[name] for name in (*passes, *nested, *in_place)), seen
