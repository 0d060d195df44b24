"""Takes the arrays out of pandas and xarray objects and ``.npz`` files.

A table becomes a dict of its columns, and a labelled array a plain one. No package is
imported here: whoever made such an object has loaded its package already.
"""

import datetime
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from batchify._data.storage import (
    common_dtype,
    first_unlike,
    how_to_convert,
    record_as_dict,
    record_names,
)
from batchify._structs import Record, TreeDef, flatten

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_NOT_NUMBERS = {"M": "dates", "m": "durations", **dict.fromkeys("STU", "text")}
_MOST_PROBLEMS_LISTED = 10


class _Fixes(NamedTuple):
    """The code that converts a column ``x`` of Python objects."""

    parse: str
    labels: str
    dates: str


_FIXES_FOR_PANDAS = _Fixes("pd.to_numeric(x)", "x.factorize()[0]", "pd.to_datetime(x)")
_FIXES_FOR_NUMPY = _Fixes(
    "x.astype(float)",
    "np.unique(x.astype(str), return_inverse=True)[1]",
    'x.astype("datetime64[us]")',
)


class _BadColumn(Exception):
    """Says what a column holds, and how to convert it if it is called ``x``."""


def is_table(obj: object) -> bool:
    """Whether it is one of the tables or labelled arrays that can be opened."""
    return _opener(obj) is not None


def flatten_tables(struct: Any, batch_ndim: int) -> tuple[list[Any], TreeDef]:
    """As `flatten`, but tables and structured arrays come apart into their columns."""
    leaves, tree = flatten(struct)
    if not any(record_names(leaf) or _opener(leaf) for leaf in leaves):
        return leaves, tree
    opened = (
        opener(leaf, path, batch_ndim)
        if (opener := _opener(leaf))
        else record_as_dict(leaf)
        for leaf, path in zip(leaves, tree.paths, strict=True)
    )
    # An entry of an .npz file may be a structured array in its turn.
    return flatten_tables(tree.unflatten(opened), batch_ndim)


def _opener(obj: object) -> Callable[[Any, str, int], Any] | None:
    if type(obj) is not np.ndarray:
        for (module, name), opener in _OPENERS.items():
            if isinstance(obj, getattr(sys.modules.get(module), name, ())):
                return opener
    return None


def _open_series(series: Any, path: str, batch_ndim: int) -> Any:
    return _read_one(series, _read_series, path)


def _open_data_array(array: Any, path: str, batch_ndim: int) -> Any:
    return _read_one(array, _read_variable, path)


def _open_frame(frame: Any, path: str, batch_ndim: int) -> Record:
    place = path or "the DataFrame"
    if repeated := [name for name, n in Counter(frame.columns).items() if n > 1]:
        raise ValueError(
            f"{place}: more than one column is called {repeated[0]!r}. Rename them, or "
            "keep the first of each with table.loc[:, ~table.columns.duplicated()]."
        )
    drop = "table.drop(columns={})"
    return Record(_read_all(dict(frame.items()), _read_series, place, drop))


def _open_dataset(dataset: Any, path: str, batch_ndim: int) -> Record:
    place, variables = path or "the Dataset", dict(dataset.data_vars)
    arrays = _read_all(variables, _read_variable, place, "table.drop_vars({})")
    dims = {name: x.dims for name, x in variables.items() if x.dims}
    _require_same_batch_dims(dims, batch_ndim, place)
    _require_same_order(dims, place)
    return Record(_share_scalars(arrays, batch_ndim))


def _open_npz(file: Any, path: str, batch_ndim: int) -> dict[str, Any]:
    place = path or "the .npz file"
    if file.zip is None:
        raise ValueError(
            f"{place}: it is closed. Make the batch inside the with block, which the "
            "batch then outlives."
        )

    def read(name: str) -> Any:
        try:
            entry = file[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise _BadColumn(
                "pickled objects. If you trust the file, open it with "
                "np.load(path, allow_pickle=True)."
            ) from None
        return _read_array(np.asarray(entry))

    drop = "{{name: table[name] for name in table if name not in {}}}"
    arrays = _read_all({name: name for name in file}, read, place, drop)
    return _share_scalars(arrays, batch_ndim)


_OPENERS: dict[tuple[str, str], Callable[[Any, str, int], Any]] = {
    ("pandas", "DataFrame"): _open_frame,
    ("pandas", "Series"): _open_series,
    ("xarray", "Dataset"): _open_dataset,
    ("xarray", "DataArray"): _open_data_array,
    ("numpy.lib.npyio", "NpzFile"): _open_npz,
}


def _read_one(column: Any, read: Callable[[Any], Any], path: str) -> Any:
    try:
        return read(column)
    except _BadColumn as problem:
        place = path or f"the {type(column).__name__}"
        name = "this" if column.name is None else repr(column.name)
        raise TypeError(
            f"{place}: a batch holds only numbers and bools, but {name} has {problem}"
        ) from None


def _read_all(
    columns: dict[Any, Any], read: Callable[[Any], Any], place: str, drop: str
) -> dict[Any, Any]:
    """One error names all the bad columns. `drop` is the code that leaves them out."""
    if not columns:
        raise ValueError(f"{place}: it has no columns, so its items would be empty.")
    arrays, problems = {}, {}
    for name, column in columns.items():
        try:
            arrays[name] = read(column)
        except _BadColumn as problem:
            problems[name] = f"  {name!r} has {problem}"
    if not problems:
        return arrays
    lines = [
        f"{place}: a batch holds only numbers and bools, but",
        *list(problems.values())[:_MOST_PROBLEMS_LISTED],
        f"Convert each such column x, or pass {drop.format(list(problems))}.",
    ]
    raise TypeError("\n".join(lines))


def _read_series(series: Any) -> Any:
    """Whatever its storage: NumPy's, nullable, categorical, sparse or Arrow's."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _read_array(series.to_numpy())
    is_categorical = hasattr(dtype, "categories")
    kind = (dtype.categories.dtype if is_categorical else dtype).kind
    if kind in "fc":  # Only these have a value that means "missing".
        return series.to_numpy(getattr(dtype, "numpy_dtype", None), na_value=np.nan)
    if kind in "mM" and not is_categorical:
        raise _BadColumn(_why_not_numbers(np.dtype(f"{kind}8")))
    if kind in "biu":
        if series.hasnans:
            raise _BadColumn(
                f"missing values, for which {dtype} has no NaN. Use x.astype(float), "
                "or fill them in with x.fillna."
            )
        return _read_array(series.to_numpy(getattr(dtype, "numpy_dtype", None)))
    if is_categorical:
        raise _BadColumn("categories that are no numbers. Use x.cat.codes.")
    return _stack_objects(series.to_numpy(object), _FIXES_FOR_PANDAS)


def _read_variable(variable: Any) -> Any:
    data = variable.data  # Unlike `.values`, it leaves Dask's and CuPy's arrays alone.
    is_from_pandas = not isinstance(data.dtype, np.dtype)
    if is_from_pandas or isinstance(data, np.ndarray):
        return _read_array(np.asanyarray(data))
    if data.dtype.kind in _NOT_NUMBERS:
        raise _BadColumn(_why_not_numbers(data.dtype))
    return data


def _read_array(array: Any) -> Any:
    if array.dtype.kind == "U" and not array.ndim:
        return array.item()  # A static field.
    if array.dtype.kind == "O":
        return _stack_objects(array, _FIXES_FOR_NUMPY)
    if array.dtype.kind in _NOT_NUMBERS:
        raise _BadColumn(_why_not_numbers(array.dtype))
    return array


def _why_not_numbers(dtype: np.dtype[Any]) -> str:
    return f"{_NOT_NUMBERS[dtype.kind]}. {how_to_convert(dtype)}"


def _stack_objects(array: Any, fixes: _Fixes) -> Any:
    """Each cell must be a number, or an array or a list of them."""
    if not array.size:
        raise _BadColumn("no rows, and no dtype of numbers. Use x.astype(float).")
    present = [x for x in array.flat if not _is_missing(x)]
    for cell in present:
        if not isinstance(cell, (*_NUMBERS, np.ndarray, list, tuple)):
            raise _BadColumn(_why_not_a_number(cell, fixes))
    cells = list(map(_cell_as_array, array.flat))
    if len(present) < array.size and any(cell.ndim for cell in cells):
        raise _BadColumn("missing values among arrays. Drop or fill in those rows.")
    if len({cell.shape for cell in cells}) > 1:
        other = cells[first_unlike(cell.shape for cell in cells)]
        raise _BadColumn(
            f"arrays of the shapes {cells[0].shape} and {other.shape}. If only their "
            "lengths differ, pass the function a second batch: "
            "Batched.from_list(map(np.asarray, x), ragged=True)."
        )
    if any(type(x) is not float for x in array.flat if _is_missing(x)):
        raise _BadColumn(f"missing values among objects. Use {fixes.parse}.")
    try:
        dtype = common_dtype(cells, "row {}".format)
    except (TypeError, ValueError) as error:
        raise _BadColumn(
            f"cells that no one dtype of numbers holds. In {error}"
        ) from None
    return np.array(cells, dtype).reshape(array.shape + cells[0].shape)


def _is_missing(cell: Any) -> bool:
    marker = getattr(sys.modules.get("pandas"), "NA", None)
    return cell is None or cell is marker or (type(cell) is float and cell != cell)


def _cell_as_array(cell: Any) -> Any:
    if isinstance(cell, np.ndarray) and cell.dtype == object:
        cell = cell.tolist()  # Parquet gives a matrix as an array of its rows.
    elif isinstance(cell, np.ndarray) and type(cell) is not np.ndarray:
        raise _BadColumn(f"{type(cell).__name__} objects. Make them plain arrays.")
    try:
        return np.asarray(cell)
    except ValueError:
        raise _BadColumn("nested lists that are not rectangular. Pad them.") from None


def _why_not_a_number(cell: Any, fixes: _Fixes) -> str:
    if isinstance(cell, str | bytes):
        return (
            f"text. To parse it use {fixes.parse}, and to number the distinct values "
            f"{fixes.labels}."
        )
    what = f"{type(cell).__name__} objects"
    if isinstance(cell, datetime.date):
        return f"{what}. Make them dates with {fixes.dates}, and those seconds."
    if isinstance(cell, datetime.timedelta):
        return f"{what}. Use [t.total_seconds() for t in x]."
    if hasattr(cell, "__float__"):
        return f"{what}. Use x.astype(float)."
    if type(cell).__hash__ is None:
        return f"{what}. Give each number in them a column of its own."
    return f"{what}. To number the distinct values, use {fixes.labels}."


def _share_scalars(arrays: dict[Any, Any], batch_ndim: int) -> dict[Any, Any]:
    """An entry with no axes, such as a time step, is the same in every item."""
    shapes = (np.shape(x) for x in arrays.values() if np.ndim(x))
    shape = next(shapes, ())[:batch_ndim]
    return {
        name: x if isinstance(x, str) or x.ndim else np.broadcast_to(x, shape)
        for name, x in arrays.items()
    }


def _require_same_batch_dims(
    dims: dict[Any, tuple[Any, ...]], batch_ndim: int, place: str
) -> None:
    """Equal lengths are not enough: a square variable could lie either way."""
    if len({each[:batch_ndim] for each in dims.values()}) < 2:
        return
    first = max(dims, key=lambda name: len(dims[name]))
    wanted = dims[first][:batch_ndim]
    other = next(name for name in dims if dims[name][:batch_ndim] != wanted)
    lacking = [name for name in dims if not set(wanted) <= set(dims[name])]
    share = (
        f" A variable that lacks it is the same for all: leave it out with "
        f"table.drop_vars({lacking}), and pass its .values as an argument of its own."
    )
    raise ValueError(
        f"{place}: {first!r} has the dimensions {dims[first]}, but {other!r} has "
        f"{dims[other]}. Put the one that counts the items first in all, as in "
        f"{_transposing(wanted)}.{share if lacking else ''}"
    )


def _require_same_order(dims: dict[Any, tuple[Any, ...]], place: str) -> None:
    """xarray pairs axes by name, but the function will pair them by position."""
    seen: dict[frozenset[Any], Any] = {}
    for name, own in dims.items():
        twin = seen.setdefault(frozenset(own), name)
        if dims[twin] != own:
            raise ValueError(
                f"{place}: {twin!r} has the dimensions {dims[twin]}, but {name!r} has "
                f"{own}, and an item's arrays keep no names. Give them one order, as "
                f"in {_transposing(dims[twin])}."
            )


def _transposing(dims: Iterable[Any]) -> str:
    return f"table.transpose({', '.join(map(repr, dims))}, ...)"
