"""What happens in IPython, run in a process of its own."""

import importlib.util
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

MODULE = """
from batchify import batched

OFFSET = {offset}

def helper(x):
    return x * {factor}

@batched(engine="replay")
def step(x):
    return helper(x) ** {power} + OFFSET
"""

SESSION = """
import os, sys
from pathlib import Path
from IPython.core.interactiveshell import InteractiveShell

shell, path = InteractiveShell.instance(), Path("edited.py")
sys.path.insert(0, ".")

def cell(code):
    shell.run_cell(code).raise_error()

def save(version, **values):
    path.write_text(sys.argv[1].format(**values))
    os.utime(path, (2e9 + version, 2e9 + version))

save(0, offset=0, factor=1, power=1)
cell("%load_ext autoreload")
cell("%autoreload 2")
cell("import edited; from edited import step; from batchify import Batched, batched")
cell("x, helper = Batched.from_list([2.0]), batched(edited.helper, engine='replay')")
for version, (offset, factor, power) in enumerate(eval(sys.argv[2]), 1):
    cell("print(step(x)[0], edited.step(x)[0], helper(x)[0])")
    save(version, offset=offset, factor=factor, power=power)
cell("print(step(x)[0], edited.step(x)[0], helper(x)[0])")
"""


def test_autoreload_reaches_a_function_imported_earlier(tmp_path, run_python):
    pytest.importorskip("IPython")
    edits = [(0, 3, 1), (0, 3, 2), (1, 3, 3), (1, 1, 2)]
    output = run_python("-c", SESSION, MODULE, repr(edits), IPYTHONDIR=str(tmp_path))
    expected = [
        "{0} {0} {1}".format((2.0 * factor) ** power + offset, 2.0 * factor)
        for offset, factor, power in [(0, 1, 1), *edits]
    ]
    assert output.splitlines() == expected


@pytest.mark.parametrize("name", ["tour", "nile"])
def test_the_example_notebooks_run_and_plot(name, tmp_path, monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ["nbclient", "nbformat"])
    for package in "ipykernel", "matplotlib", "statsmodels":
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    folder = {"metadata": {"path": ROOT / "examples"}}
    nbclient.NotebookClient(notebook, timeout=300, resources=folder).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    text = "".join(output.get("text", "") for output in outputs)
    assert {"tour": "In[7]:3, in log_volume", "nile": "-632.546"}[name] in text
    assert "Warning" not in text
