"""Writes to a `Target`. Only those that add are allowed, and each is a ``scatter``."""

from typing import NoReturn

import numpy as np

from batchify._ir import Value, arithmetic_dtype, neutral_of, working_dtype
from batchify._tracing import data
from batchify._tracing.trace import Buffer, Data, Target, current_trace, refuse
from batchify._transforms.derivatives.expressions import Builder
from batchify._transforms.scatters import (
    CannotHoldError,
    as_runs,
    increment,
    reads_behind,
)

ON_A_COPY = "Work on a copy (x = x.copy()), or write x = x + y for x += y."


def refuse_write(buffer: Buffer) -> NoReturn:
    refuse(
        f"this writes to {buffer.frozen}",
        f"{ON_A_COPY} With +=, np.add.at or np.maximum.at, all items can also add into "
        "an array that is itself a shared argument, such as K.data, or a field of a "
        "dataclass.",
    )


def refuse_dtype(target: Target, dtype: np.dtype[np.generic]) -> NoReturn:
    wider = np.result_type(target.data.dtype, dtype, np.uint8)
    what = "sums" if dtype == target.data.dtype else f"{dtype} values"
    refuse(
        f"{target.frozen} is {target.data.dtype}, which cannot hold {what}",
        f"Give that array the dtype {wider}.",
    )


def require_precision(target: Target) -> None:
    dtype = target.data.dtype
    if (wanted := working_dtype(arithmetic_dtype(dtype))) != dtype:
        refuse(
            f"this writes to {target.frozen}, which is {dtype}, but the items can only "
            f"add in {wanted}",
            f"Pass a {wanted} array in its place, and convert that after the call. If "
            "each item is to have its own, work on a copy (x = x.copy()).",
        )


def add_by_writing(
    target: Target, place: Data, new: Data, counts: Data | None = None
) -> None:
    """Write `new` where `place` was read, in those elements for which `counts`."""
    if new is place or not place.size:  # As in the last step of ``x[1:] += y``.
        return
    if place.dtype == bool:
        refuse_dtype(target, place.dtype)
    g = Builder(current_trace().builder)
    try:
        added = increment(g, data.to_value(new), data.to_value(place))
    except CannotHoldError as error:
        refuse_dtype(target, *error.args)
    if added is None:
        refuse_write(target)
    if counts is not None:
        added = added.where(g.expr(data.to_value(counts)), neutral_of("add", new.dtype))
    scatter(target, "add", data.to_value(place), added.value)


def scatter(target: Target, kind: str, place: Value, part: Value) -> None:
    trace = current_trace()
    g, (array, reads) = Builder(trace.builder), reads_behind(place)
    if not array.made_by("target"):
        refuse(
            f"this adds into {target.frozen} through .real or .imag",
            "Index the array itself, with integers, slices or arrays of integers.",
        )
    starts, runs = as_runs(g, reads, g.expr(part))
    wanted = trace.on_this_path(data.to_value(np.array(True)))
    operands = wanted, target.handle, starts.value, runs.value
    trace.emit("scatter", *operands, kind=kind, size=array.size)
