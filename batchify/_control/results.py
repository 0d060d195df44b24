"""Takes what the function returned apart, into outputs of the graph and a structure."""

import copy
from typing import Any

import numpy as np

from batchify._control.numbers import is_numeric
from batchify._control.symptoms import TRACED_TEXT
from batchify._ir import Source, Value, is_single
from batchify._library.numpy.selection import Selection, refuse_result
from batchify._sandbox.proxies import Proxy
from batchify._sandbox.sandbox import Sandbox
from batchify._structs import TreeDef
from batchify._tracing import (
    BatchedMatrix,
    LeafKind,
    buffer_of,
    data,
    kind_of,
    known_value,
    map_matrices,
    refuse,
    value_of,
)
from batchify._tracing.ragged import RaggedArray, as_output
from batchify._tracing.subarray import plain


def split_result(
    result: Any, sandbox: Sandbox, source: Source | None
) -> tuple[list[tuple[Value, LeafKind]], TreeDef]:
    leaves, tree = sandbox.flatten(result)
    leaves = plain(list(leaves))  # A batch holds no subclass of ndarray.
    for path, leaf in zip(tree.paths, leaves, strict=True):
        if isinstance(leaf, Proxy):
            leaf.give_up()
        if isinstance(leaf, Selection):
            refuse_result(leaf, f"the result{f' at {path}' if path else ''}")
        if not is_numeric(leaf):
            what = leaf.dtype if isinstance(leaf, np.ndarray) else type(leaf).__name__
            refuse(
                f"the result holds {what} data{f' at {path}' if path else ''}",
                "Return arrays, numbers and structs of them; see register_struct.",
                source,
            )
    if any(isinstance(text, str) and TRACED_TEXT.search(text) for text in tree.statics):
        refuse(
            "the result holds a string made from a traced value",
            "Return the numbers, and format them after the call.",
            source,
        )
    tree = tree.map_statics(lambda static: _untraced(static, sandbox, source))
    return list(map(_output, leaves)), tree


def _output(x: Any) -> tuple[Value, LeafKind]:
    if isinstance(x, RaggedArray):
        return as_output(x), "ragged"
    value = value_of(x)
    buffer = buffer_of(x) if isinstance(x, BatchedMatrix) else None
    if value.batched and value.node is None and buffer and not buffer.frozen:
        # A copy of an argument. As a bare input it would be passed through.
        value = data.emit("reshape", value, shape=value.shape)
    is_python_float = kind_of(x) == "python" and value.dtype.kind in "fc"
    return value, "scalar" if is_python_float and is_single() else kind_of(x)


def _untraced(static: Any, sandbox: Sandbox, source: Source | None) -> Any:
    """`static` itself, or a copy with real values in the place of traced ones."""
    replaced = []

    def real(x: BatchedMatrix) -> Any:
        if (known := known_value(x)) is None:
            refuse(
                "a static field or a key of the result differs from item to item",
                "Return that value in an ordinary field.",
                source,
            )
        replaced.append(x)
        return copy.copy(known)

    converted = map_matrices(real, sandbox.leave(static, real))
    return converted if replaced else static
