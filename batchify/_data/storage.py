"""The parts of a batch, and the checks that every way of making one shares."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from batchify._data.item_type import ItemType
from batchify._devices import CPU, Array, device_of, is_opencl, move
from batchify._ir import Shape, native, number_kind
from batchify._structs import Record


class Storage(NamedTuple):
    item_type: ItemType
    leaves: tuple[Array, ...]
    shape: Shape
    device: str


def common_dtype(arrays: Sequence[Array], place: Callable[[int], str]) -> np.dtype[Any]:
    """The promoted dtype, having checked that it holds every value exactly."""
    dtypes = set(map(attrgetter("dtype"), arrays))
    if any(number_kind(dtype) not in "biufc" for dtype in dtypes):
        for i, array in enumerate(arrays):
            require_numbers(array, place(i))
    common = native(np.result_type(*dtypes))
    wide = {dtype for dtype in dtypes if dtype.kind in "iu" and dtype.itemsize == 8}
    if wide and number_kind(common) in "fc":
        for i, array in enumerate(arrays):
            if array.dtype in wide and not _fits_a_double(move(array, CPU)):
                raise ValueError(
                    f"{place(i)}: an integer that {common}, the dtype that the others "
                    "call for, cannot hold exactly. Give them all one dtype."
                )
    return common


def _fits_a_double(integers: Array) -> bool:
    flat = np.ravel(integers)
    large = flat[np.abs(flat.astype(np.float64)) >= 2.0**53]
    return all(float(n) == n for n in large.tolist())


def require_numbers(array: Array, place: str) -> None:
    if number_kind(array.dtype) not in "biufc":
        raise TypeError(
            f"{place}: dtype {array.dtype}, but a batch holds only numbers and bools. "
            + how_to_convert(array.dtype)
        )


def how_to_convert(dtype: np.dtype[Any]) -> str:
    """How to make numbers of an array ``x`` of this dtype."""
    if dtype.kind == "M":
        return 'For seconds, use (x - x.min()) / np.timedelta64(1, "s").'
    if dtype.kind == "m":
        return 'For seconds, use x / np.timedelta64(1, "s").'
    if dtype.kind in "STU":
        return "To number its values, use np.unique(x, return_inverse=True)[1]."
    return "Convert it, or keep it outside the batch."


def first_unlike(values: Iterable[Any]) -> int:
    rest: Iterator[Any] = iter(values)
    first = next(rest)
    return next(i for i, value in enumerate(rest, 1) if value != first)


def record_names(value: Any) -> tuple[str, ...] | None:
    if is_opencl(value):  # It cannot be taken apart, and `adopt` says so.
        return None
    return getattr(getattr(value, "dtype", None), "names", None)


def record_as_dict(value: Any) -> Any:
    """A structured array or scalar as a dict of its fields. Any other is unchanged."""
    has_attributes = record_names(value) and value.dtype.type is np.record
    return _fields_of(value, Record if has_attributes else dict)


def _fields_of(value: Any, cls: type[dict[Any, Any]]) -> Any:
    if not (names := record_names(value)):
        return value
    return cls((name, _fields_of(value[name], cls)) for name in names)


def common_device(arrays: list[tuple[str, Array]], fix: str) -> str:
    devices = [device_of(array) for _, array in arrays]
    if len(set(devices)) > 1:
        i = first_unlike(devices)
        raise ValueError(
            f"{arrays[i][0]} is on {devices[i]}, but {arrays[0][0]} is on "
            f"{devices[0]}. {fix}"
        )
    return devices[0] if devices else CPU
