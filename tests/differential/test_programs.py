"""Random programs give the loop's result on every engine.

For a longer or another run, set FUZZ_PROGRAMS and FUZZ_SEED.
"""

import os
import random

import hypothesis
import pytest

from batchify import config
from batchify._backends.cpu.scalar_ops import OPERATIONS
from batchify._backends.cuda import expressions
from batchify._backends.cuda.planner import make_plan
from batchify._passes.rewrites import RULES
from tests.differential.comparison import compare, shrink
from tests.differential.programs import programs, write_program
from tests.support import ENGINES

REPLAY, FUSED, CUDA_HOST = ENGINES[:3]
PROGRAMS = {
    "replay": 60,
    "fused": 24,
    "cuda-host": 12,
    "gpu-replay": 40,
    "gpu-fused": 24,
}


@pytest.fixture
def check(engine, monkeypatch):
    """Compares one program, with its own number of CUDA threads for each item."""

    def check(program):
        with monkeypatch.context() as patch:
            if program.lanes:
                patch.setattr(
                    "batchify._backends.cuda.executable.choose_plan",
                    lambda graph, limit: make_plan(graph, program.lanes, limit),
                )
            try:
                return compare(engine, program)
            except Exception as error:
                smallest, error = shrink(engine, program, error)
                error.add_note(f"Shrunk to:\n{smallest}")
                raise error from None

    return check


def test_random_programs(engine, check):
    counts = []

    @hypothesis.seed(int(os.getenv("FUZZ_SEED", "0")))
    @hypothesis.settings(
        max_examples=int(os.getenv("FUZZ_PROGRAMS", PROGRAMS[engine.name])),
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        deadline=None,
        database=None,
    )
    @hypothesis.given(programs)
    def run(program):
        counts.append(check(program))

    run()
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
    with pytest.raises(AssertionError, match=r"Not equal|not equal"):
        for seed in range(50):
            compare(engine, write_program(random.Random(seed)))
