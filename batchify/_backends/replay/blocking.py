"""Splits large factorisations in halves, so that most of their work is products."""

from collections.abc import Callable, Sequence
from typing import Any

from batchify._backends.replay.interpreter import Interpreter
from batchify._backends.replay.library import Library, Operation
from batchify._devices import Array
from batchify._ir import GraphBuilder, Node, Value, ceil_div, round_up


def in_halves(library: Library, node: Node) -> Operation:
    """`node` as a graph of its own, whose halves the library may split again."""
    g = GraphBuilder()
    operands = [g.input(value.type, batched=value.batched) for value in node.inputs]
    interpreter = Interpreter(
        g.finish(_SPLITS[node.op](g, *operands, **node.attrs)), library
    )

    def run(*arrays: Array) -> None:
        interpreter.fill(
            len(arrays[-1]), arrays[: len(operands)], arrays[len(operands) :]
        )

    return run


def _halves(a: Value) -> tuple[range, range]:
    n = a.shape[-1]
    middle = round_up(ceil_div(n, 2), 8)  # Keeps the second half's rows aligned.
    return range(middle), range(middle, n)


def _block(g: GraphBuilder, x: Value, rows: range, columns: range) -> Value:
    return g.emit("slice", x, ranges=(*map(range, x.shape[:-2]), rows, columns))


def _adjoint(g: GraphBuilder, x: Value) -> Value:
    x = g.emit("conjugate", x) if x.dtype.kind == "c" else x
    return g.emit("transpose", x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _triangular_solve(g: GraphBuilder, a: Value, b: Value, **attrs: Any) -> list[Value]:
    order = 1 if attrs["lower"] else -1
    first, second = _halves(a)[::order]
    columns = range(b.shape[-1])

    def solve(rows: range, right: Value) -> Value:
        return g.emit("triangular_solve", _block(g, a, rows, rows), right, **attrs)

    known = solve(first, _block(g, b, first, columns))
    effect = g.emit("matmul", _block(g, a, second, first), known)
    rest = solve(second, g.emit("subtract", _block(g, b, second, columns), effect))
    return [g.emit("concatenate", *[known, rest][::order], axis=b.ndim - 2)]


def _cholesky(g: GraphBuilder, a: Value) -> list[Value]:
    first, second = _halves(a)
    top, top_failed = g.emit_all("cholesky", _block(g, a, first, first))
    coupling = _adjoint(g, _block(g, a, second, first))
    solved = g.emit("triangular_solve", top, coupling, lower=True, unit_diagonal=False)
    side = _adjoint(g, solved)
    explained = g.emit("matmul", side, solved)
    remainder = g.emit("subtract", _block(g, a, second, second), explained)
    bottom, bottom_failed = g.emit_all("cholesky", remainder)
    zeros = g.emit("broadcast", g.constant(0, a.dtype), shape=solved.shape)
    rows = [
        g.emit("concatenate", *row, axis=a.ndim - 1)
        for row in ((top, zeros), (side, bottom))
    ]
    return [
        g.emit("concatenate", *rows, axis=a.ndim - 2),
        g.emit("bitwise_or", top_failed, bottom_failed),
    ]


_SPLITS: dict[str, Callable[..., Sequence[Value]]] = {
    "triangular_solve": _triangular_solve,
    "cholesky": _cholesky,
}
