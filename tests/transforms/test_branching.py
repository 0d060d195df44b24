"""The costly sides of branches become ``cond`` nodes, and cheap ones stay blended."""

import numpy as np
import pytest
from scipy.linalg import expm

from batchify import Batched, batched, scan, while_loop
from batchify._backends.cpu.usage import count_steps
from batchify._ir import verify
from batchify._kernel import Schedule, lower
from batchify._transforms import make_branches
from tests.cases.ragged import Series
from tests.support import Each
from tests.transforms.graphs import Builder

rng = np.random.default_rng(0)
MATRICES, VECTORS = Each(rng.normal(size=(11, 3, 3))), Each(rng.normal(size=(11, 3)))


def program_of(f, *args):
    given = [
        Batched.from_list(x, ragged=getattr(x, "ragged", False))
        if isinstance(x, Each)
        else x
        for x in args
    ]
    return batched(f)._prepare("explain", tuple(given), {})[0]


def depths(graph, op, depth=0):
    """For each `op`, inside how many branches it is."""
    found = []
    for node in graph.nodes:
        found += [depth] * (node.op == op)
        for region in node.regions:
            found += depths(region, op, depth + (node.op == "cond"))
    return found


def require(condition):
    if not condition:
        raise ValueError


def fallback(a, b):
    return np.linalg.pinv(a) @ b if a[0, 0] > 0 else a @ b


def where_with_a_late_condition(a, b):
    values = np.exp(np.sin(a) @ np.cos(a)) @ b
    return np.where(b.sum() > 0, values, b)


def elif_chain(a, b):
    if b[0] > 0.5:
        return a @ b
    if b[1] > 0.5:
        return 2 * b
    return np.linalg.eigvalsh(a @ a.T) if b[2] > 0 else -b


def either_and_both(a, b):
    taken = (b[0] > 0) & ~((b[1] > 1) | (b[2] > 1))
    return np.linalg.pinv(a)[0] if taken else b


def only_asserted(a, b):
    if b[0] > 0:
        require(np.linalg.svdvals(a)[0] < 100)
    return 2 * b


def twice_on_one_flag(a, b):
    flag = b[0] > 0
    b = np.where(flag, np.linalg.eigvalsh(a + a.T), b)
    return np.where(flag, np.linalg.eigvalsh(a @ a.T + b.sum()), b)


def exponential(a, b):
    return expm(a) @ b if b[0] > 0 else b


def endless_for_the_others(a, b):
    if b[0] > 0:
        return while_loop(lambda x: x < 9, lambda x: x + b[0], 0.0, max_steps=2**62)
    return b[0]


def counted_loop_that_checks(a, b):
    def step(total, row):
        require(b[0] + abs(row[0]) > 0)
        return total + np.sqrt(b[0]) * row, None

    return scan(step, b, a)[0] if b[0] > 0 else b


def inside_a_loop(a, b):
    def step(x, row):
        return (np.linalg.pinv(a + row) @ x if x @ row > 0 else x + row), None

    return scan(step, b, a)[0]


COSTLY = {
    fallback: "svd",
    where_with_a_late_condition: "sin",
    elif_chain: "eigh",
    either_and_both: "svd",
    only_asserted: "svd",
    twice_on_one_flag: "eigh",
    exponential: "loop",
    endless_for_the_others: "loop",
    counted_loop_that_checks: "loop",
    inside_a_loop: "svd",
}


@pytest.mark.parametrize("f", COSTLY)
def test_a_costly_side_can_be_skipped(f):
    found = depths(program_of(f, MATRICES, VECTORS).body, COSTLY[f])
    assert found and all(found)


def test_costly_branches_match_the_loop(engine):
    def all_of_them(a, b):
        return [np.where(b[2] > -1, f(a, b), 0) for f in COSTLY]

    engine.assert_matches_loop(all_of_them, MATRICES, VECTORS)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: b if b[0] > 0 else -b,
        lambda a, b: a @ b if b[0] > 0 else b,
        lambda a, b: np.sin(b[0]) / b[0] if abs(b[0]) > 1e-8 else 1.0,
        lambda a, b: np.tile(a, 50) * 2 + 1 if b[0] > 0 else np.tile(a, 50),
        lambda a, b: np.where(b > 0, np.linalg.svdvals(a), b),
    ],
)
def test_a_cheap_side_stays_blended(f):
    assert not program_of(f, MATRICES, VECTORS).body.holds("cond")


def test_shared_work_under_a_branch_still_runs_once(engine):
    def f(a, b, F):
        if b[0] > 0:
            P = scan(
                lambda P, _: (F @ P @ F.T / 9 + np.eye(3), None), np.eye(3), length=5
            )[0]
            return np.linalg.pinv(a + np.linalg.inv(P)) @ b
        return b

    args = MATRICES, VECTORS, np.eye(3) + 1
    body = program_of(f, *args).body
    assert depths(body, "svd") == [1]
    assert not body.holds("lu") and not body.holds("loop")
    engine.assert_matches_loop(f, *args)


def test_the_first_failure_is_reported(engine):
    def f(a, b):
        if b[0] > 0:
            b = np.linalg.cholesky(a @ a.T + b[1] * np.eye(3)) @ np.tanh(np.exp(a[0]))
        require(b[2] > 0)
        return np.linalg.pinv(a) @ b if b[1] > 0 else b

    for items in (slice(None), slice(2, None), slice(5, None)):
        args = Each(MATRICES[items]), Each(VECTORS[items])
        engine.assert_matches_loop(f, *args, fails=True)


def test_ragged_work_under_a_branch(engine):
    def f(y, b):
        scaled = y * np.linalg.svdvals(np.outer(b, b))[0] if b[1] > 0 else y
        return scaled, np.exp(scaled).sum() if b[0] > 0 else b[0]

    series = Series(rng.normal(size=n) / 9 for n in range(11))
    engine.assert_matches_loop(f, series, VECTORS)


def written(out, k, v):
    out = out.copy()
    out[k] += v
    out[k + 1] -= out[k]
    return out


def nested_writes(out, k, v):
    inner = written(out, k, v)
    inner = np.where(v[1] > 0, written(inner, k + 2, v), written(inner, k + 1, -v))
    return np.where(v[0] > 0, inner, np.where(v[2] > 0, written(out, 0, v), out))


def loop_that_writes(out, k, v):
    inner = scan(lambda x, j: (written(x, k + j, v), None), out, np.arange(2))[0]
    return np.where(v[0] > 0, inner, out)


def writes_after_a_break(out, k, v):
    out = written(out, k, v)
    return np.where(v[0] > 0, out, written(out, k + 1, out[k]))


@pytest.mark.parametrize(
    "write", [nested_writes, loop_that_writes, writes_after_a_break]
)
class TestWritesUnderBranches:
    STEPS = 6

    def filler(self, write, rows):
        def step(state, k):
            out, v = state
            return (write(out, k, v), np.roll(v, 1)), None

        return lambda v: scan(step, (np.ones((rows, 3)), v), np.arange(self.STEPS))[0]

    def test_match_the_loop(self, engine, write):
        engine.assert_matches_loop(self.filler(write, 30), VECTORS)

    def test_do_not_grow_with_the_array(self, write):
        def steps(rows):
            body = program_of(self.filler(write, rows), VECTORS).body
            return count_steps(lower(body, Schedule(100)).body)

        # A copy in each step would load and store each element that many times.
        assert (steps(2000) - steps(1000)) / (1000 * 3) < 2 * self.STEPS


def test_nested_branches_write_into_a_shared_array(engine):
    def f(v, start):
        return nested_writes(start, np.argmax(v), v)

    engine.assert_matches_loop(f, VECTORS, rng.normal(size=(30, 3)))


def test_a_long_chain_of_branches_needs_no_deep_recursion():
    b = Builder()
    x, a = b.take(), b.take(4, 4)
    result = b.emit("matmul", a, a)
    for limit in range(1200):
        flag = b.emit("broadcast", b.apply("less", x, limit), shape=a.shape)
        result = b.emit("select", flag, b.apply("power", a, limit + 3), result)
    branched = make_branches(b.finish([result]))
    verify(branched)
    assert max(depths(branched, "matmul")) > 1
    assert len(depths(branched, "power")) == 1200
