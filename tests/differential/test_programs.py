"""Random programs give the loop's result on every engine.

For a longer or another run, set FUZZ_PROGRAMS and FUZZ_SEED.
"""

import os

import hypothesis
import pytest
from hypothesis import Phase

from batchify import config
from batchify._backends.cpu.scalar_ops import OPERATIONS
from batchify._backends.cuda import expressions
from batchify._transforms.rewrites import RULES
from tests.differential.comparison import compare
from tests.differential.programs import programs
from tests.support import ENGINES

REPLAY, FUSED, CUDA_HOST = ENGINES[:3]
PROGRAMS = {
    "replay": 40,
    "fused": 16,
    "cuda-host": 8,
    "gpu-replay": 40,
    "gpu-fused": 24,
}


def search(check, count, seed=0, shrink=True):
    """Calls `check` on `count` programs, each with statements that are mostly new."""
    seen, shrinking = set(), False

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        deadline=None,
        database=None,
    )
    @hypothesis.given(programs())
    def run(program):
        nonlocal shrinking
        if not shrinking:  # Hypothesis makes runs of near copies.
            new = program.statements - seen
            hypothesis.assume(len(new) > max(2, len(program.statements) / 2))
            seen.update(new)
        try:
            check(program)
        except Exception:
            shrinking = True
            raise

    run()


def test_random_programs(engine, force):
    counts = []

    def check(program):
        force(program.team_size)
        counts.append(compare(engine, program))

    count = int(os.getenv("FUZZ_PROGRAMS", PROGRAMS[engine.name]))
    search(check, count, int(os.getenv("FUZZ_SEED", "0")))
    assert len(counts) == count
    compared, total = map(sum, zip(*counts, strict=True))
    assert compared > 0.9 * total


def _transposes_nothing(out, x, *, axes):
    return x if tuple(x.shape[axis] for axis in axes) == x.shape else None


@pytest.mark.parametrize(
    ("engine", "table", "name", "fault"),
    [
        (REPLAY, RULES, "transpose", _transposes_nothing),
        (FUSED, OPERATIONS, "subtract", lambda a, b: b - a),
        (CUDA_HOST, expressions._FLOAT, "subtract", "{1} - {0}"),
    ],
    ids=["pass", "LLVM", "CUDA"],
    indirect=["engine"],
)
def test_a_planted_fault_is_caught(engine, table, name, fault, monkeypatch, tmp_path):
    config.cache_dir = tmp_path  # No sound kernel is used, and no faulty one is kept.
    monkeypatch.setitem(table, name, fault)
    with pytest.raises(AssertionError, match=r"[Nn]ot equal|the loop gives"):
        search(lambda program: compare(engine, program), 50, shrink=False)


@pytest.mark.slow
def test_a_failure_shrinks_to_its_cause(monkeypatch):
    monkeypatch.setitem(RULES, "transpose", _transposes_nothing)
    with pytest.raises(AssertionError) as caught:
        search(lambda program: compare(REPLAY, program), 50)
    report = "\n".join(caught.value.__notes__)
    assert "1 items" in report
    assert 1 <= report.count("  # v") <= 2, report
