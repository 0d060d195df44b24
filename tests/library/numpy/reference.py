"""Updates docs/functions.md: ``python -m tests.library.numpy.reference``."""

import textwrap
from collections import defaultdict
from pathlib import Path

import batchify  # noqa: F401  (Fills the registry.)
from batchify._library.math_functions import TRACED_MATH
from batchify._tracing import registered

PAGE = Path(__file__).parents[3] / "docs" / "functions.md"
MARKER = "<!-- Generated below by `python -m tests.library.numpy.reference`. -->\n"
SECTIONS = {
    "numpy": "`numpy`",
    "numpy.ndarray": "Methods of arrays",
    "numpy.ufunc": "Methods of ufuncs",
}
NOT_LISTED = (
    "batchify.",
    "operator.",
    "builtins.",
    "numpy.flatiter",
    "ml_dtypes.",
    "scipy._",
)


def supported_names():
    names = {*registered(), *(f"{f.__module__}.{f.__name__}" for f in TRACED_MATH)}
    return sorted(name for name in names if not name.startswith(NOT_LISTED))


def render():
    """The page: its written part as it stands, then one list for each module."""
    by_module = defaultdict(list)
    for name in supported_names():
        module, _, function = name.rpartition(".")
        by_module[module].append(f"`{function}`")
    parts = [PAGE.read_text().partition(MARKER)[0] + MARKER]
    for module in [*SECTIONS, *sorted(by_module.keys() - SECTIONS.keys())]:
        listing = textwrap.fill(", ".join(by_module[module]), 88)
        parts.append(f"### {SECTIONS.get(module, f'`{module}`')}\n\n{listing}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
