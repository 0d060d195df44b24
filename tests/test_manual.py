"""Runs the code in the manual. A page's blocks run in order, as one script."""

import re
import runpy
from pathlib import Path

import pytest

import batchify

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "guide.md",
        "reference.md",
        "from-jax.md",
        "ragged.md",
        "derivatives.md",
        "dask.md",
        "statistics.md",
        "solvers.md",
        "rotations.md",
        "accumulation.md",
    ],
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    if page == "dask.md":
        pytest.importorskip("dask.array")
    text = (DOCS / page).read_text()
    code = "\n".join(
        re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    )
    assert "assert" in code
    script = tmp_path / "page.py"
    script.write_text(code)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))


def test_the_reference_names_everything_public():
    text = (DOCS / "reference.md").read_text()
    for owner in (batchify, batchify.Batched, batchify.config):
        for name in dir(owner):
            assert name.startswith("_") or re.search(rf"[`.]{name}\b", text), name
