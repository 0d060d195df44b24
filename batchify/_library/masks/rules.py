"""Finds the rule for a call with a selection, or else branches on the counts."""

import math
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from batchify._library.numpy.selection import (
    Selection,
    distinct_masks,
    masks_of,
    on_this_path,
    require_short,
    selected,
    selections_in,
    whole_of,
)
from batchify._tracing import (
    BatchedMatrix,
    Function,
    call_concretely,
    call_merging,
    call_numpy,
    implements,
    known_value,
    lookup,
    matrices_in,
    may_alias,
    name_of,
    refuse,
    value_of,
    wrap,
)
from batchify._tracing.convert import map_arguments
from batchify._tracing.dispatch import signature_of
from batchify._tracing.ragged import RaggedArray, refuse_ragged

F = TypeVar("F", bound=Function)

_MOST_BRANCHES = 100
_RULES: dict[str, Function] = {}


def rule(module: str, names: str) -> Callable[[F], F]:
    """Register the rule of these functions. It gets the function, then its arguments.

    Arguments that it lacks, or a result of `NotImplemented`, send the call on to
    `by_count`.
    """

    def register(definition: F) -> F:
        _RULES.update({f"{module}.{name}": definition for name in names.split()})
        return definition

    return register


def delegate(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The rule that runs the usual definition, on the selections themselves.

    It serves one that only calls other functions, and never needs a fixed shape.
    """
    return lookup(function)(*args, **kwargs)  # type: ignore[misc]


@implements(Selection)
def call_with_selection(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(x, RaggedArray) for x in matrices_in((*args, *kwargs.values()))):
        refuse_ragged("a mask that differs from item to item")
    is_elementwise = isinstance(function, np.ufunc) and not function.signature
    definition = _RULES.get("numpy.ufunc" if is_elementwise else name_of(function))
    if definition and _accepts(definition, function, *args, **kwargs):
        result = definition(function, *args, **kwargs)
        if result is not NotImplemented or definition is delegate:
            return result
    return by_count(function, args, kwargs)


def _accepts(definition: Function, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature_of(definition).bind(*args, **kwargs)  # type: ignore[union-attr]
    except TypeError:
        return False
    return True


def by_name(function: Function, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a function written in Python, less those at their default."""
    signature = signature_of(function)
    assert signature is not None
    given = signature.bind(*args, **kwargs).arguments.items()
    return {k: x for k, x in given if x is not signature.parameters[k].default}


def by_count(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Trace `function` on plain arrays for each count, and merge what it gives."""
    arrays, name = list(selections_in((*args, *kwargs.values()))), name_of(function)
    if lookup(function) is None and not hasattr(function, "__self__"):
        # Refused now, and not on each path but that of the empty selection.
        given, named = map_arguments(_traced_whole, args, kwargs)
        call_numpy(function, *given, **named)
    require_short(arrays, name)
    if math.prod(mask.size + 1 for mask in distinct_masks(arrays)) > _MOST_BRANCHES:
        refuse(
            f"{name} is given arrays that several masks select from, whose lengths can "
            f"combine in more than {_MOST_BRANCHES} ways",
            "Compute one mask, and select from each array with that.",
        )
    return _map_arrays(_settled, call_merging(_Paths(function).run(), args, kwargs))


def _traced_whole(x: BatchedMatrix) -> Any:
    """Its whole, made to differ between items so that the real function cannot run."""
    masks = distinct_masks([x]) if isinstance(x, Selection) else []
    return np.where(wrap(masks[0])[0], whole_of(x), whole_of(x)) if masks else x


class _Paths:
    """Holds the function, which a snapshot of the paths' state need not look into."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def run(self) -> Function:
        return lambda args, kwargs: _on_one_path(self._function, args, kwargs)


def _on_one_path(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    arrays = {id(x): x for x in selections_in((*args, *kwargs.values()))}
    copies = {key: on_this_path(x) for key, x in arrays.items()}
    before = {key: copy._view.buffer.data for key, copy in copies.items()}
    args, kwargs = map_arguments(lambda x: copies.get(id(x), x), args, kwargs)
    with warnings.catch_warnings(action="ignore"):  # No item may have this count.
        result = call_numpy(function, *args, **kwargs)
    for key, copy in copies.items():
        if copy._view.buffer.data is not before[key]:
            arrays[key][...] = copy

    def resizable(x: BatchedMatrix) -> Any:
        """As a selection, which merges with those of other lengths on other paths."""
        for key, copy in copies.items():
            if may_alias(x, copy):
                instead_of_a_view(function, x, arrays[key])
        if isinstance(x, Selection) or not x.ndim:
            return x
        return Selection(x, [value_of(np.ones(n, bool)) for n in x.shape])

    return _map_arrays(resizable, result)


def instead_of_a_view(function: Function, copy: Any, original: Any) -> Any:
    """`copy`, with writes to both refused: in the loop each may reach the other."""
    why = f"a selection that {name_of(function)} gave a view of"
    for buffer in (copy._view.buffer, original._view.buffer):
        buffer.frozen = buffer.frozen or why
    return copy


def _settled(x: BatchedMatrix) -> Any:
    """Without the masks of the axes that are equally long on all paths."""
    return selected(whole_of(x), masks_of(x)) if isinstance(x, Selection) else x


def _map_arrays(convert: Callable[[BatchedMatrix], Any], result: Any) -> Any:
    if type(result) is tuple or hasattr(type(result), "_make"):
        parts = (_map_arrays(convert, part) for part in result)
        return getattr(result, "_make", tuple)(parts)
    is_array = isinstance(result, BatchedMatrix) and result._kind == "array"
    return convert(result) if is_array else result


def varies(*objects: Any) -> bool:
    """Whether any array or number in these differs between items."""
    found = matrices_in(objects)
    return any(isinstance(x, Selection) or known_value(x) is None for x in found)


def if_it_varies(function: Function) -> Callable[[F], F]:
    """Register a definition. On values that all items share, NumPy itself answers."""

    def register(definition: F) -> F:
        @wraps(definition)
        def call(*args: Any, **kwargs: Any) -> Any:
            if varies(args, *kwargs.values()):
                return definition(*args, **kwargs)
            return call_concretely(function, *args, **kwargs)

        implements(function)(call)
        return definition

    return register
