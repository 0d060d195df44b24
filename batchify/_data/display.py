"""The text and HTML forms of a batch. They read no data."""

import html
import math
from collections.abc import Iterable, Sequence

from batchify._data.ragged import Ragged
from batchify._data.storage import Storage
from batchify._devices import Array, is_dask

_MAX_ROWS = 40
_HEADINGS = ("field", "item shape", "dtype", "device", "bytes")
# Colours are inherited or translucent, so that any theme suits.
_CELL = (
    "padding:2px 16px 2px 0;text-align:left;vertical-align:top;"
    "border-bottom:1px solid rgba(128,128,128,0.3)"
)


def stored_bytes(array: Array) -> int:
    """The array's size, counting an axis that repeats one value once."""
    if isinstance(array, Ragged) or is_dask(array):
        return int(array.nbytes)
    pairs = zip(array.shape, array.strides, strict=True)
    return int(array.itemsize) * math.prod(
        n if step else min(n, 1) for n, step in pairs
    )


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} PB"


def text_table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def html_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "".join(
            f'<{tag} style="{_CELL}">{html.escape(c)}</{tag}>' for c in cells
        )

    head = f"<thead><tr>{line('th', headings)}</tr></thead>" if headings else ""
    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    style = "border-collapse:collapse;color:inherit;margin:4px 0 8px;table-layout:auto"
    return f'<table style="{style}">{head}<tbody>{body}</tbody></table>'


def as_text(storage: Storage) -> str:
    if storage.item_type.tree.cls is None:
        return _title(storage)
    rows = [row[:3] for row in _rows(storage)]
    return "\n".join([_title(storage), *text_table(rows)])


def as_html(storage: Storage) -> str:
    table = html_table(_HEADINGS, _rows(storage))
    return f"<div><strong>{html.escape(_title(storage))}</strong>{table}</div>"


def _title(storage: Storage) -> str:
    count = " x ".join(f"{n:,}" for n in storage.shape)
    size = format_bytes(sum(map(stored_bytes, storage.leaves)))
    items = "item" if count == "1" else "items"
    name = storage.item_type.item_name
    return f"Batched[{name}]: {count} {items} on {storage.device}, {size}"


def _rows(storage: Storage) -> list[tuple[str, ...]]:
    leaves = zip(storage.leaves, storage.item_type.types, strict=True)
    rows: list[tuple[str, ...]] = []
    for path, node in storage.item_type.tree.walk():
        if len(rows) == _MAX_ROWS:
            return [*rows, ("...", "", "", "", "")]
        path = path or "(item)"
        if node.is_leaf:
            leaf, type = next(leaves)
            dtype, kind, sizes = type.dtype, type.kind, type.sizes
            shape = f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"
            name = f"{dtype} (Python)" if kind == "python" else str(dtype)
            size = format_bytes(stored_bytes(leaf))
            rows.append((path, shape, name, storage.device, size))
        elif node.cls is None:
            rows.append((path, "static", node.describe(), "", ""))
    return rows
