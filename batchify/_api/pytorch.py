"""`batchify.torch.vmap`. The backward pass of one such operation is another."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from batchify._api.derivatives import vjp
from batchify._api.derivatives.structs import Struct, build
from batchify._api.function import BatchedFunction, batched, importable_name
from batchify._api.mapping import Axes, leaf_axes, spread_axes, vmap
from batchify._control import trace_inline
from batchify._devices import Array, adopt, array_module, device_of, is_cupy
from batchify._dlpack import exportable
from batchify._ir import is_bfloat16
from batchify._runtime.arguments import Args, Kwargs, is_generator
from batchify._structs import TreeDef, flatten
from batchify._tracing import Function

Positions = tuple[int, ...]


class TorchFunction:
    """What `batchify.torch.vmap` returns."""

    __wrapped__: Function

    def __init__(self, f: Function, in_axes: Any, out_axes: Any) -> None:
        if not callable(f):
            raise TypeError(f"batchify.torch.vmap takes a function, not {f!r}.")
        functools.update_wrapper(self, f, updated=())
        self._axes = tuple(in_axes) if type(in_axes) is list else in_axes, out_axes
        self._kernel = _Kernel(f if isinstance(f, BatchedFunction) else batched(f))
        options = self._kernel.options
        if options.on_error != "raise" or options.reduce not in (None, "sum"):
            raise ValueError(
                'batchify.torch.vmap takes no on_error="mask", and no reduce= but '
                '"sum". Leave the option out, and reduce the result in PyTorch.'
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _Call(self._kernel, args, kwargs, *self._axes).apply()

    def __repr__(self) -> str:
        return f"<batchify.torch.vmap of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return importable_name(self) or (type(self), (self.__wrapped__, *self._axes))


class _Kernel:
    """A batched function, and those that pull cotangents back through it."""

    def __init__(self, function: BatchedFunction[..., Any]) -> None:
        self.function, self.options = function, function._cache.options
        self._pullbacks: dict[tuple[Positions, Positions, bool], _Kernel] = {}

    def pullback(
        self, inputs: Positions, outputs: Positions, summed: bool
    ) -> "_Kernel":
        """``((args, kwargs), cotangents) -> gradients``, for the leaves named."""
        f = self.function.__wrapped__

        def pull_back(arguments: Any, cotangents: list[Any]) -> list[Any]:
            given = Struct(arguments, "the arguments")

            def of_chosen(*chosen: Any) -> list[Any]:
                replaced = dict(zip(inputs, chosen, strict=True))
                leaves = (replaced.get(i, x) for i, x in enumerate(given.leaves))
                args, kwargs = build(given.tree, leaves)
                result = Struct(trace_inline(f, *args, **kwargs), "the result")
                return [result.leaves[i] for i in outputs]

            return list(
                vjp(of_chosen, *(given.leaves[i] for i in inputs))[1](cotangents)
            )

        key = inputs, outputs, summed
        if key not in self._pullbacks:
            options = self.options._replace(reduce="sum" if summed else None)
            function = BatchedFunction(pull_back, options)
            self._pullbacks[key] = _Kernel(function)
        return self._pullbacks[key]


class _Call:
    """One call, and what its backward pass needs to know beside the tensors."""

    result_tree: TreeDef

    def __init__(
        self, kernel: _Kernel, args: Args, kwargs: Kwargs, in_axes: Any, out_axes: Any
    ) -> None:
        self._kernel, self._in_axes, self._out_axes = kernel, in_axes, out_axes
        self._leaves, self._tree = flatten((args, kwargs))
        self._axes = leaf_axes(in_axes, self._tree)
        self._tensors = [i for i, x in enumerate(self._leaves) if torch.is_tensor(x)]

    def apply(self) -> Any:
        tensors = [self._leaves[i] for i in self._tensors]
        self._leaves = self._with([None] * len(tensors))  # Autograd keeps those.
        outputs = _Operation.apply(self, *tensors)
        return self.result_tree.unflatten(outputs)

    def _with(self, tensors: Sequence[Any]) -> list[Any]:
        """The leaves of the arguments, with these in the places of the tensors."""
        replaced = dict(zip(self._tensors, tensors, strict=True))
        return [replaced.get(i, leaf) for i, leaf in enumerate(self._leaves)]

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        arrays = [adopt(tensor.detach(), "a tensor") for tensor in tensors]
        args, kwargs = self._tree.unflatten(self._with(arrays))
        self._leaves = _with_own_generators(self._leaves)
        function = vmap(self._kernel.function, self._in_axes, self._out_axes)
        leaves, self.result_tree = flatten(
            function(*args, **kwargs), plain_objects=True
        )
        return [_as_tensor(leaf, arrays) for leaf in leaves]

    def backward(
        self, tensors: Sequence[Any], wanted: Sequence[bool], cotangents: Sequence[Any]
    ) -> list[Any]:
        outputs = tuple(i for i, x in enumerate(cotangents) if x is not None)
        needed = [i for i, flag in zip(self._tensors, wanted, strict=True) if flag]
        given, axes = self._cotangents(self._with(tensors), cotangents, outputs)
        in_axes = self._tree.unflatten(self._axes), axes
        gradients: dict[int, Any] = {}
        # What the items share gets the sum of their gradients, which are never stored.
        for summed in (False, True):
            inputs = tuple(i for i in needed if (self._axes[i] is None) == summed)
            if inputs and outputs:
                kernel = self._kernel.pullback(inputs, outputs, summed)
                arguments = self._tree.unflatten(
                    _with_own_generators(self._with(tensors))
                )
                out_axes = [self._axes[i] for i in inputs]
                found = _Call(kernel, (arguments, given), {}, in_axes, out_axes).apply()
                gradients.update(zip(inputs, found, strict=True))
        return [gradients.get(i) for i in self._tensors]

    def _cotangents(
        self, leaves: Sequence[Any], cotangents: Sequence[Any], outputs: Positions
    ) -> tuple[list[Any], Axes]:
        """Those of the `outputs`, and the axes along which the items take theirs."""
        if self._kernel.options.reduce:
            return [cotangents[i] for i in outputs], [None] * len(outputs)
        axes = spread_axes(self._out_axes, self.result_tree, "out_axes")
        pairs = zip(leaves, self._axes, strict=True)
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        # Every item computes a result that has no axis, but it is returned only once.
        shares = [
            cotangents[i] / count if axes[i] is None else cotangents[i] for i in outputs
        ]
        return shares, [axes[i] for i in outputs]


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
        outputs = call.forward(tensors)
        context.call = call
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)  # An unused result is not selected.
        exact = (x for x in outputs if not (x.is_floating_point() or x.is_complex()))
        context.mark_non_differentiable(*exact)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        wanted = context.needs_input_grad[1:]
        return None, *context.call.backward(context.saved_tensors, wanted, cotangents)


def _with_own_generators(leaves: Sequence[Any]) -> list[Any]:
    """The backward pass must draw the numbers that the forward pass drew."""
    return [copy.deepcopy(leaf) if is_generator(leaf) else leaf for leaf in leaves]


def _as_tensor(leaf: Array, inputs: Sequence[Array]) -> Any:
    """A field that was passed through is copied: autograd must know of every view."""
    device = device_of(leaf)
    xp = array_module(device)
    array = xp.asarray(leaf)
    nearby = (x for x in inputs if device_of(x) == device)
    is_view = any(xp.may_share_memory(array, x) for x in nearby)
    if (
        is_view
        or 0 in array.strides
        or (isinstance(array, np.ndarray) and not array.flags.writeable)
    ):
        array = array.copy()
    if is_cupy(array) or is_bfloat16(array.dtype):
        return torch.from_dlpack(exportable(array))
    return torch.from_numpy(array)
