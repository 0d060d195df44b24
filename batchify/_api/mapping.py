"""`vmap`: JAX's calling convention, on raw arrays."""

import functools
import inspect
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._api.function import BatchedFunction, batched, importable_name
from batchify._api.rerun import Rerun
from batchify._control import trace_inline
from batchify._control.loops import scan
from batchify._data import Batched
from batchify._data.tables import is_table
from batchify._devices import Array, adopt, is_dask, on_device
from batchify._ir import Value
from batchify._once import once
from batchify._runtime.arguments import is_generator, named_arguments
from batchify._runtime.failures import BatchError
from batchify._runtime.program import Program, batches_of
from batchify._runtime.running import run
from batchify._structs import TreeDef, flatten, join_path, keys_of, plain_struct_kind
from batchify._tracing import BatchedMatrix, active_trace, refuse

Axes = list[int | None]  # One for each leaf.


def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0
) -> "MappedFunction":
    """Map `f` over an axis of raw arrays, or of structs of them, as ``jax.vmap`` does.

    Nested maps run as one call. Inside a batched function, a map is a loop in the
    kernel. On a method, ``self`` is shared, unless `in_axes` is a tuple: its first
    entry is then that of ``self``.

    Parameters
    ----------
    f : callable
        A function of one item. If it is `batched`, its options apply, and ``reduce``
        combines over every mapped axis.
    in_axes : int, None or a struct of them
        The axis to map, or None for a shared argument. A tuple has one entry for each
        positional argument, and an entry may follow that argument's structure down to
        any depth. Keyword arguments are mapped along axis 0.
    out_axes : int, None or a struct of them
        Where the mapped axis goes in the result. None is for a result that does not
        depend on what is mapped, and is refused inside a batched function.

    Examples
    --------
    >>> points = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
    >>> vmap(np.dot, in_axes=(None, 0))(np.array([2.0, 3.0]), points)
    array([2., 3., 5.])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not {f!r}.")
    return MappedFunction(
        f, tuple(in_axes) if type(in_axes) is list else in_axes, out_axes
    )


vmap.__module__ = "batchify"  # What a pickle refers to.


# JAX's users write ``vmap(f)(x)`` in loops, which must not trace each time. A lambda or
# a local function, which has "<" in its name, is not kept: its closure may be large.
@functools.lru_cache(maxsize=64)
def _batched_once(f: types.FunctionType) -> BatchedFunction[..., Any]:
    return batched(f)


class MappedFunction:
    """What `vmap` returns. Nested ones run as one call with several batch axes."""

    __wrapped__: Callable[..., Any]
    _bound_by: tuple["MappedFunction", object] | None = None  # If this is a method.

    def __init__(self, f: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        functools.update_wrapper(self, f, updated=())
        self._levels: list[tuple[Any, Any]] = [(in_axes, out_axes)]  # Outermost first.
        self._function: BatchedFunction[..., Any]
        if isinstance(f, MappedFunction):
            self._levels += f._levels
            self._function = f._function
        elif isinstance(f, BatchedFunction):
            self._function = f
        elif isinstance(f, types.FunctionType) and "<" not in f.__qualname__:
            self._function = _batched_once(f)
        else:
            self._function = batched(f)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # As a static value a range would be shared, by people who meant to map it.
        ranges = {id(x) for x in (*args, *kwargs.values()) if type(x) is range}
        leaves, tree = flatten(
            (args, kwargs),
            (lambda x: id(x) in ranges) if ranges else None,
            # In a trace, the user's objects are of private, unregistered classes.
            plain_objects=bool(active_trace()),
        )
        levels = [leaf_axes(axes, tree) for axes, _ in self._levels]

        def place(i: int) -> str:
            """What messages call a leaf. Finding the names is slow."""
            named = named_arguments(self._function, args, kwargs)
            branches = [*tree.children[0].children, *tree.children[1].children]
            return [
                join_path(name, path)
                for (name, _), branch in zip(named, branches, strict=True)
                for path in branch.paths
            ][i]

        for i, leaf in enumerate(leaves):
            if isinstance(leaf, Batched):
                raise TypeError(
                    f"{place(i)} is a Batched, but vmap takes raw arrays. Use batched, "
                    "or pass its .arrays."
                )
        if active_trace():
            return self._call_in_trace(leaves, tree, levels[0], place)
        leaves, mapped = _lead_with_mapped_axes(leaves, levels, place), []
        for i, axes in enumerate(zip(*levels, strict=True)):
            if _any_mapped(axes):
                leaves[i] = Batched.from_arrays(leaves[i], batch_ndim=len(levels))
                mapped += [axes] * len(leaves[i]._leaves)
            elif is_generator(leaves[i]):  # Every item draws its own numbers.
                mapped.append((0,) * len(levels))
        function, arguments = self._function, tree.unflatten(leaves)
        program, call = function._prepare("__call__", *arguments)
        with on_device(call.device):
            try:
                result = run(program, call)
            except BatchError as error:
                error._rerun = Rerun(function.__wrapped__, program, *arguments)
                raise
            if program.folded:  # No mapped axis is left to place.
                return result
            if program.options.on_error == "mask":
                return self._place_axes(result[0], program, mapped), result[1]
            return self._place_axes(result, program, mapped)

    def _place_axes(
        self, result: Any, program: Program, mapped: list[tuple[int | None, ...]]
    ) -> Any:
        """Raw arrays with the batch axes where `out_axes` wants them.

        `mapped` has, for each batched input of the program, its axis at each level.
        """
        arrays = [leaf for batch in batches_of(result) for leaf in batch._leaves]
        tree = program.traced.result_tree
        for level, (_, out_axes) in reversed(list(enumerate(self._levels))):
            for i, axis in enumerate(spread_axes(out_axes, tree, "out_axes")):
                array, place = arrays[i], join_path("result", tree.paths[i])
                if axis is not None:
                    axis = _checked_out_axis(axis, array.ndim - level, place)
                    arrays[i] = _move_axis(array, level, level + axis)
                    continue
                varying = [axes[level] is not None for axes in mapped]
                if _depends(program, i, varying) or not array.shape[level]:
                    raise ValueError(
                        f"out_axes is None for {place}, but it depends on a mapped "
                        "argument, or no item computes it. Give it an axis."
                    )
                arrays[i] = array[(slice(None),) * level + (0,)]
        return tree.unflatten(arrays)

    def _call_in_trace(
        self, leaves: list[Any], tree: TreeDef, axes: Axes, place: Callable[[int], str]
    ) -> Any:
        """Inside an item, the mapped axis becomes a loop in the kernel."""
        leaves = _lead_with_mapped_axes(leaves, [axes], place)
        mapped = {i: leaves[i] for i, axis in enumerate(axes) if axis is not None}

        def step(state: None, rows: dict[int, Any]) -> tuple[None, Any]:
            args, kwargs = tree.unflatten(rows.get(i, x) for i, x in enumerate(leaves))
            return state, trace_inline(self.__wrapped__, *args, **kwargs)

        stacks, result = flatten(scan(step, None, mapped)[1], plain_objects=True)
        for i, axis in enumerate(spread_axes(self._levels[0][1], result, "out_axes")):
            if axis is None:
                refuse(
                    "out_axes is None in a vmap inside a batched function",
                    "Give every result an axis, and take [0] of it afterwards.",
                )
            path = join_path("result", result.paths[i])
            axis = _checked_out_axis(axis, stacks[i].ndim, path)
            stacks[i] = _move_axis(stacks[i], 0, axis)
        return result.unflatten(stacks)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Only a method is bound: a mapped function may also be kept in a class."""
        is_classmethod = instance is owner  # Before Python 3.13, that asks us to bind.
        if instance is None or not (is_classmethod or self._takes_self):
            return self
        if is_classmethod or any(type(axes) is tuple for axes, _ in self._levels):
            return types.MethodType(self, instance)
        method = object.__new__(type(self))
        vars(method).update(
            vars(self),
            __wrapped__=self.__wrapped__.__get__(instance, owner),
            _function=self._function.__get__(instance, owner),
            _bound_by=(self, instance),
            _takes_self=False,
        )
        return method

    @once
    def _takes_self(self) -> bool:
        f = self._function.__wrapped__
        is_function = isinstance(f, types.FunctionType)
        return is_function and list(inspect.signature(f).parameters)[:1] == ["self"]

    def __repr__(self) -> str:
        return f"<vmap of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._bound_by:
            unbound, instance = self._bound_by
            return operator.call, (operator.methodcaller("__get__", instance), unbound)
        return importable_name(self) or (vmap, (self.__wrapped__, *self._levels[0]))


def _any_mapped(axes: Sequence[int | None]) -> bool:
    return any(axis is not None for axis in axes)


def leaf_axes(in_axes: Any, tree: TreeDef) -> Axes:
    """The mapped axis of each leaf of ``(args, kwargs)``."""
    args, kwargs = tree.children
    return spread_axes(in_axes, args, "in_axes") + [0] * kwargs.size


def spread_axes(axes: Any, tree: TreeDef, path: str) -> Axes:
    """The axis of each leaf, from axes whose structure is a prefix of `tree`."""
    kind = plain_struct_kind(type(axes))
    if kind is None:
        if isinstance(axes, bool) or not isinstance(axes, int | np.integer | None):
            raise TypeError(f"{path} is {axes!r}, but axes are integers and None.")
        return [None if axes is None else int(axes)] * tree.size
    parts, _ = kind.split(axes)
    names = {type(axes).__qualname__, tree.cls and tree.cls.__qualname__}
    alike = len(names) == 1 or names == {"tuple", "list"}
    if not alike or set(keys_of(parts)) != set(tree.keys):
        raise ValueError(
            f"{path} is {flatten(axes)[1].describe()}, but it describes "
            f"{tree.describe()}. Give one axis, or follow that structure."
        )
    return [
        axis
        for key, label, child in zip(tree.keys, tree.labels, tree.children, strict=True)
        if child.size
        for axis in spread_axes(parts[key], child, join_path(path, label))
    ]


def _lead_with_mapped_axes(
    leaves: list[Any], levels: list[Axes], place: Callable[[int], str]
) -> list[Any]:
    """Views with one leading axis for each nested map, of length 1 where it is shared.

    With the axes 1 and None, the shape (3, 5) becomes (5, 1, 3).
    """
    leaves = list(leaves)
    used = [i for i, axes in enumerate(zip(*levels, strict=True)) if _any_mapped(axes)]
    for i in used:
        leaves[i] = _as_array(leaves[i], i, place)
    for level, axes in enumerate(levels):
        lengths = {}
        for i in used:
            if (axis := axes[i]) is None:
                leaves[i] = leaves[i][(slice(None),) * level + (None,)]
                continue
            ndim = leaves[i].ndim - level  # The outer maps have taken theirs.
            if not -ndim <= axis < ndim:
                raise _no_such_axis("in_axes", axis, place(i), ndim)
            leaves[i] = _move_axis(leaves[i], level + axis % ndim, level)
            lengths[i] = leaves[i].shape[level]
        if not lengths:
            raise ValueError("vmap needs at least one array whose in_axes is not None.")
        # `scan` compares the lengths of ragged axes.
        if len({n for n in lengths.values() if isinstance(n, int)}) > 1:
            listed = ", ".join(f"{place(i)} has {n}" for i, n in lengths.items())
            raise ValueError(
                f"The mapped axes differ in length: {listed}. For an argument that all "
                "items share, set its in_axes to None."
            )
    return leaves


def _as_array(leaf: Any, i: int, place: Callable[[int], str]) -> Array:
    if type(leaf) is np.ndarray or isinstance(leaf, BatchedMatrix):
        return leaf
    if is_dask(leaf):
        raise TypeError(
            f"{place(i)} is a Dask array, which vmap does not take. Wrap it with "
            "Batched.from_arrays, and use batched."
        )
    if is_table(leaf):
        raise ValueError(
            f"{place(i)} is a {type(leaf).__name__}, but vmap takes raw arrays. Pass "
            f"Batched.from_arrays({place(i)}).arrays, or set its in_axes to None."
        )
    array = adopt(leaf, place(i))
    if array is None:
        raise ValueError(
            f"{place(i)} is a {type(leaf).__name__}, which has no axis to map. Set its "
            "in_axes to None, or make it an array."
        )
    return array


def _checked_out_axis(axis: int, ndim: int, place: str) -> int:
    if not -ndim <= axis < ndim:
        raise _no_such_axis("out_axes", axis, place, ndim)
    return axis % ndim


def _no_such_axis(option: str, axis: int, place: str, ndim: int) -> ValueError:
    return ValueError(f"{option} is {axis} for {place}, which has {ndim} axes.")


def _move_axis(array: Array, source: int, destination: int) -> Array:
    order = list(range(array.ndim))
    order.insert(destination, order.pop(source))
    return array if source == destination else array.transpose(order)


def _depends(program: Program, output: int, varying: list[bool]) -> bool:
    """Whether a leaf of the result is computed from any of the `varying` inputs."""
    pairs = zip(program.batched_inputs, varying, strict=True)
    reached: set[Value] = {value for value, varies in pairs if varies}
    for node in program.traced.graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return program.traced.graph.outputs[output] in reached
