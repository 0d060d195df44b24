"""`defines`: what every NumPy function shares, so that a definition is only its maths.

Each call is first rehearsed: the real function runs on stand-ins. That raises NumPy's
own error for a mistake in a shape or an axis, and shows the exact dtype, shape and
class of the result, which ours is then given.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from batchify._ir import Value, is_half, working_dtype
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Function,
    Kind,
    as_matrix,
    contents_of,
    current_trace,
    data,
    implements,
    is_concrete,
    map_matrices,
    matrices_in,
    name_of,
    refuse,
    refuse_argument,
    stand_in,
    static_value,
    wrap,
)
from batchify._tracing.convert import OUTSIDE_ARRAY
from batchify._tracing.dispatch import signature_of
from batchify._tracing.matrix import as_kind
from batchify._tracing.trace import StridedModel
from batchify._tracing.views import common_layout, layout_like

Array: TypeAlias = Any
"""A `BatchedMatrix`, or NumPy's own array or scalar where the value is concrete."""

Axes: TypeAlias = int | tuple[int, ...] | None
F = TypeVar("F", bound=Function)

# The rehearsal accounts for these, so a definition lists them only if it needs them.
_REHEARSED = {"out", "keepdims", "dtype", "casting", "subok", "like", "device"}
# These compute in a dtype that also holds that of `out`.
_ACCUMULATING = re.compile(r"(nan)?(\w*sum|\w*prod|mean|median|var|std)|trace|ptp")
# These add up terms, which they do in float32 if their result is a half.
_SUMMING = re.compile(rf"{_ACCUMULATING.pattern}|average|trapezoid|convolve|correlate")


class _Roles(NamedTuple):
    arrays: list[str]
    operands: list[str]
    weak: list[str]
    nested: list[str]
    ignore: list[str]
    integers: int
    views: bool


def defines(
    *functions: Function,
    arrays: str = "",
    operands: str = "",
    weak: str = "",
    nested: str = "",
    ignore: str = "",
    integers: int = 0,
    views: bool = False,
) -> Callable[[F], F]:
    """Register a definition, which takes NumPy's parameters by their names.

    Parameters that are not named here must be the same for every item. One that the
    definition lacks is refused. It may also ask for `result`, the rehearsal's.

    Args:
        arrays: Parameters that arrive as arrays. ``*name`` is a sequence of them.
        operands: Likewise, and cast to the dtype of the result.
        weak: Parameters that arrive as arrays, or as weak numbers.
        nested: Parameters that arrive as they were given, traced values and all.
        ignore: Parameters that cannot change the values of the result.
        integers: What stands in for traced integers in the rehearsal.
        views: The result may share memory with an argument, as in NumPy.
    """
    names = (text.split() for text in (arrays, operands, weak, nested, ignore))
    roles = _Roles(*names, integers, views)  # type: ignore[call-arg,arg-type]

    def register(definition: F) -> F:
        for function in functions:
            implements(function, views=views)(_Definition(function, definition, roles))
        return definition

    return register


class _Definition:
    def __init__(self, function: Function, definition: Function, roles: _Roles) -> None:
        self.function, self.definition, self.roles = function, definition, roles
        named = roles.arrays + roles.operands + roles.weak + roles.nested
        self._accumulates = bool(_ACCUMULATING.fullmatch(function.__name__))
        self._sums = bool(_SUMMING.fullmatch(function.__name__)) and not roles.views
        self.traced = {"out", "like", *(name.lstrip("*") for name in named)}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        ours = signature_of(self.definition)
        assert ours is not None
        if isinstance(kwargs.get("out"), tuple):
            (kwargs["out"],) = kwargs["out"]
        given, rehearse = self._bind(ours, args, kwargs)
        out = given.get("out")
        if out is not None:
            rehearse(with_out=True)
        model = rehearse(with_out=False)
        if out is not None and self._accumulates and given.get("dtype") is None:
            model = model.astype(np.promote_types(model.dtype, out.dtype))
        if isinstance(model, np.ndarray | np.generic):
            data.require_supported(model.dtype)
        if isinstance(model, np.ndarray) and not model.size and not self.roles.views:
            result = model
        else:
            working = _in_arithmetic_dtype(model) if self._sums else model
            result = self.definition(**self._arguments(ours, given, working))
        if out is None:
            return _conform(result, model, self.roles.views)
        store(out, _conform(result, model, False))
        return out

    def _bind(
        self, ours: inspect.Signature, args: Any, kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], Function]:
        """The arguments by name, and a function that rehearses the call."""
        signature = signature_of(self.function)
        extra = {}  # The keywords that the signature does not name.
        if signature is None:
            signature = ours
            extra = {k: kwargs.pop(k) for k in kwargs.keys() - ours.parameters.keys()}
        bound = signature.bind(*args, **kwargs)
        for position, (name, parameter) in enumerate(signature.parameters.items()):
            is_keyword = position >= len(args) and name in bound.arguments
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = bound.arguments.pop(name, {})
            elif is_keyword and bound.arguments[name] is parameter.default:
                del bound.arguments[name]
        given = {
            name: self._prepare(name, value)
            for name, value in (bound.arguments | extra).items()
        }

        def rehearse(with_out: bool) -> Any:
            real = {name: self._stand_in(value) for name, value in given.items()}
            if "out" in real and not with_out:
                real["out"] = None
            call = inspect.BoundArguments(
                signature, {k: real[k] for k in bound.arguments}
            )
            with np.errstate(all="ignore"):
                return self.function(
                    *call.args, **call.kwargs, **{k: real[k] for k in extra}
                )

        return given, rehearse

    def _prepare(self, name: str, value: Any) -> Any:
        if name not in self.traced:
            return static_value(value, f"the {name} of {name_of(self.function)}")
        is_array = name in self.roles.arrays + self.roles.operands
        if is_array and not all(map(is_concrete, matrices_in(value))):
            # In a list, stand-ins beside real numbers could look invalid.
            return as_matrix(value)
        return value

    def _stand_in(self, value: Any) -> Any:
        if type(value) is np.ndarray:  # The function may write to it.
            return value.copy("K")
        return map_matrices(lambda x: stand_in(x, self.roles.integers), value)

    def _arguments(
        self, ours: inspect.Signature, given: dict[str, Any], model: Any
    ) -> dict[str, Any]:
        """Those for the definition, converted as its roles ask."""
        roles = self.roles
        theirs = (signature_of(self.function) or ours).parameters
        arguments = {"result": model} if "result" in ours.parameters else {}
        first_result = model[0] if isinstance(model, tuple | list) and model else model

        def operand(x: Any) -> Array:
            return astype(x, np.result_type(first_result))

        for name, value in given.items():
            is_default = name in theirs and value is theirs[name].default
            if is_default or name not in ours.parameters:
                if not (is_default or name in _REHEARSED or name in roles.ignore):
                    refuse_argument(self.function, f"the argument {name}")
                continue
            for names, convert in (
                (roles.arrays, as_array),
                (roles.operands, operand),
                (roles.weak, as_matrix),
            ):
                if name in names and value is not None:
                    value = convert(value)
                elif f"*{name}" in names:
                    value = list(map(convert, value))
            arguments[name] = value
        return arguments


def _in_arithmetic_dtype(model: Any) -> Any:
    if isinstance(model, tuple):
        return tuple(map(_in_arithmetic_dtype, model))
    return model.astype(np.float32) if is_half(np.result_type(model)) else model


def _conform(result: Any, model: Any, views: bool) -> Any:
    """`result` with the class, dtype and shape of `model`."""
    if isinstance(model, tuple | list):
        parts = (_conform(r, m, views) for r, m in zip(result, model, strict=True))
        return getattr(model, "_make", type(model))(parts)
    if model is None:
        return None
    like = np.asarray(model)
    kind: Kind = "scalar" if isinstance(model, np.generic) else "python"
    if isinstance(model, np.ndarray):
        kind = "array"
        same = isinstance(result, BatchedMatrix) and result._kind == kind
        wanted = like.shape, working_dtype(like.dtype)
        if views and same and (result.shape, result.dtype) == wanted:
            return result
    contents = data.reshape(data.cast(contents_of(result), like.dtype), like.shape)
    return make(contents, kind, layout_like(like))


def make(
    contents: Data, kind: Kind | None = None, layout: StridedModel | None = None
) -> Array:
    """A result for the user: a concrete number is the real thing."""
    kind = kind or ("array" if contents.shape else "scalar")
    if kind != "array" and not isinstance(contents, Value):
        return as_kind(contents, kind)
    x = wrap(contents, kind, layout=layout)
    return current_trace().hand_over(x) if kind == "python" and x.dtype == bool else x


def result_layout(inputs: list[BatchedMatrix]) -> StridedModel | None:
    """NumPy lays a result out like its operands, which decides if `ravel` copies."""
    if all(x.ndim < 2 or x._view.is_row_major for x in inputs):
        return None
    return layout_like(common_layout([x._view.layout() for x in inputs]))


def as_array(x: Any) -> Array:
    """``np.asarray(x)``."""
    x = as_matrix(x)
    return x if x._kind == "array" else wrap(x._read(), "array")


def astype(x: Any, dtype: Any) -> Array:
    """``np.asarray(x, dtype)``, with no check that the values fit."""
    x = as_array(x)
    dtype = working_dtype(np.dtype(dtype))
    return x if x.dtype == dtype else wrap(data.cast(x._read(), dtype), "array")


def zeros(shape: Any, dtype: Any) -> Array:
    return wrap(np.zeros(shape, dtype), "array")


def store(target: Any, value: Any) -> None:
    """Overwrite `target` with `value`, cast and broadcast."""
    if not isinstance(target, BatchedMatrix | np.ndarray) or np.isscalar(target):
        raise TypeError("return arrays must be of ArrayType")
    if isinstance(target, np.ndarray):
        refuse(
            f"this writes a traced value to {OUTSIDE_ARRAY}",
            "Write x = x + y for x += y, or make the array inside the function. To add "
            "into it, pass it as an argument.",
        )
    if target._kind != "array":
        raise TypeError("return arrays must be of ArrayType")
    contents = data.cast(contents_of(value), target.dtype)
    target._view.write(data.broadcast(contents, target.shape))


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """The axes that a reduction runs over, ascending."""
    if axis is None or ndim == 0:
        return tuple(range(ndim))
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def to_front(x: Array, axis: int | None) -> Array:
    """`x` with `axis` first, or flattened if that is None."""
    return x.ravel() if axis is None or not x.ndim else np.moveaxis(x, axis, 0)


def from_front(x: Array, axis: int | None) -> Array:
    return x if axis is None or not x.ndim else np.moveaxis(x, 0, axis)
