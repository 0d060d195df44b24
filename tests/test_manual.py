"""Runs the code in the manual. A page's blocks run in order, as one script."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import batchify
from tests import reference

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "guide.md",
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


@pytest.mark.parametrize("name", reference.PUBLIC)
def test_the_example_in_a_docstring_runs(name):
    text = inspect.getdoc(reference.PUBLIC[name])
    for package in re.findall(r">>> import (\w+)", text):
        pytest.importorskip(package)
    names = {"np": np, "batchify": batchify}
    names |= {name: getattr(batchify, name) for name in batchify.__all__}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert outcome.attempted and not outcome.failed


def test_the_reference_is_current():
    assert set(batchify.__all__) <= set(reference.PUBLIC)
    written = reference.PAGE.read_text("utf-8")
    assert written == reference.page(), "Run: python -m tests.reference"
