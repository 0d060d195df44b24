"""``xs[i]`` for a list, a tuple or a string, and a traced `i`.

Elements that are alike are stacked into arrays, from which row `i` is read. Otherwise
each element is a path of its own.
"""

import contextlib
from typing import Any

from batchify._control.branches import BranchingTrace
from batchify._control.rolling.forms import Form, Parts, build, types_of
from batchify._control.rolling.lists import (
    ListInLoop,
    ListPlan,
    Replan,
    Tombstone,
    columns_of,
)
from batchify._control.rolling.widening import MisfitError, Widener
from batchify._control.texts import PickedText
from batchify._control.truth import branching_trace
from batchify._ir import Value
from batchify._library.numpy.keys import checked_index
from batchify._tracing import (
    BatchedMatrix,
    contents_of,
    data,
    is_concrete,
    known_value,
    value_of,
)

_MOST_BRANCHES = 32
_MOST_COLUMNS = 8
_SEQUENCES = (list, tuple, str)


def indexed(obj: Any) -> Any:
    """What to subscript in the place of `obj`."""
    return _Subscripted(obj) if type(obj) in _SEQUENCES else obj


def updated(obj: Any) -> Any:
    """The same for ``obj[key] += value``."""
    return _Updated(obj) if type(obj) in (list, ListInLoop) else obj


class _Subscripted:
    __slots__ = ("_sequence",)

    def __init__(self, sequence: Any) -> None:
        self._sequence = sequence

    def __getitem__(self, key: Any) -> Any:
        return element_at(self._sequence, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._prepare_to_assign(key)
        self._sequence[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._sequence[key]

    def _prepare_to_assign(self, key: Any) -> None:
        """Ask the innermost loop to keep the list as arrays, which it can write to."""
        elements, trace = self._sequence, branching_trace()
        if trace and type(elements) is list and _is_traced_index(key):
            # The landing of a rolled step has what was there before that step.
            loops = [
                x for x in trace.route.landings if x.site in trace.rolling and x.older
            ]
            if loops and elements in (loops[-1].older or ()):
                plan = ListPlan(elements, None, len(elements))
                trace.abandon(Replan(loops[-1].site, [plan]))


class _Updated(_Subscripted):
    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        self._prepare_to_assign(key)
        elements = self._sequence
        return elements.update(key) if type(elements) is ListInLoop else elements[key]


def _is_traced_index(key: Any) -> bool:
    if not isinstance(key, BatchedMatrix) or key._is_ragged or is_concrete(key):
        return False
    return not key._shape and key.dtype.kind in "biu"


def element_at(elements: Any, key: Any) -> Any:
    """``elements[key]``. Where Python gets a traced `key`, it branches or refuses."""
    if type(elements) not in _SEQUENCES or not _is_traced_index(key):
        return elements[key]
    trace, index = branching_trace(), value_of(key)
    assert trace is not None
    if elements and type(tombstone := elements[0]) is Tombstone:
        if not tombstone.rows.keeps_its_length():
            tombstone.give_up()
        return tombstone.rows[key]  # As in ``for i, x in enumerate(xs): xs[i] = ...``.
    if not trace.hides(index) and (
        trace.ranges.candidates(index) or known_value(key) is not None
    ):
        return elements[key]  # A branch for each element is exact, whatever they are.
    if not elements:
        raise IndexError(f"{type(elements).__name__} index out of range")
    with contextlib.suppress(MisfitError):
        return _look_up(trace, elements, key)
    if trace.hides(index) or len(elements) > _MOST_BRANCHES:
        return elements[key]
    position = checked_index(key, len(elements))
    if PickedText in trace.lessons.blamed or any(type(x) is not str for x in elements):
        *others, last = elements
        return next((x for i, x in enumerate(others) if position == i), last)
    return PickedText(trace, tuple(elements), position)


def form_of(widener: Widener, elements: Any, form: Form = None) -> Form:
    """One that holds all the elements. Those that are surely alike are tried once."""
    seen = set()
    for element in elements:
        like: Any = float if type(element) is float else None
        if isinstance(element, BatchedMatrix) and not element._is_ragged:
            like = element._shape, element.dtype, element._kind
        if like is None or like not in seen:
            form = widener.widen(form, element)
            seen.add(like)
    for element in elements if float in seen and len(seen) > 1 else ():
        form = widener.widen(form, element)  # Not every float is exact in a float32.
    return form


def _look_up(trace: BranchingTrace, elements: Any, key: BatchedMatrix) -> Any:
    widener = Widener(trace, trace.snapshot_of(), lenient=False)
    widener.may_convert = False
    form = form_of(widener, elements)
    if widener.has_converted:
        raise MisfitError("Python numbers and NumPy numbers")
    if len(types_of(form)) > _MOST_COLUMNS:
        raise MisfitError("elements with many parts")
    needed = [x._view for x in trace.snapshot_of(elements).matrices]
    values: list[Any] = [view.buffer.data for view in needed]
    values += [getattr(step, "indices", None) for view in needed for step in view.steps]
    scope = trace.builder.outermost_with({x for x in values if isinstance(x, Value)})
    with trace.building(scope):  # Not again in each step.
        columns, stacked = columns_of(widener, form, elements)
    row, parts = contents_of(checked_index(key, len(elements))), Parts()
    # It is a copy, so a change to it or to the original must not go unnoticed.
    sites = trace.hidden.sites_behind(value_of(key))
    site, aliases = next(iter(sites), None), trace.aliases
    element = build(trace, site, form, (data.gather(x, row) for x in columns), parts)
    sources = aliases.overlapping(*filter(None, stacked.buffers))
    for copy in filter(None, parts.buffers):
        aliases.link(copy, sources, site)
    for obj in parts.objects:
        aliases.watch(obj, stacked.objects, site)
    return element
