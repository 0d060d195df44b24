"""Writes a graph as text, one node to a line."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from batchify._ir.graph import Failure, Graph, Value
from batchify._ir.updates import PathStep

_LARGEST_SHOWN_CONSTANT = 9


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, {}, ""))


def _lines(graph: Graph, names: dict[Value, str], indent: str) -> Iterator[str]:
    def declare(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {'' if value.batched else 'shared '}{value.type}"

    def use(values: Iterable[Value]) -> list[str]:
        return [names[value] for value in values]

    for value in graph.inputs:
        yield f"{indent}{declare(value)} = input {value.name}".rstrip()
    for node in graph.nodes:
        shown = {k: v for k, v in node.attrs.items() if k != "regions"}
        attrs = [f"{name}={_attribute(value)}" for name, value in shown.items()]
        line = f"{node.op}({', '.join(use(node.inputs) + attrs)})"
        if node.outputs:
            line = f"{', '.join(map(declare, node.outputs))} = {line}"
        if node.source:
            line += f"  # {os.path.basename(node.source.file)}:{node.source.line}"
        yield indent + line
        for region in node.regions:
            yield from _lines(region, names, indent + "    ")
    yield f"{indent}return {', '.join(use(graph.outputs))}".rstrip()


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _LARGEST_SHOWN_CONSTANT else "[...]"
    if isinstance(value, Failure):
        return f"{value.exception.__name__}({value.message!r})"
    if isinstance(value, tuple) and value and isinstance(value[0], PathStep):
        return ".".join(f"{op}{argument or ()}" for op, argument in value)
    return str(value)
