"""Random programs that are plain text: loading them, and making them shorter."""

import ast
import linecache
from typing import NamedTuple


def load(text, visible=True):
    """The globals of `text`. If `visible`, its functions have source, as in a file."""
    name = f"<program {hash(text)} {visible}>"
    if visible:
        linecache.cache[name] = len(text), None, text.splitlines(True), name
    namespace = {"__name__": "program"}
    exec(compile(text, name, "exec"), namespace)
    return namespace


class Source(NamedTuple):
    text: str
    seed: int  # Of the items.
    visible: bool = True

    team_size = 0

    def smaller(self):
        """With one statement left out, or replaced by its body, or one result less."""
        tree = ast.parse(self.text)
        for node in list(ast.walk(tree)):
            for block in _blocks(node):
                for i, part in reversed(list(enumerate(block))):
                    for instead in [[], *_blocks(part)]:
                        block[i : i + 1] = instead
                        yield self._replace(text=ast.unparse(tree) + "\n")
                        block[i : i + len(instead)] = [part]

    def __str__(self):
        return self.text


def _blocks(node):
    if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
        return [node.value.elts]
    parts = (getattr(node, name, None) for name in ("body", "orelse", "finalbody"))
    return [part for part in parts if isinstance(part, list) and part]
