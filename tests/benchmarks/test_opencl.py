import pytest


@pytest.mark.slow
@pytest.mark.opencl
def test_each_workload_is_checked_and_timed(run_python):
    pytest.importorskip("mako")  # PyOpenCL's own reductions need it.
    options = [
        "--scale",
        "0.001",
        "--rounds",
        "1",
        "--dtypes",
        "float32",
        "--peers",
        "numpy",
    ]
    *_, kalman, error = run_python("-m", "benchmarks.opencl", *options).splitlines()
    assert "| NumPy |" in kalman
    assert "| PyOpenCL's arrays |" in error
