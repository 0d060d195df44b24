"""Simplifies ``concatenate``: neighbouring parts of one array become one slice of it.

So ``np.array([x[0], x[1], x[2]])`` is ``x[:3]``, however long the list.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchify._ir import Value
from batchify._transforms.rewrites import Builder, Emitter


class _Run(NamedTuple):
    """Parts of a join that together are ``base[ranges]``, and follow along `axis`."""

    parts: list[Value]
    base: Value
    ranges: tuple[range, ...]
    axis: int | None = None


def join(out: Emitter, *parts: Value, axis: int) -> Value | None:
    """A rule, like those of `rewrites`."""
    runs = _runs([part for part in parts if part.size], axis)
    merged = [_merged(out, run, axis) for run in runs]
    if len(merged) == 1:
        return merged[0]
    if len(merged) < len(parts):
        return out.emit("concatenate", *merged, axis=axis)
    return None


def _runs(parts: Sequence[Value], axis: int) -> Iterator[_Run]:
    run = _alone(parts[0])
    for following in map(_alone, parts[1:]):
        if longer := _extended(run, following, axis):
            run = longer
            run.parts.extend(following.parts)
        else:
            yield run
            run = following
    yield run


def _alone(part: Value) -> _Run:
    reshape = part.made_by("reshape")
    if cut := (reshape.inputs[0] if reshape else part).made_by("slice"):
        return _Run([part], cut.inputs[0], cut.attrs["ranges"])
    return _Run([part], part, tuple(map(range, part.shape)))


def _extended(run: _Run, following: _Run, axis: int) -> _Run | None:
    """Both as one run, if `following` continues it evenly along one axis."""
    if run.base is not following.base:
        return None
    pairs = list(zip(run.ranges, following.ranges, strict=True))
    differing = [i for i, (a, b) in enumerate(pairs) if a != b]
    if len(differing) != 1 or run.axis not in (None, differing[0]):
        return None
    (along,), first, last = differing, run.parts[0], following.parts[0]
    before, after = pairs[along]
    stride = after[0] - before[-1]
    if not stride or any(len(r) > 1 and r.step != stride for r in (before, after)):
        return None
    are_slices = along == axis and first.made_by("slice") and last.made_by("slice")
    are_rows = len(before) == len(run.parts) and len(after) == 1
    is_alike = first.shape == last.shape and first.made_by("reshape", "slice")
    if not (are_slices if _is_plain(run, along, axis) else are_rows and is_alike):
        return None
    whole = range(before[0], after[-1] + stride, stride)
    ranges = (*run.ranges[:along], whole, *run.ranges[along + 1 :])
    return _Run(run.parts, run.base, ranges, along)


def _is_plain(run: _Run, along: int | None, axis: int) -> bool:
    """Whether its parts are slices as they are, and not single rows in a new shape."""
    return along == axis and run.parts[0].made_by("slice") is not None


def _merged(out: Emitter, run: _Run, axis: int) -> Value:
    first, count = run.parts[0], len(run.parts)
    if run.axis is None:
        return first
    rows = out.emit("slice", run.base, ranges=run.ranges)
    if _is_plain(run, run.axis, axis):
        return rows
    rows = out.emit(
        "reshape", move_axis(out, rows, run.axis, 0), shape=(count, *first.shape)
    )
    shape = (*first.shape[:axis], count * first.shape[axis], *first.shape[axis + 1 :])
    return out.emit("reshape", move_axis(out, rows, 0, axis), shape=shape)


def move_axis(out: Builder, x: Value, source: int, target: int) -> Value:
    """``np.moveaxis(x, source, target)``."""
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(target, source)
    return out.emit("transpose", x, axes=tuple(axes))
