"""Each kind of derivative, inside a trace."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._api.derivatives.recording import Recording, operand_for
from batchify._api.derivatives.structs import Struct, build, row_type
from batchify._control import trace_inline
from batchify._ir import Value, number_kind
from batchify._library.derivatives import exact_jacobian
from batchify._runtime.arguments import Args, Kwargs, named_arguments
from batchify._tracing import (
    Function,
    as_matrix,
    cast,
    implements,
    refuse,
    value_of,
    wrap,
)
from batchify._tracing.ragged import RaggedArray, common_extent
from batchify._transforms.derivatives import Differentiable, Mode


class RecordedCall:
    """A call of `f`, recorded for derivatives by the arguments at `positions`."""

    def __init__(
        self,
        f: Function,
        args: Args,
        kwargs: Kwargs,
        positions: Sequence[int],
        has_aux: bool = False,
    ) -> None:
        names = [name for name, _ in named_arguments(f, args, {})]
        self.arguments = [Struct(args[i], names[i]) for i in positions]
        self.name = getattr(f, "__name__", "the function")
        for argument in self.arguments:
            argument.require_numbers()

        def run(*structs: Any) -> tuple[Any, Any]:
            returned = trace_inline(f, *replaced(args, positions, structs), **kwargs)
            if not has_aux:
                return returned, None
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                refuse(
                    f"has_aux is true, but {self.name} returns no pair",
                    "Return (result, aux), or leave has_aux out.",
                )
            return returned[0], returned[1]

        self.recording = Recording(run, self.arguments, (f, args, kwargs))

    def require_inexact_arguments(self) -> None:
        for argument in self.arguments:
            if not argument.inexact:
                is_one = argument.tree.is_leaf
                found = f"is {_dtype_of(argument)}" if is_one else "holds no floats"
                refuse(
                    f"{self.name} is differentiated by {argument.name}, which {found}",
                    "Pass floats, as in 2.0 or x.astype(float), or choose another "
                    "argument with argnums.",
                )

    def gradients(self, values: Sequence[Value]) -> tuple[Any, ...]:
        remaining = iter(values)
        return tuple(
            x.like([next(remaining) for _ in x.inexact]) for x in self.arguments
        )


def replaced(args: Args, positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    """`args` with other values at those positions."""
    given = dict(zip(positions, values, strict=True))
    return [given.get(position, arg) for position, arg in enumerate(args)]


def _dtype_of(struct: Struct) -> str:
    return "an integer" if as_matrix(struct.leaves[0]).dtype != bool else "a bool"


def value_and_gradients(call: RecordedCall) -> tuple[Any, Any, tuple[Any, ...]]:
    """The value, `aux`, and a gradient for each argument."""
    call.require_inexact_arguments()
    _require_real_scalar(call)
    gradients = call.recording.emit(Differentiable.gradient)
    return *call.recording.finish(), call.gradients(gradients)


def _require_real_scalar(call: RecordedCall) -> None:
    result, source = call.recording.result, call.recording.result_source
    if not result.tree.is_leaf:
        found, fix = (
            result.tree.describe(),
            "Return one number, and the rest with has_aux.",
        )
    elif (x := as_matrix(result.leaves[0])).shape:
        found = "a ragged array" if x._is_ragged else f"an array of shape {x.shape}"
        fix = "Return one number, such as its sum, or use batchify.jacobian."
    elif number_kind(x.dtype) != "f":
        found = str(x.dtype)
        fix = (
            "Return a float." if x.dtype.kind != "c" else "Return its real part or abs."
        )
    else:
        return
    refuse(
        f"a gradient is of one real number, but {call.name} returns {found}",
        fix,
        source,
    )


def jacobians(call: RecordedCall, mode: Mode, *, single: bool) -> tuple[Any, Any]:
    """The Jacobian and `aux`. If `single`, it has no level for the arguments."""
    recording = call.recording
    call.require_inexact_arguments()
    if any(x.dtype.kind == "c" for x in recording.inputs):
        refuse(
            f"{call.name} has a complex argument, by which there is no one Jacobian",
            "Pass its real and imaginary parts apart, or use grad, jvp or vjp.",
        )
    mode = _mode_for_ragged(recording, mode)
    blocks = iter(recording.emit(lambda function: function.jacobian(mode)))
    _, aux = recording.finish()
    rows = []
    for i, y in enumerate(map(as_matrix, recording.result.leaves)):
        row = []
        for argument in call.arguments:
            has_block = [
                i in recording.result.inexact and k in argument.inexact
                for k in range(len(argument.leaves))
            ]
            leaves = [
                _block(y, as_matrix(x), next(blocks) if has else None)
                for x, has in zip(argument.leaves, has_block, strict=True)
            ]
            row.append(build(argument.tree, leaves))
        rows.append(row[0] if single else tuple(row))
    return build(recording.result.tree, rows), aux


@implements(exact_jacobian)
def _exact_jacobian(f: Function, x: Any) -> Any:
    return jacobians(RecordedCall(f, (x,), {}, [0]), "auto", single=True)[0]


def _mode_for_ragged(recording: Recording, mode: Mode) -> Mode:
    """Only a side of fixed size has a basis to go through."""
    by_ragged, of_ragged = (
        any(x._is_ragged for x in side)
        for side in (recording.inputs, recording.outputs)
    )
    if by_ragged and of_ragged:
        refuse(
            "the Jacobian of one ragged array by another would have two ragged axes",
            "Use jvp, or reduce the result.",
        )
    return "reverse" if by_ragged else "forward" if of_ragged else mode


def _block(y: Any, x: Any, value: Value | None) -> Any:
    """The derivative of the leaf `y` by the leaf `x`. None is for integers."""
    if x._is_ragged and y._is_ragged:
        return 0
    shape = row_type(y).shape + row_type(x).shape
    dtype = np.result_type(x.dtype, y.dtype)
    block = wrap(np.zeros(shape, dtype) if value is None else value, "array")
    block = cast(block, dtype).reshape(shape)
    if y._is_ragged:
        return RaggedArray(block, y._extent, y._axis)
    if x._is_ragged:
        return RaggedArray(block, x._extent, y.ndim + x._axis)
    return block[()] if not shape else block


def jvp(f: Function, primals: Args, tangents: Args) -> tuple[Any, Any]:
    call = RecordedCall(f, primals, {}, range(len(primals)))
    recording, vectors = call.recording, []
    for i, (argument, tangent) in enumerate(zip(call.arguments, tangents, strict=True)):
        vectors += argument.matching(tangent, f"tangents[{i}]")
    if not vectors:
        call.require_inexact_arguments()
    for pair in zip(recording.inputs, vectors, strict=True):
        if pair[0]._is_ragged:
            common_extent(pair)
    pushed = recording.emit(Differentiable.jvp, *map(operand_for, vectors))
    result, _ = recording.finish()
    return result, recording.result.like(pushed)


def vjp(f: Function, primals: Args) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    call = RecordedCall(f, primals, {}, range(len(primals)))
    recording = call.recording
    if not recording.inputs:
        call.require_inexact_arguments()
    if any(y._is_ragged for y in recording.outputs):
        refuse(
            f"{call.name} returns a ragged array, which vjp does not take",
            "Use grad of a function that returns np.sum(result * cotangent).",
        )
    recording.emit(Differentiable.itself)
    result, _ = recording.finish()

    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        vectors = recording.result.matching(cotangent, "the cotangent")
        return call.gradients(
            recording.emit(Differentiable.vjp, *map(value_of, vectors))
        )

    return result, pull_back
