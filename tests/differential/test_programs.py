"""A few random programs of each kind. ``python -m tests.differential`` runs many."""

import pytest

from batchify import config
from batchify._backends.c_like import expressions
from batchify._backends.cpu.scalar_ops import OPERATIONS
from batchify._transforms import branching, make_branches, simplify
from batchify._transforms.derivatives import jacobians, rules
from batchify._transforms.rewrites import RULES
from tests.differential import plain_loops
from tests.differential.kinds import KINDS, judge, shrink
from tests.support import ENGINES

REPLAY, FUSED, CUDA_HOST = ENGINES[:3]
# Of each kind, and so many more for each percent of its share. Other engines get fewer.
PROGRAMS = {"replay": (4, 1.5), "fused": (1, 0.5), "gpu-fused": (4, 1)}


def assert_agree(kind, seeds, engine):
    """Only aliases that differ between items may be refused, and only a few."""
    shares = []
    for seed in seeds:
        recipe = KINDS[kind].draw(seed)
        (verdict,) = judge(kind, recipe, [engine])
        if (kind, verdict.outcome) != ("aliases", "refused"):
            assert not verdict.cause, f"{kind} {seed}:\n{recipe}\n{verdict.report}"
        if verdict.cause or verdict.values:
            shares.append(verdict.compared / max(verdict.values, 1))
    assert sum(shares) > 0.8 * len(shares) >= 0.4 * len(seeds)


@pytest.mark.parametrize("kind", KINDS)
def test_random_programs(engine, kind):
    least, more = PROGRAMS.get(engine.name, (1, 0.1))
    count = least + int(more * KINDS[kind].share)
    first = 100 * ENGINES.index(engine)  # Each engine gets programs of its own.
    assert_agree(kind, range(first, first + count), engine)


def test_derivatives_with_real_branches_and_checkpoints(monkeypatch):
    """Tracing alone gives selects, and these loops would fit on a tape."""
    config.memory_budget = 4096
    monkeypatch.setattr(branching, "_STEPS_OF_A_COND", 0)
    monkeypatch.setattr(branching, "_STEPS_TO_MOVE_AN_ELEMENT", 0)
    monkeypatch.setattr(jacobians, "simplify", lambda g: make_branches(simplify(g)))
    assert_agree("derivatives", range(20, 32), REPLAY)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1056, 1791])
def test_loops_that_were_once_refused(engine, seed):
    assert_agree("loops", [seed], engine)


def test_items_fail_in_some_loops_and_not_in_most():
    sources = map(plain_loops.random_source, range(40))
    assert 5 <= sum(bool(plain_loops.errors_of(source)) for source in sources) <= 20


def _transposes_nothing(out, x, *, axes):
    return x if tuple(x.shape[axis] for axis in axes) == x.shape else None


def is_wrong(kind, recipe, engine):
    return judge(kind, recipe, [engine])[0].cause.startswith("AssertionError")


def first_wrong(kind, engine):
    recipes = map(KINDS[kind].draw, range(80))
    return next((recipe for recipe in recipes if is_wrong(kind, recipe, engine)), None)


@pytest.mark.parametrize(
    ("engine", "kind", "table", "name", "fault"),
    [
        (REPLAY, "arrays", RULES, "transpose", _transposes_nothing),
        (REPLAY, "derivatives", rules.RULES, "subtract", rules.RULES["add"]),
        (FUSED, "arrays", OPERATIONS, "subtract", lambda a, b: b - a),
        (CUDA_HOST, "arrays", expressions._FLOAT, "subtract", "{1} - {0}"),
    ],
    ids=["pass", "derivative", "LLVM", "CUDA"],
    indirect=["engine"],
)
def test_a_planted_fault_is_caught(
    engine, kind, table, name, fault, monkeypatch, tmp_path
):
    config.cache_dir = tmp_path  # No sound kernel is used, and no faulty one is kept.
    monkeypatch.setitem(table, name, fault)
    assert first_wrong(kind, engine)


def test_a_failure_shrinks_to_its_cause(monkeypatch):
    monkeypatch.setitem(RULES, "transpose", _transposes_nothing)
    recipe = first_wrong("arrays", REPLAY)
    report = str(shrink(recipe, lambda smaller: is_wrong("arrays", smaller, REPLAY)))
    assert report.startswith("1 items")
    assert 1 <= report.count("  # ") <= 2, report


@pytest.mark.slow
def test_the_command_resumes(run_python, tmp_path):
    for count in 3, 5:
        printed = run_python("-m", "tests.differential", count, "--log", tmp_path)
    assert len((tmp_path / "verdicts.jsonl").read_text().splitlines()) == 2 * 5
    assert ["replay", "total", "5"] in [row.split()[:3] for row in printed.split("\n")]
