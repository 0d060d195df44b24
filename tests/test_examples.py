import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from batchify import Batched

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_update(run_python, device):
    output = run_python(EXAMPLES / "update.py", "--items", 1000, "--device", device)
    assert "All 1,000 items match the plain loop." in output


def test_the_nile_fit_finds_the_published_variances(run_python, device):
    output = run_python(EXAMPLES / "nile.py", "--device", device)
    noise, drift, best = map(float, re.findall(r": (-?[0-9.]+)$", output, re.MULTILINE))
    assert "1,000,000 models" in output
    assert noise == pytest.approx(15099, abs=10_000 / 999)
    assert drift == pytest.approx(1469.1, abs=2_500 / 999)
    assert best == pytest.approx(-632.5456, abs=1e-4)


def test_the_nile_likelihood(engine):
    nile = runpy.run_path(str(EXAMPLES / "nile.py"))
    f, flow = nile["log_likelihood"], nile["load_flow"]()
    assert (len(flow), flow[0], flow[-1]) == (100, 1120, 740)
    result = engine.batched(f)(engine.wrap(np.array([15099.0])), 1469.1, flow)
    assert isinstance(result, Batched)
    assert result[0] == pytest.approx(f(15099.0, 1469.1, flow), abs=1e-9)
    assert result[0] == pytest.approx(-632.5456, abs=1e-4)
