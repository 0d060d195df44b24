import pytest

from batchify._backends.cuda.planner import make_plan


@pytest.fixture
def force(monkeypatch):
    """Overrides the choice of lanes, and may shrink the card's shared memory."""

    def force(lanes, shared_limit=None):
        monkeypatch.setattr(
            "batchify._backends.cuda.executable.choose_plan",
            lambda graph, limit: make_plan(graph, lanes, shared_limit or limit),
        )

    return force
