"""The benchmark command checks and reports. Nothing here depends on a time."""

import sys

import pytest

from benchmarks import report
from benchmarks.__main__ import main
from benchmarks.devices import Cpu
from benchmarks.peers import with_numpy


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Cpu, "best_seconds", lambda self, call, budget: bool(call()) + 1
    )
    monkeypatch.setattr(Cpu, "peak_steps", 64)
    monkeypatch.setattr(Cpu, "settle", lambda self: None)

    def run(flags, folder="out"):
        quick = "--sizes 3 --dtypes float32 --megabytes 0.1 --seconds 0.001"
        main([*quick.split(), *flags.split(), "--out", str(tmp_path / folder)])
        return (tmp_path / folder / "table.md").read_text()

    return run


def test_every_contender_passes_its_check_and_is_timed(run, tmp_path):
    run("--workloads update kalman kalman_cov solve --peers into replay numpy")
    cells = report.read([tmp_path / "out"])
    assert len(cells) == 4
    for cell in cells.values():
        assert list(cell) == ["batchify", "into", "replay", "numpy"]
        assert [record.get("error") for record in cell.values()] == [None] * 4


def test_a_wrong_or_missing_peer_is_reported_and_skipped(run, monkeypatch):
    monkeypatch.setitem(with_numpy._VERSIONS, "update", lambda C, A, B: (A @ C, B @ C))
    monkeypatch.setitem(sys.modules, "benchmarks.peers.with_jax", None)
    table = run("--workloads update --peers numpy jax")
    assert "numpy, update, float32, n=3): AssertionError: differs from the" in table
    assert "jax, update, float32, n=3): ModuleNotFoundError" in table


def test_runs_merge_into_one_table(run, tmp_path):
    run("--workloads update --peers", "ours")
    run("--workloads update --peers numpy --no-batchify", "theirs")
    table = run(f"--merge {tmp_path / 'ours'} {tmp_path / 'theirs'}")
    assert "| batchify | NumPy |" in table
    assert "| `update`, float32 |" in (tmp_path / "out" / "summary.md").read_text()
