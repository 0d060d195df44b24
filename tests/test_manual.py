"""Runs the code in the manual and in the public docstrings.

A page's Python blocks run in order, as one script. A text block right after one is what
it must print, where ``...`` stands for anything.
"""

import doctest
import importlib.util
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import batchify
from tests import reference

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
NOT_INSTALLED = [name for name in ["torch"] if not importlib.util.find_spec(name)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, capsys):
    blocks = [
        (code, shown)
        for code, shown in BLOCK.findall(page.read_text("utf-8"))
        if not any(f"import {name}" in code for name in NOT_INSTALLED)
    ]
    script = tmp_path / "page.py"
    script.write_text("print(end='\\f')\n".join(code for code, _ in blocks), "utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))

    outputs = capsys.readouterr().out.split("\f")
    for (code, shown), printed in zip(blocks, outputs, strict=True):
        matches = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
        assert matches, f"{code}\nprints:\n{printed}"


def _text_of(pattern):
    return "".join(path.read_text("utf-8") for path in ROOT.glob(pattern))


def test_the_pages_that_the_package_cites_exist():
    cited = set(re.findall(r"docs/[\w-]+\.md", _text_of("batchify/**/*.py")))
    assert cited and [page for page in cited if not (ROOT / page).exists()] == []


def test_a_block_that_does_not_run_quotes_the_package():
    quotes = re.findall(r"^```py\n(.*?)^```", _text_of("docs/*.md"), re.S | re.M)
    lines = [line.strip() for line in "".join(quotes).splitlines()]
    package = _text_of("batchify/**/*.py")
    assert lines and [line for line in lines if line not in package] == []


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
