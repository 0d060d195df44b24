"""What every behavioural test uses: the engines, and the plain loop as the oracle."""

import pytest

from tests.support.engines import ENGINES, Engine, has_gpu, to_numpy, why_no_opencl
from tests.support.oracle import Each, assert_same, columns

__all__ = [
    "ENGINES",
    "Each",
    "Engine",
    "assert_same",
    "columns",
    "has_gpu",
    "on_engine",
    "slow",
    "to_numpy",
    "why_no_opencl",
]


def slow(*values):
    """A row of parameters that runs only with ``-m slow``."""
    return pytest.param(*values, marks=pytest.mark.slow)


def on_engine(engine, value, *, slow=False):
    """A row of parameters for a test that takes the `engine` fixture indirectly."""
    marks = [pytest.mark.gpu] * (engine.device == "cuda") + [pytest.mark.slow] * slow
    return pytest.param(engine, value, id=f"{engine.name}-{value}", marks=marks)
