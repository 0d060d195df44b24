"""`grad`, `value_and_grad`, `jacobian` and `hessian`, which each give a function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from batchify._api import differences
from batchify._api.derivatives import traced
from batchify._api.derivatives.plain import PlainDerivative, kept_for
from batchify._api.function import importable_name
from batchify._interop.ipython import follow_reloads
from batchify._runtime.arguments import Args, Kwargs
from batchify._tracing import Function, active_trace
from batchify._transforms.derivatives import Mode

Argnums = int | Sequence[int]


class _Options(NamedTuple):
    """The public function that makes a derivative, and its arguments after `f`."""

    maker: Callable[..., "Derivative"]
    argnums: int | tuple[int, ...]
    has_aux: bool
    mode: Mode = "auto"


class Derivative:
    """A function of one item, traced or plain."""

    __wrapped__: Function

    def __init__(self, f: Function, options: _Options) -> None:
        name = options.maker.__name__
        if not callable(f):
            raise TypeError(f"{name} takes a function, not {f!r}.")
        functools.update_wrapper(self, f, updated=())
        follow_reloads(f)
        self._derivative_options = options
        self._on_one_item: PlainDerivative | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        options, f = self._derivative_options, self.__wrapped__
        positions = self._positions(len(args))
        if not active_trace():
            return self._call_plain(args, kwargs, positions)
        call = traced.RecordedCall(f, args, kwargs, positions, options.has_aux)
        single = isinstance(options.argnums, int)
        if options.maker is jacobian:
            found, aux = traced.jacobians(call, options.mode, single=single)
        else:
            value, aux, gradients = traced.value_and_gradients(call)
            found = gradients[0] if single else gradients
            if options.maker is value_and_grad:
                return ((value, aux) if options.has_aux else value), found
        return (found, aux) if options.has_aux else found

    def _positions(self, count: int) -> list[int]:
        argnums = self._derivative_options.argnums
        numbers = [argnums] if isinstance(argnums, int) else argnums
        if not all(-count <= number < count for number in numbers):
            raise TypeError(
                f"{self!r} has argnums={argnums}, but is given {count} positional "
                "arguments. What is differentiated cannot be passed by keyword."
            )
        positions = [number % count for number in numbers]
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums={argnums} names one argument twice.")
        return positions

    def _call_plain(self, args: Args, kwargs: Kwargs, positions: list[int]) -> Any:
        if self._on_one_item is None:
            self._on_one_item = kept_for(self, "itself", self, self.__wrapped__)
        result = self._on_one_item(args, kwargs, positions)
        if differences.is_audited():
            self._compare(args, kwargs, positions, result)
        return result

    def _compare(
        self, args: Args, kwargs: Kwargs, positions: list[int], result: Any
    ) -> None:
        """For `check`: the derivative along one direction, against differences."""
        options, f = self._derivative_options, self.__wrapped__
        if options.maker is value_and_grad:
            result = result[1]
        elif options.has_aux:
            result = result[0]

        def plain(structs: Sequence[Any]) -> Any:
            returned = f(*traced.replaced(args, positions, structs), **kwargs)
            return returned[0] if options.has_aux else returned

        point = [args[position] for position in positions]
        moves = differences.random_direction(point)
        blocks = differences.leaves_of(result)
        slopes = []
        # Each leaf of the function's result has a block for each leaf of the point.
        for start in range(0, len(blocks), len(moves)):
            row = zip(blocks[start:], moves, strict=False)
            slope = sum(np.tensordot(block, np.conj(v), np.ndim(v)) for block, v in row)
            slopes.append(
                np.asarray(slope if options.maker is jacobian else slope.real)
            )
        name = getattr(f, "__name__", "the function")
        differences.compare(name, plain, point, moves, differences.joined(slopes))

    def __repr__(self) -> str:
        return f"<{self._derivative_options.maker.__name__} of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        maker, *options = self._derivative_options
        arguments = options if maker is jacobian else options[:-1]
        return importable_name(self) or (maker, (self.__wrapped__, *arguments))


def _checked(argnums: Argnums) -> int | tuple[int, ...]:
    def is_number(x: object) -> bool:
        return isinstance(x, int | np.integer) and not isinstance(x, bool)

    if is_number(argnums):
        return int(argnums)  # type: ignore[arg-type]
    if (
        isinstance(argnums, tuple | list | range)
        and argnums
        and all(map(is_number, argnums))
    ):
        return tuple(map(int, argnums))
    raise TypeError(f"argnums must be an integer or a tuple of them, not {argnums!r}.")


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Derivative:
    """Make the gradient of a function of one item that returns a real number.

    Like every derivative here, it is a function of one item. It works under `batched`
    and `vmap`, inside a batched function, and on plain arrays. The conventions are in
    docs/derivatives.md.

    Parameters
    ----------
    f : callable
        Plain NumPy code. It is differentiated along the path that the item takes.
    argnums : int or tuple of int
        The position of the array, number or struct to differentiate by. The gradient
        has its structure and dtypes. A tuple of positions gives a tuple of gradients.
    has_aux : bool
        Whether `f` returns ``(value, aux)``. The result is then ``(gradient, aux)``.

    Raises
    ------
    TraceError
        On a call, if `f` returns anything but one real number, if the argument holds no
        float, or if `f` calls a function on a `Batched`.

    Examples
    --------
    >>> grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return Derivative(f, _Options(grad, _checked(argnums), bool(has_aux)))


def value_and_grad(
    f: Function, argnums: Argnums = 0, has_aux: bool = False
) -> Derivative:
    """Like `grad`, but the new function returns ``(value, gradient)``.

    With `has_aux`, it returns ``((value, aux), gradient)``.

    Examples
    --------
    >>> value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """
    return Derivative(f, _Options(value_and_grad, _checked(argnums), bool(has_aux)))


def jacobian(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, mode: Mode = "auto"
) -> Derivative:
    """Make the derivative of each element of a result by each element of an argument.

    The result's axes come first, and then the argument's. For structs, the Jacobian has
    the result's structure, with the argument's structure in the place of each array.
    The result may be complex, but the argument may not.

    Parameters
    ----------
    f, argnums, has_aux
        As in `grad`, but `f` may return any arrays.
    mode : {"auto", "forward", "reverse"}
        ``"forward"`` costs in proportion to the argument's size, and ``"reverse"`` to
        the result's. ``"auto"`` takes the cheaper. The mode affects only speed,
        rounding and memory.

    Examples
    --------
    >>> jacobian(lambda x: x[0] * x)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [2., 1.]])
    """
    if not isinstance(mode, str) or mode not in get_args(Mode):
        raise ValueError(f"mode must be one of {get_args(Mode)}, not {mode!r}.")
    return Derivative(f, _Options(jacobian, _checked(argnums), bool(has_aux), mode))


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Derivative:
    """Make the second derivatives of `f`: the `jacobian` of its `jacobian`.

    Examples
    --------
    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
