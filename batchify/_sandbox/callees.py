"""Rewords a refusal from inside a library, to name the function that the user called.

``optimize.fsolve`` fails deep in SciPy, where a traced value is to become a float. That
is no help to its caller, who needs to hear that ``fsolve`` is the cause.
"""

import ast
import builtins
import contextlib
import inspect
import linecache
import sys
from types import FrameType
from typing import Any

from batchify._ir import Source
from batchify._sandbox import impure
from batchify._sandbox.stand_ins import real_of
from batchify._sandbox.usage import place_of
from batchify._tracing import Refusal, lookup, name_of
from batchify._tracing.advice import NEEDS_REAL_ARRAY, rewrite_for
from batchify._tracing.origins import is_compiled, is_standard
from batchify._tracing.trace import AS_NUMBER

_NEEDS_REAL = (
    NEEDS_REAL_ARRAY,
    *(AS_NUMBER[what][0] for what in ("int", "float", "complex")),
)
# Modules whose frames lie between the user's line and the function that it calls.
_PASSING_ON = (
    *("batchify._sandbox.", "batchify._control.", "batchify._tracing.dispatch"),
    *("contextlib", "functools"),
)


def reworded(refusal: Refusal, root: FrameType, function: Any) -> Refusal | None:
    """None if `refusal` is good as it is. `root` runs the batched `function`."""
    modules, frame = [], sys._getframe(1)
    while frame is not root and frame.f_back and not _is_users(_module_of(frame)):
        modules.append(_module_of(frame))
        frame = frame.f_back
    callee = next((x for x in modules[::-1] if not x.startswith(_PASSING_ON)), "")
    is_in_a_library = callee.partition(".")[0] not in ("", "batchify", "numpy")
    is_obscure = is_in_a_library or refusal.cause.endswith(_NEEDS_REAL)
    if not is_obscure or refusal.fix == impure.RANDOM.fix:
        return None
    source, name = None, ""
    if frame is not root:
        if (call := _running_call(frame)) is None:
            return None
        source = Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        function, name = _value_of(call.func, frame), ast.unparse(call.func)
    name = name if function is None else _public_name(function)
    cause, fix = rewrite_for(name)
    if _is_supported(function):
        cause = "{name} is given a value that differs from item to item, in an argument"
        cause += " that must be the same for all"
        fix = "Pass a value that all items share."
    new = Refusal(cause.format(name=name), fix, source)
    return None if (new.cause, new.fix) == (refusal.cause, refusal.fix) else new


def _module_of(frame: FrameType) -> str:
    return str(dict.get(frame.f_globals, "__name__", ""))


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    return not (package == "batchify" or is_standard(package) or is_compiled(package))


def _is_supported(function: Any) -> bool:
    try:
        return lookup(real_of(function)) is not None
    except TypeError:  # An object that can be called need not have a hash.
        return False


def _running_call(frame: FrameType) -> ast.Call | None:
    """None if it is at any other expression, or has no source text."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return None
    place = place_of(frame)
    ending = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and (node.end_lineno, node.end_col_offset) == place
    )
    return next(ending, None)


def _value_of(node: ast.expr, frame: FrameType) -> Any:
    """That of a dotted name, and None for any other expression."""
    with contextlib.suppress(AttributeError, KeyError):
        if isinstance(node, ast.Attribute):
            owner = _value_of(node.value, frame)
            return None if owner is None else getattr(owner, node.attr)
        if isinstance(node, ast.Name):
            for variables in (frame.f_locals, frame.f_globals, vars(builtins)):
                if node.id in variables:
                    return variables[node.id]
    return None


def _public_name(function: Any) -> str:
    """Such as ``scipy.spatial.KDTree.query``. An instance goes by its class."""
    function = real_of(function)
    owner = getattr(function, "__self__", None)
    if inspect.isroutine(function) and not (owner is None or inspect.ismodule(owner)):
        cls = owner if inspect.isclass(owner) else type(owner)
        return f"{name_of(cls)}.{function.__name__}"
    name = name_of(function if hasattr(function, "__name__") else type(function))
    return name.removeprefix("builtins.")
