"""Local rewrites. Each keeps every bit of the result, NaN and signed zero included.

A rule gets the simplifier, the operands and the attributes. It returns a value to use
instead, or None. So ``0 * x`` and ``x + 0.0`` have no rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from batchify._ir import SMALL_ARRAY, Node, Shape, Value, as_slices, number_kind

_UPDATES_TO_LOOK_THROUGH = 64


class Builder(Protocol):
    def emit(self, op: str, *operands: Value, **attrs: Any) -> Value: ...

    def constant(self, array: NDArray[Any], /) -> Value: ...


class Emitter(Builder, Protocol):
    known: dict[Value, NDArray[Any]]


Rule = Callable[..., Value | None]
RULES: dict[str, Rule] = {}


def _rule(function: Rule) -> Rule:
    RULES[function.__name__.lstrip("_")] = function
    return function


def _inside(value: Value, op: str, position: int = 0) -> Value | None:
    """The operand of `value`, if that is the result of an `op`."""
    node = value.made_by(op)
    return node.inputs[position] if node else None


def _core(value: Value) -> Value:
    """What it is a broadcast of, or else itself."""
    return _inside(value, "broadcast") or value


def _padded_core(out: Emitter, value: Value) -> Value:
    """With leading axes of length 1, so that it has the rank of `value`."""
    core = _core(value)
    return out.emit("reshape", core, shape=(1,) * (value.ndim - core.ndim) + core.shape)


def _number(out: Emitter, value: Value) -> Any:
    """The one number that fills `value`, or None."""
    table = out.known.get(_core(value))
    return table.item() if table is not None and table.size == 1 else None


def compute_before_broadcast(
    out: Emitter, op: str, operands: Sequence[Value], attrs: dict[str, Any]
) -> Value | None:
    """Do an elementwise operation once for each distinct element."""
    cores = [_inside(value, "broadcast") for value in operands]
    if not all(cores):
        return None
    shape = np.broadcast_shapes(*(_core(value).shape for value in operands))
    if math.prod(shape) == operands[0].size:
        return None
    small = [out.emit("broadcast", _core(value), shape=shape) for value in operands]
    return out.emit("broadcast", out.emit(op, *small, **attrs), shape=operands[0].shape)


@_rule
def _reshape(out: Emitter, x: Value, *, shape: Shape) -> Value | None:
    if shape == x.shape:
        return x
    if source := _inside(x, "reshape"):
        return out.emit("reshape", source, shape=shape)
    if _core(x).size == 1 < x.size:
        return out.emit(
            "broadcast", out.emit("reshape", _core(x), shape=()), shape=shape
        )
    return None


@_rule
def _transpose(out: Emitter, x: Value, *, axes: Shape) -> Value | None:
    shape = tuple(x.shape[axis] for axis in axes)
    if earlier := x.made_by("transpose"):
        composed = tuple(earlier.attrs["axes"][axis] for axis in axes)
        return out.emit("transpose", earlier.inputs[0], axes=composed)
    long_axes = [axis for axis in axes if x.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return out.emit("reshape", x, shape=shape)
    if x.made_by("broadcast"):
        core = out.emit("transpose", _padded_core(out, x), axes=axes)
        return out.emit("broadcast", core, shape=shape)
    return None


@_rule
def _broadcast(out: Emitter, x: Value, *, shape: Shape) -> Value | None:
    if math.prod(shape) == x.size:
        return out.emit("reshape", x, shape=shape)
    if source := _inside(x, "broadcast"):
        return out.emit("broadcast", source, shape=shape)
    return None


@_rule
def _slice(out: Emitter, x: Value, *, ranges: tuple[range, ...]) -> Value | None:
    if ranges == tuple(map(range, x.shape)):
        return x
    if earlier := x.made_by("slice"):
        pairs = zip(earlier.attrs["ranges"], as_slices(ranges), strict=True)
        composed = tuple(first[second] for first, second in pairs)
        return out.emit("slice", earlier.inputs[0], ranges=composed)
    if x.made_by("broadcast"):
        core = _padded_core(out, x)
        taken = (
            r if n > 1 else range(1) for r, n in zip(ranges, core.shape, strict=True)
        )
        core = out.emit("slice", core, ranges=tuple(taken))
        return out.emit("broadcast", core, shape=tuple(map(len, ranges)))
    if joined := x.made_by("concatenate"):
        axis = joined.attrs["axis"]
        wanted = ranges[axis]
        for part in joined.inputs:
            length = part.shape[axis]
            if 0 <= wanted[0] < length and 0 <= wanted[-1] < length:
                within = (*ranges[:axis], wanted, *ranges[axis + 1 :])
                return out.emit("slice", part, ranges=within)
            wanted = range(wanted.start - length, wanted.stop - length, wanted.step)
    return _slice_of_updates(out, x, ranges)


def written_ranges(node: Node) -> tuple[range, ...] | None:
    """Those of an ``update`` whose whole path is one slice."""
    path = node.attrs.get("path", ())
    return path[0].argument if len(path) == 1 and path[0].op == "slice" else None


def _history(x: Value) -> list[Value]:
    """`x`, then what it was before each of its latest updates."""
    versions = [x]
    while len(versions) <= _UPDATES_TO_LOOK_THROUGH:
        if not (update := versions[-1].made_by("update")):
            break
        versions.append(update.inputs[0])
    return versions


def _slice_of_updates(
    out: Emitter, x: Value, ranges: tuple[range, ...]
) -> Value | None:
    """Reads what was written from the part itself, and other elements from before."""
    for version in _history(x):
        written = version.node and written_ranges(version.node)
        if not written:
            break
        pairs = list(zip(ranges, written, strict=True))
        if all(within := [_positions_within(*pair) for pair in pairs]):
            assert version.node
            return out.emit("slice", version.node.inputs[1], ranges=tuple(within))
        if not any(_are_apart(*pair) for pair in pairs):
            break
    # To read a large array's older version would keep it from being overwritten.
    if version is x or (version.batched and version.size > SMALL_ARRAY):
        return None
    return out.emit("slice", version, ranges=ranges)


def _positions_within(wanted: range, written: range) -> range | None:
    """Where in `written` each of `wanted` stands, if all do."""
    if not all(at in written for at in (wanted[0], *wanted[1:2], wanted[-1])):
        return None
    first, last = written.index(wanted[0]), written.index(wanted[-1])
    step = written.index(wanted[1]) - first if len(wanted) > 1 else 1
    return range(first, last + step, step)


def _are_apart(a: range, b: range) -> bool:
    (a_low, a_high), (b_low, b_high) = (sorted((r[0], r[-1])) for r in (a, b))
    return a_high < b_low or b_high < a_low


@_rule
def _gather(out: Emitter, x: Value, indices: Value) -> Value | None:
    if x.made_by("broadcast") and (core := _core(x)).ndim < x.ndim:
        return out.emit("broadcast", core, shape=indices.shape + x.shape[1:])
    if indices not in out.known:
        return None
    rows = np.clip(out.known[indices], 0, x.shape[0] - 1).ravel().tolist()
    step = rows[1] - rows[0] if len(rows) > 1 else 1
    if not step or rows != list(taken := range(rows[0], rows[-1] + step, step)):
        return None
    part = out.emit("slice", x, ranges=(taken, *map(range, x.shape[1:])))
    return out.emit("reshape", part, shape=indices.shape + x.shape[1:])


@_rule
def _reduce(out: Emitter, x: Value, *, kind: str, axes: Shape) -> Value | None:
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    # A floating-point sum starts from +0.0, which changes a lone -0.0.
    starts_from_identity = kind in ("sum", "prod") and x.dtype.kind in "fc"
    if math.prod(shape) != x.size or starts_from_identity or kind.startswith("arg"):
        return None
    return out.emit("reshape", x, shape=shape)


@_rule
def _matmul(out: Emitter, a: Value, b: Value) -> Value | None:
    if a.size:
        return None
    shape = a.shape[:-1] + b.shape[-1:]
    return out.constant(np.broadcast_to(np.zeros((), a.dtype), shape))


@_rule
def _cast(out: Emitter, x: Value, *, dtype: np.dtype[Any]) -> Value | None:
    if x.dtype == dtype:
        return x
    source = _inside(x, "cast")
    if source and source.dtype == dtype and np.can_cast(dtype, x.dtype):
        # NumPy calls int64 to float64 safe, though it rounds.
        return source if number_kind(dtype) in ("b", number_kind(x.dtype)) else None
    return None


@_rule
def _select(out: Emitter, condition: Value, yes: Value, no: Value) -> Value | None:
    if (always := _number(out, condition)) is not None:
        return yes if always else no
    if yes is no:
        return yes
    if opposite := _inside(condition, "invert"):
        return out.emit("select", opposite, no, yes)
    if yes is condition or _number(out, yes) is True:
        return out.emit("bitwise_or", condition, no)
    if no is condition or _number(out, no) is False:
        return out.emit("bitwise_and", condition, yes)
    if _number(out, yes) is False:
        return out.emit("bitwise_and", out.emit("invert", condition), no)
    if _number(out, no) is True:
        return out.emit("bitwise_or", out.emit("invert", condition), yes)
    return None


def _is_zero(out: Emitter, value: Value, *, sign: float) -> bool:
    """Whether `value` is an integer zero, or the real zero of that sign."""
    number = _number(out, value)
    if number != 0 or value.dtype.kind == "c":
        return False
    return value.dtype.kind != "f" or math.copysign(1, number) == sign


@_rule
def _add(out: Emitter, a: Value, b: Value) -> Value | None:
    return a if _is_zero(out, b, sign=-1) else b if _is_zero(out, a, sign=-1) else None


@_rule
def _subtract(out: Emitter, a: Value, b: Value) -> Value | None:
    return a if _is_zero(out, b, sign=1) else None


@_rule
def _multiply(out: Emitter, a: Value, b: Value) -> Value | None:
    if a.dtype.kind == "c":  # (inf + 0j) * (1 + 0j) has a NaN part.
        return None
    return a if _number(out, b) == 1 else b if _number(out, a) == 1 else None


@_rule
def _divide(out: Emitter, a: Value, b: Value) -> Value | None:
    divisor = _number(out, b)
    if a.dtype.kind == "c" or divisor is None:
        return None
    # Only for a power of two is the product with the reciprocal the same number.
    fraction, exponent = math.frexp(divisor)
    if abs(fraction) != 0.5 or abs(exponent) > 100:
        return None
    reciprocal = np.broadcast_to(np.array(1 / divisor, a.dtype), a.shape)
    return out.emit("multiply", a, out.constant(reciprocal))


def _logical(*, absorbing: bool) -> Rule:
    def rule(out: Emitter, a: Value, b: Value) -> Value | None:
        for x, other in ((a, b), (b, a)):
            if isinstance(flag := _number(out, x), bool):
                return x if flag == absorbing else other
            if x.dtype.kind == "b" and _inside(x, "invert") is other:
                return out.constant(np.broadcast_to(absorbing, x.shape))
        return a if a is b else None

    return rule


def _undoes(op: str, position: int = 0) -> Rule:
    return lambda out, x: _inside(x, op, position)


RULES.update(
    {op: _undoes(op) for op in ("negative", "invert", "conjugate")},
    real=_undoes("complex", 0),
    imag=_undoes("complex", 1),
    bitwise_and=_logical(absorbing=False),
    bitwise_or=_logical(absorbing=True),
)
