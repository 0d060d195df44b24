import pytest

from tests.support import ENGINES


@pytest.fixture
def opencl():
    """The engine, for tests that run by default. Each must be marked ``opencl``."""
    return next(engine for engine in ENGINES if engine.device == "opencl")
