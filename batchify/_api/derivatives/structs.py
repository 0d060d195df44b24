"""The arguments and results of a differentiated function, as leaves of the trace."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.numbers import is_numeric
from batchify._ir import ArrayType, Value, number_kind
from batchify._library.numpy.selection import Selection, refuse_result
from batchify._structs import StructureError, TreeDef, join_path
from batchify._tracing import (
    as_matrix,
    call_numpy,
    cast,
    current_trace,
    kind_of,
    refuse,
    value_of,
    wrap,
)
from batchify._tracing.ragged import RaggedArray


def branching_trace() -> BranchingTrace:
    trace = current_trace()
    assert isinstance(trace, BranchingTrace)
    return trace


def is_inexact(leaf: Any) -> bool:
    if isinstance(leaf, RaggedArray):
        return number_kind(leaf.dtype) in "fc"
    return is_numeric(leaf) and number_kind(as_matrix(leaf).dtype) in "fc"


def build(tree: TreeDef, leaves: Iterable[Any]) -> Any:
    """A struct for the user's code, in the classes that it sees while traced."""
    trace = branching_trace()
    struct = tree.unflatten(map(trace.hand_over, leaves))
    return trace.sandbox.enter_arguments(struct, set(map(id, tree.statics)))


class Struct:
    """A struct taken apart. `name` is what messages call it.

    Attributes:
        inexact: The positions of the leaves that have derivatives.
    """

    def __init__(self, struct: Any, name: str) -> None:
        self.leaves, self.tree = branching_trace().sandbox.flatten(struct)
        self.name = name
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, Selection):
                refuse_result(leaf, f"{self.place(i)} of a derivative")
        self.inexact = [i for i, leaf in enumerate(self.leaves) if is_inexact(leaf)]

    def place(self, position: int) -> str:
        return join_path(self.name, self.tree.paths[position])

    def inexact_leaves(self) -> list[Any]:
        return [as_matrix(self.leaves[i]) for i in self.inexact]

    def require_numbers(self) -> None:
        for i, leaf in enumerate(self.leaves):
            if not is_numeric(leaf):
                refuse(
                    f"{self.place(i)} is a {type(leaf).__name__} and no number",
                    "Keep to arrays, numbers and structs of them. Pass all else in an "
                    "argument that is not differentiated, or return it with has_aux.",
                )

    def filled(self, inexact: Iterable[Any]) -> list[Any]:
        """Leaves for a derivative: these, and zeros in the place of integers."""
        given = dict(zip(self.inexact, inexact, strict=True))
        return [given[i] if i in given else _zero(x) for i, x in enumerate(self.leaves)]

    def like(self, inexact: Iterable[Value]) -> Any:
        """A derivative with this structure, from a value for each inexact leaf."""
        leaves = map(leaf_like, self.inexact_leaves(), inexact)
        return build(self.tree, self.filled(leaves))

    def matching(self, vector: Any, name: str) -> list[Any]:
        """The leaves of a tangent or cotangent that belong to the inexact ones here."""
        other = Struct(vector, name)
        try:
            order = self.tree.match(other.tree, name)
        except StructureError as error:
            refuse(
                f"{error.path} is {error.found}, but belongs to {error.expected}",
                f"Give {name} the structure of {self.name}.",
            )
        other.require_numbers()
        return [
            _conformed(as_matrix(other.leaves[order[i]]), like, other.place(order[i]))
            for i, like in zip(self.inexact, self.inexact_leaves(), strict=True)
        ]


def _conformed(x: Any, like: Any, place: str) -> Any:
    """A leaf of a tangent or cotangent, in the dtype of the leaf it belongs to."""
    is_ragged = isinstance(like, RaggedArray)
    ours, theirs = (row_type(each).shape for each in (x, like))
    drops_imaginary = x.dtype.kind == "c" and like.dtype.kind != "c"
    if ours != theirs or isinstance(x, RaggedArray) != is_ragged or drops_imaginary:
        refuse(
            f"{place} is {x!r}, but belongs to {_described(like)}",
            "Give it that shape and dtype.",
        )
    return x.astype(like.dtype) if is_ragged else cast(x, like.dtype)


def _described(x: Any) -> str:
    return repr(x) if isinstance(x, RaggedArray) else str(row_type(x))


def row_type(x: Any) -> ArrayType:
    """Of an array; of a ragged one, with length 1 on the ragged axis."""
    return ArrayType(getattr(x, "_row", x).shape, x.dtype)


def row_value(x: Any) -> Value:
    return value_of(x._row if isinstance(x, RaggedArray) else x)


def leaf_like(like: Any, value: Value) -> Any:
    """An array or a NumPy scalar, ragged if `like` is."""
    if isinstance(like, RaggedArray):
        row = wrap(value, "array").reshape(like._row.shape)
        return RaggedArray(row, like._extent, like._axis)
    return wrap(value, "array" if kind_of(like) == "array" else "scalar")


def _zero(leaf: Any) -> Any:
    if isinstance(leaf, RaggedArray):
        return call_numpy(np.zeros_like, leaf)
    x = as_matrix(leaf)
    zeros = np.zeros(x.shape, x.dtype)
    if kind_of(x) == "array":
        return wrap(zeros, "array")
    return zeros.item() if kind_of(x) == "python" else zeros[()]
