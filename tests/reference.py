"""Writes docs/reference.md from the public docstrings: ``python -m tests.reference``.

The page is kept in the repository, so that it can be read without building the site.
"""

import inspect
import re
import textwrap
from pathlib import Path

import batchify
from batchify import Batched

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """\
<!-- Generated from the docstrings. Change those, and run: python -m tests.reference -->

# Reference

This page has the docstring of every public name, so `help(batched)` or `batched?` in a
notebook shows the same text. The examples assume these imports:

```python
import numpy as np

import batchify
from batchify import *
```"""


def _members(prefix, cls):
    return {
        f"{prefix}.{name}": getattr(cls, name) for name in vars(cls) if name[0] != "_"
    }


def _named(*names):
    return {name: getattr(batchify, name) for name in names}


SECTIONS = {
    "Batching a function": {
        **_named("batched"),
        **_members("f", type(batchify.batched(abs))),
        **_named("Plan", "vmap"),
    },
    "Batches": {
        **_named("Batched"),
        **_members("Batched", Batched),
        **_named("register_struct"),
    },
    "Derivatives": {
        **_named("grad", "value_and_grad", "jacobian", "hessian", "jvp", "vjp"),
        **_named("stop_gradient", "custom_jvp"),
        **_members("custom_jvp", batchify.custom_jvp),
        "batchify.torch.vmap": batchify.torch.vmap,
    },
    "Explicit loops": _named("scan", "while_loop"),
    "Errors and settings": {
        **_named("BatchError"),
        **_members("BatchError", batchify.BatchError),
        **_named("TraceError", "BatchedMatrix", "config"),
    },
}
PUBLIC = {name: obj for names in SECTIONS.values() for name, obj in names.items()}


def _title(name):
    """Anchors ignore case, so `Batched` needs a title that `batched` has not."""
    return "Batched[T]" if name == "Batched" else name


def _link(name):
    anchor = re.sub(r"\W", "", _title(name).lower())
    return f"[`{name}`](#{anchor})"


def _prose(text, own_name):
    """Links public names and pages, and gives code Markdown's single backticks."""

    def code(match):
        ticks, name = match.groups()
        is_link = ticks == "`" and name in PUBLIC and name != own_name
        return _link(name) if is_link else f"`{name}`"

    def page_link(match):
        title = (PAGE.parent / match[1]).read_text("utf-8").partition("\n")[0]
        return f"[{title.removeprefix('# ')}]({match[1]})"

    text = re.sub(r"(``?)([^`]+)\1", code, text)
    return re.sub(r"docs/([\w-]+\.md)", page_link, text)


def _entries(text, own_name):
    """Turns NumPy's ``name : type`` lines and their indented texts into a list."""
    for head, body in re.findall(r"^(\S.*)((?:\n +.*)*)", text, re.MULTILINE):
        name, _, kind = head.partition(" : ")
        label = f"`{name}`" + f" ({kind})" * bool(kind) + ":" * bool(body)
        yield f"- {label}" + _prose(body.replace("\n    ", "\n  "), own_name)


def _paragraphs(text, own_name):
    for part in text.split("\n\n"):
        is_code = part.startswith(">>>")
        yield f"```pycon\n{part}\n```" if is_code else _prose(part, own_name)


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    text = f"{name}{inspect.Signature(bare)}".replace("'", '"')
    return textwrap.fill(text, 76, subsequent_indent=" " * (len(name) + 1))


def _entry(name, obj):
    yield f"### `{_title(name)}`"
    if inspect.isfunction(obj) or obj is batchify.custom_jvp:
        yield f"```text\n{_signature(name, obj)}\n```"
    summary, *rest = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(obj))
    yield from _paragraphs(summary, name)
    for heading, text in zip(rest[::2], rest[1::2], strict=True):
        if heading != "Examples":
            yield f"**{heading}**"
        if heading in ("Notes", "Examples"):
            yield from _paragraphs(text, name)
        else:
            yield "\n".join(_entries(text, name))


def page():
    parts = [OPENING]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name, obj in names.items():
            parts += _entry(name, obj)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
