import numpy as np
import pytest

from batchify import Batched, Plan, batched, config
from tests.data.samples import make_bars, update


def test_figures(real_engine):
    config.threads = 2
    plan = real_engine.batched(update).explain(real_engine.pack(make_bars(1000, 4)))
    matrices = 1000 * 16 * 8
    assert isinstance(plan, Plan)
    assert plan.engine == real_engine.option
    assert plan.kernels == (1 if real_engine.is_fused else 2)
    assert plan.flops == 1000 * 2 * 2 * 4**3
    assert plan.bytes_moved == (5 if real_engine.is_fused else 6) * matrices
    scratch = plan.peak_bytes - 2 * matrices  # A tile for each thread.
    assert 0 <= scratch <= (matrices // 2 if real_engine.is_fused else 0)


def test_explain_runs_nothing_and_needs_no_gpu():
    countless = Batched.from_arrays(np.broadcast_to(np.eye(3), (10**12, 3, 3)))
    plan = batched(np.linalg.inv).explain(countless, device="cuda")
    assert (plan.engine, plan.kernels) == ("fused", 1)
    assert "__global__" in plan.source
    with pytest.raises(ValueError, match="A device is"):
        batched(np.linalg.inv).explain(countless, device="gpu")


def whiten(item, model, unused):
    root = np.linalg.cholesky(model["<cov>"] + np.eye(2))
    white = np.linalg.solve(root, item["x"]) if item["x"][0] < 9 else item["x"]
    return {"<b>": white, "id": item["id"]}


def test_text_and_html_say_what_happens_where():
    items = Batched.from_arrays({"x": np.ones((3, 2)), "id": np.arange(3)})
    plan = batched(whiten, engine="replay").explain(items, {"<cov>": np.eye(2)}, 1.0)
    text = " ".join(str(plan).split())
    reads, hoisted = text.split("Reads")[1].split("Hoisted")
    hoisted, per_item = hoisted.split("Replayed")
    assert reads == " item['x'] float64[2] per item model['<cov>'] float64[2,2] shared "
    assert "root = np.linalg.cholesky" in hoisted and "triangular_solve" not in hoisted
    assert "white = np.linalg.solve" in per_item and "triangular_solve" in per_item
    assert "LinAlgError: Matrix is not positive definite" in per_item
    assert "['id'] int64[] passed through from item['id']" in per_item
    page = plan._repr_html_()
    assert "&lt;cov&gt;" in page and "Generated code" in page
    assert "<cov>" not in page and "<b>" not in page
