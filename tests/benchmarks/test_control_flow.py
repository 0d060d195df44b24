"""The control-flow benchmark checks and reports. Nothing here depends on a time."""

import pytest

from benchmarks import control_flow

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
