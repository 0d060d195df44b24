"""Saves tracing a helper again for each trial of the loop that calls it."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from batchify._ir import Graph, close
from batchify._library.derivatives import derivative_order, inline
from batchify._tracing import Trace, current_trace, value_of, wrap

_GRAPHS: WeakKeyDictionary[Trace, dict[Hashable, Graph]] = WeakKeyDictionary()


def traced_once(function: Callable[..., tuple[Any, ...]], *args: Any) -> list[Any]:
    """``function(*args)``, from arrays to a tuple of arrays.

    A loop's body is traced several times until its state settles, so nested loops
    multiply. The function must read nothing else, and end whatever it is given.
    """
    trace, operands = current_trace(), [value_of(x) for x in args]
    graphs = _GRAPHS.setdefault(trace, {})
    key = function.__qualname__, derivative_order(), *(value.type for value in operands)
    if key not in graphs:
        with trace.nested() as scope:
            given = [wrap(scope.input(x.type, batched=True)) for x in operands]
            results = trace.call_apart(lambda: function(*given))
            (graphs[key],), captured = close([trace.finish(map(value_of, results))])
        assert not captured
    return list(map(wrap, inline(graphs[key], operands)))
