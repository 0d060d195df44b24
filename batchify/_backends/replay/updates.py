"""``update`` on arrays, in place, and arrays of which only some items take part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from batchify._backends.replay.library import Library
from batchify._devices import Array
from batchify._ir import Path, as_slices


class Picked(NamedTuple):
    """``array[items]``, not yet copied, so that one element costs no more than that.

    A region gets a large array in this form when only some of the items run it.
    """

    array: Array
    items: Array


def pick(x: Array | Picked, items: Array) -> Picked:
    return (
        Picked(x.array, x.items[items]) if isinstance(x, Picked) else Picked(x, items)
    )


def copied_out(x: Array | Picked) -> Array:
    return x.array[x.items] if isinstance(x, Picked) else x


def assign(x: Array | Picked, values: Array) -> None:
    if isinstance(x, Picked):
        x.array[x.items] = values
    else:
        x[...] = values


def gather(library: Library, x: Array | Picked, indices: Array, out: Array) -> None:
    if isinstance(x, Picked):
        out[...] = x.array[_rows(library, x, copied_out(indices))]
    else:
        library.gather(x, copied_out(indices), out)


def update(
    library: Library,
    x: Array | Picked,
    path: Path,
    part: Array,
    indices: Sequence[Array],
) -> None:
    """Write `part` at `path`. What is no view is copied, changed and put back."""
    if not path:
        assign(x, part)
        return
    (op, argument), rest = path[0], path[1:]
    array = x.array if isinstance(x, Picked) else x
    if op == "gather":
        rows = _rows(library, x, indices[0])
        if rest:
            update(library, taken := array[rows], rest, part, indices[1:])
        array[rows] = taken if rest else part
        return
    if op == "reshape":
        view = array.reshape(len(array), *argument)
    elif op == "transpose":
        view = array.transpose(0, *(axis + 1 for axis in argument))
    else:
        view = array[:, *as_slices(argument)]
    inner = Picked(view, x.items) if isinstance(x, Picked) else view
    update(library, inner, rest, part, indices)
    if op == "reshape" and not library.xp.may_share_memory(view, array):
        array[...] = view.reshape(array.shape)


def _rows(library: Library, x: Array | Picked, indices: Array) -> tuple[Any, Array]:
    """The key of each item's own rows."""
    array = x.array if isinstance(x, Picked) else x
    positions = library.clipped(indices, array.shape[1])
    if array is x and len(indices) == 1:
        return slice(None), positions[0]
    items = x.items if isinstance(x, Picked) else library.xp.arange(len(x))
    return items.reshape(-1, *[1] * (indices.ndim - 1)), positions
