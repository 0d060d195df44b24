import pytest


@pytest.mark.slow
def test_the_table_has_a_row_for_each_workload(capsys):
    pytest.importorskip("ml_dtypes")
    from benchmarks import halves

    halves.main(["--rounds", "1", "--scale", "0.001"])
    assert capsys.readouterr().out.count("times as fast") == 2 * len(halves.WORKLOADS)
