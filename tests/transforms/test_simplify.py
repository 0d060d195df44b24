import numpy as np
import pytest

from batchify._ir import format_graph
from batchify._transforms import count_flops, hoist_shared, simplify
from tests.transforms.graphs import Builder, assert_same_bits, operations, run

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0, np.inf, -np.inf, np.nan, 5e-324]


def test_two_solves_share_one_factorisation():
    b = Builder()
    a = b.take(3, 3)
    flipped = b.emit("transpose", b.emit("transpose", a, axes=(1, 0)), axes=(1, 0))
    graph = b.finish([b.emit_all("lu", a)[0], b.emit_all("lu", flipped)[1]])
    assert operations(simplify(graph)) == {"lu": 1}


@pytest.mark.parametrize(
    ("op", "number", "stays"),
    [
        ("multiply", 0.0, True),
        ("multiply", 1.0, False),
        ("add", 0.0, True),
        ("add", -0.0, False),
        ("subtract", 0.0, False),
        ("subtract", -0.0, True),
        ("divide", 1.0, False),
        ("divide", 3.0, True),
    ],
)
def test_only_exact_identities_go(op, number, stays):
    b = Builder()
    graph = b.finish([b.apply(op, b.take(2), number)])
    assert operations(simplify(graph)) == ({op: 1} if stays else {})


def test_constants_compare_by_their_bits():
    b = Builder()
    b.take()
    numbers = [0.0, -0.0, np.float32(0), 0, False, np.nan, np.nan, [0.0, -0.0]]
    graph = simplify(b.finish([b.constant(number) for number in numbers]))
    assert len(set(graph.outputs)) == len(numbers) - 1
    for output, number in zip(run(graph, np.zeros(1))[0], numbers, strict=True):
        assert_same_bits(output, np.array([number]))


def test_folding_makes_no_big_table():
    b = Builder()
    ramp = np.arange(1000.0)
    rows, columns = (
        b.emit("broadcast", b.constant(x), shape=(1000, 1000))
        for x in (ramp, ramp[:, None])
    )
    outputs = [
        b.emit("add", rows, columns),
        b.emit("exp", b.apply("multiply", rows, 1e-3)),
        b.emit("reshape", rows, shape=(10**6,)),
        b.constant(np.ones((1000, 1000))),
    ]
    graph = simplify(b.finish(outputs))
    assert operations(graph) == {"add": 1, "reshape": 1}
    assert max(n.outputs[0].size for n in graph.nodes if n.op == "constant") == 1000


def test_a_broadcast_value_is_computed_once():
    b = Builder()
    wide = b.emit("broadcast", b.take(3), shape=(50, 3))
    assert count_flops(simplify(b.finish([b.emit("exp", wide)]))) == 3


def test_unused_vectors_are_not_computed():
    b = Builder()
    graph = b.finish(b.emit_all("eigh", b.take(3, 3), vectors=True)[:1])
    assert simplify(graph).nodes[0].attrs == {"vectors": False}
    assert graph.nodes[0].attrs == {"vectors": True}


def test_a_check_is_never_dead_but_its_repeats_are():
    b = Builder()
    x, path = b.take(), b.take(dtype=bool)
    b.check(b.emit("bitwise_and", path, b.apply("less", x, 0)), "on a branch")
    b.check(b.apply("less", x, 0), "always")
    b.check(b.apply("less", x, 0), "again")
    b.check(b.emit("bitwise_and", b.emit("invert", path), b.apply("less", x, 0)))
    kept = [n.attrs["failure"] for n in simplify(b.finish([])).nodes if n.op == "check"]
    assert [failure.message for failure in kept] == ["on a branch", "always"]


def position_of_largest(b):
    return b.emit("reduce", b.take(4), kind="argmax", axes=(0,))


def sum_of_squares(b):
    x = b.take(4)
    return b.emit("reduce", b.emit("multiply", x, x), kind="sum", axes=(0,))


@pytest.mark.parametrize(
    ("make", "op", "number", "can_fire"),
    [
        (position_of_largest, "less", 0, False),
        (position_of_largest, "equal", 4, False),
        (position_of_largest, "equal", 3, True),
        (sum_of_squares, "less", 0, False),
        (sum_of_squares, "less_equal", 0, True),
        (lambda b: b.emit("absolute", b.take(dtype="int8")), "less", 0, True),
        (lambda b: b.apply("add", b.take(dtype="uint8"), 1), "equal", 0, True),
        (lambda b: b.apply("remainder", b.take(dtype="int64"), 5), "less", 0, False),
        (lambda b: b.apply("maximum", b.take(), -1), "less", -1, False),
    ],
)
def test_checks_that_cannot_fire_go(make, op, number, can_fire):
    b = Builder()
    b.check(b.apply(op, make(b), number))
    assert operations(simplify(b.finish([])))["check"] == can_fire


def test_a_loop_loses_invariants_and_unused_results():
    body = Builder()
    body.step()
    total, unused, feeder, fixed, x = (body.take() for _ in range(5))
    gain = body.emit("multiply", body.emit("exp", x), fixed)
    states = [
        body.emit("add", total, feeder),
        body.emit("sin", unused),
        body.emit("add", feeder, gain),
        fixed,
    ]
    b = Builder()
    start = b.take()
    results = b.scan(
        body.finish([*states, body.emit("cos", total)]),
        *[start] * 5,
        states=4,
        length=6,
    )
    graph = b.finish([results[0], results[3]])
    simple = simplify(graph)
    (loop,) = (node for node in simple.nodes if node.op == "loop")
    assert operations(loop.regions[0]) == {"add": 2}
    assert len(loop.outputs) == 3  # With its flag.
    data = np.linspace(0, 1, 5)
    assert_same_bits(np.array(run(simple, data)[0]), np.array(run(graph, data)[0]))


def test_shared_work_is_hoisted_and_views_stay():
    b = Builder()
    f, x, unused, q = (
        b.take(2, 2, batched=flag) for flag in (False, True, False, False)
    )
    square = b.emit("transpose", b.emit("matmul", f, f), axes=(1, 0))
    graph = b.finish([b.emit("add", b.emit("matmul", x, square), q), b.full(x, 1)])
    prelude, body = hoist_shared(graph)
    assert prelude.inputs == (f, unused, q)
    assert operations(prelude) == {"matmul": 1}
    assert operations(body) == {"transpose": 1, "matmul": 1, "add": 1}
    assert [value.batched for value in body.inputs] == [True, False, False]
    assert (count_flops(prelude), count_flops(body)) == (16, 20)


def random_node(b, rng, values):
    def choose(options):
        return options[rng.integers(len(options))]

    def like(x):
        same = [v for v in values if v.type == x.type]
        if rng.random() < 0.6:
            return choose(same)
        with np.errstate(all="ignore"):
            table = rng.choice(SPECIAL, choose([(), x.shape[-1:], x.shape])).astype(
                x.dtype
            )
        return b.emit("broadcast", b.constant(table), shape=x.shape)

    def some(n):
        return range(n)[rng.integers(n) :: choose([1, 1, 2, -1])] if n else range(0)

    x = choose(values[-6:])
    axis = int(rng.integers(max(x.ndim, 1)))
    arithmetic = [
        "add",
        "subtract",
        "multiply",
        "minimum",
        "maximum",
        "remainder",
        "less",
    ]
    binary = {"b": ["bitwise_and", "bitwise_or"], "f": [*arithmetic, "divide"]}
    options = [
        lambda: b.emit(choose(binary.get(x.dtype.kind, arithmetic)), like(x), x),
        lambda: b.emit(
            choose(binary.get(x.dtype.kind, ["equal", "less_equal"])), x, like(x)
        ),
        lambda: b.emit(
            "invert" if x.dtype == bool else choose(["negative", "absolute"]), x
        ),
        lambda: b.emit(
            "cast", x, dtype=np.dtype(choose("?fd" if x.dtype.kind == "f" else "?bld"))
        ),
        lambda: b.emit("select", b.emit("not_equal", like(x), like(x)), like(x), x),
        lambda: b.emit(
            "reshape", x, shape=choose([(x.size,), x.shape[::-1], (1, *x.shape)])
        ),
        lambda: b.emit("transpose", x, axes=tuple(rng.permutation(x.ndim).tolist())),
        lambda: b.emit("slice", x, ranges=tuple(map(some, x.shape))),
    ]
    if x.size < 40:
        wider = tuple(n if n != 1 else 3 for n in x.shape)
        options.append(
            lambda: b.emit("broadcast", x, shape=choose([wider, (2, *wider)]))
        )
    if x.ndim and 0 < x.size < 40:
        indices = b.constant(rng.integers(-1, 4, choose([(), (2,), (3,)])))
        kind = choose(["any", "all"] if x.dtype == bool else ["sum", "argmax"])
        options += [
            lambda: b.emit("concatenate", x, like(x), axis=axis),
            lambda: b.emit("gather", x, indices),
            lambda: b.emit("reduce", x, kind=kind, axes=(axis,)),
        ]
    return choose(options)()


def test_random_graphs_keep_their_bits():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        b = Builder()
        values = [b.take(2, 3), b.take(3, dtype="int8"), b.take(2, 3, batched=False)]
        for _ in range(25):
            values.append(random_node(b, rng, values))
        graph = b.finish(values[3:])
        inputs = (
            rng.choice(SPECIAL, (8, 2, 3)),
            rng.choice([-128, -1, 0, 1, 127], (8, 3)).astype("int8"),
            rng.choice(SPECIAL, (2, 3)),
        )
        before = format_graph(graph)
        results = [run(g, *inputs)[0] for g in (simplify(graph), graph)]
        assert format_graph(graph) == before
        for actual, expected in zip(*results, strict=True):
            assert_same_bits(actual, expected)
