"""The public container, and its lazy form for Dask arrays."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchify._data.display import as_html, as_text, stored_bytes
from batchify._data.indexing import checked_steps, select, unpack
from batchify._data.item_type import PYTHON_DTYPES, ItemType, LeafType
from batchify._data.joining import join
from batchify._data.lazy import (
    Pending,
    cast_lazily,
    checked_chunk,
    empty_on,
    evaluate,
    join_lazily,
    take_lazily,
    without_items,
    wrap_lazily,
)
from batchify._data.packing import pack_items
from batchify._data.pickling import from_state, to_state
from batchify._data.ragged import Ragged, fresh_copy, move
from batchify._data.storage import Storage
from batchify._data.tables import flatten_tables
from batchify._data.wrapping import wrap_rows, wrap_stacks
from batchify._devices import CPU, Array, device_of, is_dask, resolve_device
from batchify._dlpack import exportable
from batchify._ir import ArrayType, Shape, arithmetic_dtype, is_supported, number_kind
from batchify._tracing import active_trace, refuse

T = TypeVar("T")
U = TypeVar("U")

_BYTES_UNPACKED_AT_ONCE = 1 << 20
_ITEMS_UNPACKED_AT_ONCE = 4096


class _Parts:
    """What a batch holds. Unlike a `Batched`, this is quick to assign to."""

    # Every public name would hide a field of that name, so the set is closed.
    __slots__ = (
        "__weakref__",
        "_borrowed",
        "_device",
        "_item_type",
        "_leaves",
        "_shape",
    )

    _item_type: ItemType
    _leaves: tuple[Array, ...]
    _shape: Shape
    _device: str
    _borrowed: frozenset[int]  # Leaves that are another's, and must not be written.


def _no_arithmetic(batch: object, other: object = 0, /) -> Any:
    """NumPy's arrays and scalars still get their turn, and convert the batch."""
    if type(other) not in PYTHON_DTYPES and not isinstance(other, Batched):
        return NotImplemented
    raise TypeError(
        "A Batched is a sequence of items, and has no arithmetic or order. Compute "
        "with its .arrays, as in b.x.arrays - 1.0, or in a batched function, as in "
        "batched(lambda x: x - 1.0)(b.x)."
    )


_HOW_TO_CHANGE = (
    "A Batched cannot be assigned to. For a changed batch, return new items from a "
    "batched function, or wrap new arrays with Batched.from_arrays. To overwrite a "
    "field's values, write b.x.arrays[...] = values, or f.into(b.x, ...)."
)


class Batched(_Parts, Generic[T]):
    """An immutable sequence of like items, stored as one stacked array per field.

    Make one with `Batched.from_list`, `Batched.from_arrays` or `Batched.from_offsets`.
    An item is an array, a number or a struct of them: see `register_struct`.

    - ``b[i]``, ``iter(b)`` and ``b.to_list()`` give items. They are NumPy copies,
      whatever the device. With two batch axes, ``b[i]`` is a batch and ``b[i, j]`` is
      an item. ``len(b)`` is the length of the first batch axis.
    - ``b[slice]`` and ``b[:, None]`` are views of the batch.
    - ``b[indices]`` and ``b[mask]`` are copies on the same device. Bounds are checked,
      and the index may itself be a `Batched`.
    - ``b.field`` and ``b["field"]`` are views of one field. Use the second form for a
      field that has the name of a method or property of this class.
    - ``np.asarray(b)`` and DLPack work for a batch of plain arrays.
    - A pickle has a version, and names only `Batched`, NumPy and your own classes. If
      its GPU is absent, it opens on the CPU with a warning.

    Notes
    -----
    A batch is a sequence, and not an array. It has no arithmetic, and its fields cannot
    be assigned: use `Batched.arrays` or a batched function. As for a list, ``bool(b)``
    says only whether it has items. To test a batch of bools, use ``b.arrays.all()``.

    Python numbers stay Python numbers when they are packed, indexed or pickled. So they
    stay *weak* in NumPy's promotion: a Python float times a float32 array is float32.
    Their own arithmetic is NumPy's, in 64 bits. What `Batched.from_arrays` wraps or
    `Batched.astype` converts is never weak.

    Examples
    --------
    >>> b = Batched.from_list([{"x": np.zeros(2), "mass": m} for m in (1.0, 2.0, 3.0)])
    >>> b[1]
    {'x': array([0., 0.]), 'mass': 2.0}
    >>> b[1:].mass.to_list()
    [2.0, 3.0]
    """

    __slots__ = ()
    __module__ = "batchify"

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Use Batched.from_list(items) or Batched.from_arrays(struct).")

    @staticmethod
    def from_list(
        items: Iterable[U], *, device: str | None = None, ragged: bool = False
    ) -> "Batched[U]":
        """Pack like items into new arrays.

        Parameters
        ----------
        items : iterable
            Items with one structure. Dtypes that differ between items are promoted, but
            an integer that this would round is refused. Dicts are matched by key, and
            take the first item's order. A record of a structured array becomes a dict.
            A string, a dict or a ``DataFrame`` is refused as `items`, because a loop
            over it gives labels. Tables go to `Batched.from_arrays`.
        device : str, optional
            Where to store the batch. The default is the items' own device.
        ragged : bool
            Whether arrays may differ in the length of their first axis. Those that do
            become ragged, and the others are stacked. If none does, all become ragged
            if they all have one length, and otherwise none does.

        Examples
        --------
        >>> Batched.from_list([np.eye(2), 2 * np.eye(2), 3 * np.eye(2)]).arrays.shape
        (3, 2, 2)
        >>> Batched.from_list([np.ones(1), np.ones(3)], ragged=True)[1]
        array([1., 1., 1.])
        """
        return assemble(*pack_items(items, device, ragged))

    @staticmethod
    def from_arrays(struct: U, *, batch_ndim: int = 1) -> "Batched[U]":
        """Wrap a stacked array or a table, or a struct of them, without copying.

        Parameters
        ----------
        struct : array, table or struct
            NumPy, CuPy or PyOpenCL arrays, or those of PyTorch, JAX or any library with
            DLPack. A tensor that requires gradients needs `batchify.torch.vmap`
            instead. With any Dask array the batch is lazy, and so are calls on it: see
            `Batched.compute`. A pandas ``Series`` or an xarray ``DataArray`` counts as
            an array. A ``DataFrame``, a ``Dataset``, an open ``.npz`` file or a
            structured array is a table, and becomes a dict of its columns.
        batch_ndim : int
            How many leading axes of every array count the items.

        Notes
        -----
        A row of a ``DataFrame``, a ``Dataset`` or a ``recarray`` allows ``row.x`` as
        well as ``row["x"]``. It is still a dict, so a loop over it gives its keys.
        Labels are dropped, and rows are paired by position. To keep an index or
        coordinates as fields, call ``reset_index()`` or ``reset_coords()`` first.

        Nullable, categorical, sparse and Arrow columns of numbers give their values,
        and a missing float is NaN. A column of numbers, arrays or lists as Python
        objects is stacked into one array. These conversions may copy. Text, dates,
        durations, and missing integers or bools are refused: the error names each such
        column, with the code that converts it.

        The variables of a ``Dataset`` must all start with the same dimension, which
        counts the items. Those with the same dimensions must have them in one order.
        A variable or an ``.npz`` entry with no axes is the same in every item.

        Examples
        --------
        >>> b = Batched.from_arrays({"x": np.zeros((100, 3)), "mass": np.ones(100)})
        >>> len(b), b[0]["x"].shape
        (100, (3,))
        >>> Batched.from_arrays(np.zeros((48, 64, 3)), batch_ndim=2).batch_shape
        (48, 64)
        >>> import pandas as pd
        >>> rows = Batched.from_arrays(pd.DataFrame({"m": [1, 2], "v": [3.0, 4.0]}))
        >>> batched(lambda row: row.m * row.v)(rows).arrays
        array([3., 8.])
        """
        if type(batch_ndim) is bool or not isinstance(batch_ndim, int | np.integer):
            raise TypeError(f"batch_ndim must be an integer, not {batch_ndim!r}.")
        if batch_ndim < 1:
            raise ValueError(f"batch_ndim must be at least 1, not {batch_ndim}.")
        leaves, tree = flatten_tables(struct, batch_ndim)
        if any(map(is_dask, leaves)):
            return assemble_lazy(*wrap_lazily(leaves, tree, batch_ndim), ())
        storage, immutable = wrap_stacks(leaves, tree, batch_ndim)
        return assemble(*storage, immutable)

    @staticmethod
    def from_offsets(data: U, offsets: Any) -> "Batched[U]":
        """Make a ragged batch whose item ``i`` is ``data[offsets[i]:offsets[i + 1]]``.

        Use this where a field must be ragged whatever its lengths happen to be.

        Parameters
        ----------
        data : array, table or struct
            The rows of all items, end to end. They are not copied.
        offsets : array or struct
            One vector for all arrays, or a struct like `data` with None for each array
            that is an ordinary stack. Offsets are copied. They must be integers that
            never decrease and that lie inside the data.

        Examples
        --------
        >>> Batched.from_offsets(np.arange(5), [0, 2, 5]).to_list()
        [array([0, 1]), array([2, 3, 4])]
        """
        return assemble(*wrap_rows(*flatten_tables(data, 1), offsets))

    @staticmethod
    def concatenate(batches: Iterable["Batched[U]"]) -> "Batched[U]":
        """Join batches along the first batch axis.

        A field may be ragged in some of them and stacked in others.

        Examples
        --------
        >>> first, second = Batched.from_list([1.0]), Batched.from_list([2.0, 3.0])
        >>> Batched.concatenate([first, second]).to_list()
        [1.0, 2.0, 3.0]
        """
        parts = []
        for number, batch in enumerate(batches := list(batches)):
            if not isinstance(batch, Batched):
                raise TypeError(
                    f"batch {number}: a {type(batch).__name__}, but concatenate "
                    "takes batches. For items use Batched.from_list."
                )
            parts.append(batch._storage)
        if not parts:
            raise ValueError("Batched.concatenate needs at least one batch.")
        if any(is_dask(leaf) for part in parts for leaf in part.leaves):
            return assemble_lazy(*join_lazily(parts), pending_of(batches))
        return assemble(*join(parts))

    @property
    def arrays(self) -> T:
        """The struct of stacked arrays. They are the storage itself, not copies.

        A ragged field gives its items' rows, end to end. That is a copy if the rows do
        not lie so in memory, as after a slice with a step.

        Examples
        --------
        >>> Batched.from_list([{"x": 1.0}, {"x": 2.0}]).arrays
        {'x': array([1., 2.])}
        """
        refuse_inside_a_trace()
        leaves = (x.rows() if isinstance(x, Ragged) else x for x in self._leaves)
        struct: T = self._item_type.tree.unflatten(leaves)
        return struct

    @property
    def offsets(self) -> Any:
        """Where each item's rows start, in a struct like `Batched.arrays`.

        A ragged field has a new int64 vector, in C order of the items, that runs from 0
        to the number of rows. Other fields have None. `Batched.from_offsets` takes the
        arrays and the offsets back.

        Examples
        --------
        >>> Batched.from_list([np.ones(2), np.ones(3)], ragged=True).offsets
        array([0, 2, 5])
        """
        refuse_inside_a_trace()
        leaves = (x.offsets() if isinstance(x, Ragged) else None for x in self._leaves)
        return self._item_type.tree.unflatten(leaves)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the axes that count the items.

        Examples
        --------
        >>> Batched.from_arrays(np.zeros((5, 3, 3)))[:, None].batch_shape
        (5, 1)
        """
        return self._shape

    @property
    def device(self) -> str:
        """Where the batch is stored: ``"cpu"``, or a GPU such as ``"cuda:0"``.

        Examples
        --------
        >>> Batched.from_list([1.0]).device
        'cpu'
        """
        return self._device

    @property
    def nbytes(self) -> int:
        """The size of the stored arrays, in bytes.

        Examples
        --------
        >>> Batched.from_arrays(np.zeros((10, 3))).nbytes
        240
        """
        return sum(map(stored_bytes, self._leaves))

    def to(self, device: str) -> "Batched[T]":
        """Return the batch on another device, or itself if it is already there.

        A batched function runs where its batches are: see docs/devices.md.

        Parameters
        ----------
        device : str
            ``"cpu"``, ``"cuda"``, ``"opencl"``, or with a number, as in ``"cuda:1"``.

        Examples
        --------
        >>> b = Batched.from_list([1.0, 2.0])
        >>> b.to("cpu") is b
        True
        """
        device = resolve_device(device)
        if device == self._device:
            return self
        leaves = tuple(move(leaf, device) for leaf in self._leaves)
        return assemble(self._item_type, leaves, self._shape, device)

    def astype(self, dtype: DTypeLike) -> "Batched[T]":
        """Return a copy with every real and complex field in another precision.

        Integers and bools stay as they are. Python floats become NumPy's.

        Parameters
        ----------
        dtype : dtype
            ``np.float64``, ``np.float32``, ``np.float16`` or ``ml_dtypes.bfloat16``.
            With the last two, complex fields become complex64.

        Examples
        --------
        >>> Batched.from_list([(0.5, 3)]).astype(np.float32)[0]
        (np.float32(0.5), 3)
        """
        real = np.dtype(dtype)
        if number_kind(real) != "f" or not is_supported(real):
            raise TypeError(
                "astype sets the floating-point precision, so it takes float64, "
                f"float32, float16 or bfloat16, not {real}. Other casts belong in a "
                "batched function."
            )
        as_complex = np.promote_types(arithmetic_dtype(real), np.complex64)
        targets = {"f": real, "c": as_complex}
        types = [
            LeafType(shape, target, "scalar" if kind == "python" else kind)
            if (target := targets.get(number_kind(old))) is not None
            else LeafType(shape, old, kind)
            for shape, old, kind in self._item_type.types
        ]
        leaves = tuple(map(fresh_copy, self._leaves, [type.dtype for type in types]))
        item_type = ItemType(self._item_type.tree, types)
        return assemble(item_type, leaves, self._shape, self._device)

    def copy(self) -> "Batched[T]":
        """Return the batch in new contiguous arrays that share memory with nothing.

        Examples
        --------
        >>> x = np.zeros(3)
        >>> np.shares_memory(Batched.from_arrays(x).copy().arrays, x)
        False
        """
        leaves = tuple(map(fresh_copy, self._leaves))
        return assemble(self._item_type, leaves, self._shape, self._device)

    def compute(self) -> "Batched[T]":
        """Evaluate a batch of Dask arrays. Any other batch is returned as it is.

        Raises
        ------
        BatchError
            If items fail in one of the calls that led to this batch.

        Examples
        --------
        >>> import dask.array as da
        >>> lazy = batched(np.square)(Batched.from_arrays(da.arange(4, chunks=2)))
        >>> lazy.compute().arrays
        array([0, 1, 4, 9])
        """
        return self

    def to_list(self) -> list[T]:
        """Return the items in a list, or in nested lists for several batch axes.

        Examples
        --------
        >>> Batched.from_arrays(np.eye(2)).to_list()
        [array([1., 0.]), array([0., 1.])]
        """
        if len(self._shape) == 1:
            return list(self)
        rows: list[Any] = [self[i, ...].to_list() for i in range(len(self))]
        return rows

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[T]:
        if len(self._shape) > 1:
            yield from (self[i] for i in range(len(self)))
            return
        item_bytes = sum(x.nbytes for x in self._leaves) // max(len(self), 1)
        fitting = _BYTES_UNPACKED_AT_ONCE // max(item_bytes, 1)
        step = min(max(fitting, 1), _ITEMS_UNPACKED_AT_ONCE)
        for start in range(0, len(self), step):
            rows = [leaf[start : start + step] for leaf in self._leaves]
            yield from self._unpack(rows, min(step, len(self) - start))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> T: ...
    @overload
    def __getitem__(self, index: str) -> "Batched[Any]": ...
    @overload
    def __getitem__(self, index: tuple[Any, ...]) -> Any: ...
    @overload
    def __getitem__(
        self, index: "slice | list[Any] | NDArray[Any] | Batched[Any] | None"
    ) -> "Batched[T]": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self._field(index, KeyError)
        steps = tuple(
            step._only_leaf("be an index") if isinstance(step, Batched) else step
            for step in (index if isinstance(index, tuple) else (index,))
        )
        chosen, is_view = select(self._storage, steps)
        if not chosen.shape:
            return self._unpack([leaf[None] for leaf in chosen.leaves], 1)[0]
        return assemble(*chosen, self._borrowed if is_view else frozenset())

    def __getattr__(self, name: str) -> "Batched[Any]":
        if name in _Parts.__slots__ or name.startswith("__"):
            raise AttributeError(name)
        return self._field(name, AttributeError)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _Parts.__slots__:
            raise AttributeError(_HOW_TO_CHANGE)
        super().__setattr__(name, value)

    def __setitem__(self, index: NoReturn, value: NoReturn) -> NoReturn:
        raise TypeError(_HOW_TO_CHANGE)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _no_arithmetic
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _no_arithmetic
    __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = _no_arithmetic
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _no_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = _no_arithmetic
    __neg__ = __abs__ = __invert__ = _no_arithmetic

    def __eq__(self, other: object) -> bool:
        """A plain False would pass for a mask that selects nothing."""
        if type(other) in PYTHON_DTYPES:
            raise TypeError(
                "A Batched is not compared item by item. Compare its .arrays, or do so "
                "in a batched function."
            )
        return NotImplemented

    __hash__ = object.__hash__

    def __dir__(self) -> list[str]:
        fields = filter(str.isidentifier, self._item_type.fields)
        return sorted({*super().__dir__(), *fields})

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._item_type.fields)

    def __repr__(self) -> str:
        return as_text(self._storage)

    def _repr_html_(self) -> str:
        return as_html(self._storage)

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        leaf = self._only_leaf("become an array")
        if self._device != CPU and copy is False:
            raise ValueError(f"A batch on {self._device} needs a copy to reach NumPy.")
        return np.array(move(leaf, CPU), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return exportable(self._only_leaf("be exported by DLPack")).__dlpack__(
            **options
        )

    def __dlpack_device__(self) -> Any:
        return self._only_leaf("be exported by DLPack").__dlpack_device__()

    def __copy__(self) -> "Batched[T]":
        return assemble(*self._storage, self._borrowed)

    def __getstate__(self) -> dict[str, Any]:
        return to_state(self._storage, self._borrowed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage = from_state(state)
        self._item_type, self._leaves, self._shape, self._device = storage
        self._borrowed = frozenset()

    @property
    def _storage(self) -> Storage:
        return Storage(self._item_type, self._leaves, self._shape, self._device)

    def _unpack(self, rows: list[Array], count: int) -> list[T]:
        refuse_inside_a_trace()
        tree, types = self._item_type.tree, self._item_type.types
        if count == 1:
            return [tree.unflatten(column[0] for column in map(unpack, rows, types))]
        return tree.unflatten_many(map(unpack, rows, types), count)

    def _field(self, name: str, missing: type[Exception]) -> "Batched[Any]":
        fields = self._item_type.fields
        if name not in fields:
            hint = (
                f"Its fields are {', '.join(fields)}."
                if fields
                else "The stacked data is in .arrays."
            )
            raise missing(
                f"A batch of {self._item_type.item_name} has no field {name!r}. {hint}"
            )
        item_type, positions = fields[name]
        leaves = tuple(self._leaves[position] for position in positions)
        borrowed = frozenset(i for i, p in enumerate(positions) if p in self._borrowed)
        return assemble(item_type, leaves, self._shape, self._device, borrowed)

    def _only_leaf(self, purpose: str) -> Array:
        refuse_inside_a_trace()
        if not self._item_type.tree.is_leaf:
            raise TypeError(
                f"A batch of {self._item_type.item_name} cannot {purpose}. Choose one "
                "field, or use .arrays."
            )
        if isinstance(self._leaves[0], Ragged):
            raise TypeError(
                f"A ragged batch cannot {purpose}. Use .arrays and .offsets."
            )
        return self._leaves[0]


def refuse_inside_a_trace() -> None:
    """What a trace read from a batch would go stale, and is rarely what was meant."""
    if active_trace():
        refuse(
            "the function reads a Batched that is not one of its arguments",
            "To map it, pass it as an argument or in a struct (see register_struct). "
            "To share it, pass its .arrays.",
        )


def assemble(
    item_type: ItemType,
    leaves: tuple[Array, ...],
    shape: Shape,
    device: str,
    borrowed: frozenset[int] = frozenset(),
) -> Batched[Any]:
    """A batch of parts that are known to agree."""
    batch: Any = _Parts()
    batch._item_type = item_type
    batch._leaves = leaves
    batch._shape = shape
    batch._device = device
    batch._borrowed = borrowed
    batch.__class__ = Batched
    return batch  # type: ignore[no-any-return]


class LazyBatched(Batched[T]):
    """What `Batched.from_arrays` makes of Dask arrays. Only items are ever computed."""

    __slots__ = ("_pending",)

    _pending: Pending

    def compute(self) -> Batched[T]:
        refuse_inside_a_trace()
        leaves = evaluate(self._leaves, self._pending)
        types = self._item_type.types
        arrays = [
            checked_chunk(leaf, self._shape, ArrayType(type.shape, type.dtype))
            for leaf, type in zip(leaves, types, strict=True)
        ]
        device = device_of(arrays[0]) if arrays else self._device
        return assemble(self._item_type, tuple(arrays), self._shape, device)

    def to(self, device: str) -> Batched[T]:
        device = resolve_device(device)
        if device == self._device:
            return self
        send = functools.partial(move, device=device)
        leaves = [
            x.map_blocks(send, meta=empty_on(device, x.ndim, x.dtype))
            for x in self._leaves
        ]
        return assemble_lazy(
            self._item_type, leaves, self._shape, device, self._pending
        )

    def astype(self, dtype: DTypeLike) -> Batched[T]:
        item_type = assemble(*without_items(self._storage)).astype(dtype)._item_type
        pairs = zip(self._leaves, item_type.types, strict=True)
        return self._like(
            item_type, [cast_lazily(x, t.dtype) for x, t in pairs], self._shape
        )

    def copy(self) -> Batched[T]:
        return self._like(
            self._item_type, [x.copy() for x in self._leaves], self._shape
        )

    __copy__ = copy

    def to_list(self) -> list[T]:
        return self.compute().to_list()

    def __iter__(self) -> Iterator[T]:
        sizes = self._leaves[0].chunks[0] if self._leaves else [len(self)]
        for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
            yield from self[start:stop].compute()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self._field(index, KeyError)
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(np.asarray(x) if isinstance(x, Batched) else x for x in parts)
        steps = checked_steps(evaluate(parts, self._pending), self._shape, CPU)
        shape = np.broadcast_to(False, self._shape)[(*steps, ...)].shape
        leaves = [take_lazily(leaf, steps, self._shape) for leaf in self._leaves]
        if shape:
            return self._like(self._item_type, leaves, shape)
        return self._like(self._item_type, [x[None] for x in leaves], (1,)).compute()[0]

    def __repr__(self) -> str:
        return as_text(self._shown())

    def _repr_html_(self) -> str:
        return as_html(self._shown())

    def __dlpack_device__(self, **options: Any) -> NoReturn:
        raise TypeError("A Dask batch has no memory to share. Call .compute() first.")

    __dlpack__ = __dlpack_device__

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Dask batch holds no data to store. Pickle its .compute(), or write its "
            ".arrays with Dask."
        )

    def _field(self, name: str, missing: type[Exception]) -> Batched[Any]:
        field = super()._field(name, missing)
        return self._like(field._item_type, field._leaves, self._shape)

    def _only_leaf(self, purpose: str) -> Array:
        super()._only_leaf(purpose)
        return self.compute()._leaves[0]

    def _like(
        self, item_type: ItemType, leaves: Sequence[Any], shape: Shape
    ) -> Batched[Any]:
        return assemble_lazy(item_type, leaves, shape, self._device, self._pending)

    def _shown(self) -> Storage:
        return self._storage._replace(device=f"{self._device} (Dask)")


def assemble_lazy(
    item_type: ItemType,
    leaves: Sequence[Any],
    shape: Shape,
    device: str,
    pending: Pending,
) -> Batched[Any]:
    batch: LazyBatched[Any] = object.__new__(LazyBatched)
    batch._item_type, batch._leaves, batch._shape = item_type, tuple(leaves), shape
    batch._device, batch._borrowed = device, frozenset()
    object.__setattr__(batch, "_pending", pending)
    return batch


def pending_of(batches: Sequence[Batched[Any]]) -> Pending:
    lazy = [batch for batch in batches if isinstance(batch, LazyBatched)]
    return tuple(dict.fromkeys(check for batch in lazy for check in batch._pending))
