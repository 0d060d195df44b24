"""The benchmarks of loops check and report. Nothing here depends on a time."""

from importlib.util import find_spec

import pytest

from benchmarks import accumulation, control_flow, uneven

QUICK = ["--scale", "0", "--repeats", "1", "--tables"]


@pytest.mark.parametrize(
    "table",
    [
        name if name == "histograms" else pytest.param(name, marks=pytest.mark.slow)
        for name in [*control_flow.TABLES, "first_calls"]
    ],
)
def test_every_row_passes_its_check_and_is_timed(table, capsys):
    control_flow.main([*QUICK, table])
    rows = [line for line in capsys.readouterr().out.splitlines() if "|" in line][2:]
    assert len(rows) >= 2
    assert all(float(row.split("|")[-2].replace(",", "")) >= 0 for row in rows)


def test_a_wrong_result_is_not_timed(monkeypatch):
    real = control_flow.batched
    monkeypatch.setattr(
        control_flow, "batched", lambda f, **options: real(lambda *xs: f(*xs) + 1)
    )
    with pytest.raises(AssertionError, match="Not equal"):
        control_flow.main([*QUICK, "histograms"])


@pytest.mark.slow
def test_uneven_loops_agree_with_each_peer(capsys):
    peers = [name for name in ("Numba", "JAX") if find_spec(name.lower())]
    uneven.main(["--scale", "0.01", "--rounds", "1", "--peers", *peers])
    assert capsys.readouterr().out.count("\n| ") == 5


@pytest.mark.slow
def test_accumulation_agrees_with_each_peer(capsys):
    for peer in "numba", "jax":
        pytest.importorskip(peer)
    accumulation.main(["--items", "1000", "--rounds", "1", "--only", "32"])
    assert "| Particles to a 32³ grid |" in capsys.readouterr().out
