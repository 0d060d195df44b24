"""Brings SciPy's classes and their instances into the sandbox as twins.

A method of a twin runs our code only if something in the call is traced. Otherwise, and
where the twin lacks the method, SciPy's own runs on real objects.
"""

import functools
import sys
from types import FrameType
from typing import Any

import numpy as np

from batchify._library.random.generator import TracedGenerator
from batchify._library.twins import Fields, Twin, real_object, twin_for, with_fields
from batchify._sandbox import classes, uncopied
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._sandbox.stand_ins import ORIGINAL_OF
from batchify._structs import static_key
from batchify._structs.state import Namespace
from batchify._tracing import call_concretely, is_concrete, known_value, refuse, wrap
from batchify._tracing.registry import imported

_SPECIAL_METHODS = ("__init__", "__call__", "__mul__", "__pow__")


def clone_twin(twin: type[Twin], sandbox: Sandbox) -> type:
    clone, real = classes.clone_class(twin, sandbox), imported(twin._real_name)
    if isinstance(real, type) and twin_for(real) is twin:
        ORIGINAL_OF[clone] = real
        for name in dir(real):
            is_offered = not name.startswith("_") or name in _SPECIAL_METHODS
            if is_offered and callable(getattr(real, name, None)):
                type.__setattr__(clone, name, _Method(twin, name, sandbox))
        sandbox.track(twin, clone, twin.__name__)
    return clone


def copy_instance(real: Any, name: str, sandbox: Sandbox) -> Any:
    """The twin of an object from outside. Its arrays are read-only constants."""
    uncopied.guard_pickled_state(real, name, sandbox)
    twin = _adopted(real, sandbox, f"the captured {type(real).__name__} {name}")
    sandbox.track(real, twin, name)
    return twin


def _adopted(obj: Any, sandbox: Sandbox, frozen: str | None = None) -> Any:
    """`obj` with twins and traced arrays in it. `frozen` names a read-only one."""
    if type(obj) is tuple:
        return tuple(_adopted(part, sandbox, frozen) for part in obj)
    if isinstance(obj, np.ndarray):
        return wrap(obj.copy(), "array", frozen=frozen)
    if not (twin := twin_for(type(obj))):
        return obj
    fields = {k: _adopted(x, sandbox, frozen) for k, x in twin._fields_of(obj).items()}
    return with_fields(sandbox.enter(twin, twin.__name__), fields)


def _is_scipys_own(caller: FrameType) -> bool:
    """Such code, as that of ``RigidTransform``, needs real arrays from a twin."""
    variables = caller.f_globals
    is_copy = isinstance(variables, Namespace)
    return not is_copy and str(variables.get("__name__")).startswith("scipy.")


class _Method:
    """A method of a twin's clone, static or not, that chooses whose code runs."""

    def __init__(self, twin: type[Twin], name: str, sandbox: Sandbox) -> None:
        self._twin, self._name, self._sandbox = twin, name, sandbox
        owners = [base for base in twin.__mro__[:-1] if name in vars(base)]
        self._ours = vars(owners[0])[name] if owners else None

    def __get__(self, obj: Any, owner: type) -> Any:
        bound = functools.partial(self._call, obj, owner)
        vars(bound).update(__name__=self._title, __module__="")  # For messages.
        return bound

    def _call(self, obj: Any, owner: type, /, *args: Any, **kwargs: Any) -> Any:
        if obj is not None and _is_scipys_own(sys._getframe(1)):
            return getattr(real_object(obj), self._name)(*real_object(args), **kwargs)
        sandbox, given = self._sandbox, (obj, *args, *kwargs.values())
        traced = [x for x in Snapshot(given, sandbox).matrices if not is_concrete(x)]
        draws = any(isinstance(x, TracedGenerator) for x in given)
        if self._ours and (traced or draws):
            ours = sandbox.enter(self._ours, self._name)
            return ours.__get__(obj, owner)(*args, **kwargs)
        if draws or any(x._is_ragged or known_value(x) is None for x in traced):
            refuse(f"{self._title} cannot be batched", self._twin._advice)
        if not self._ours or self._name == "random":
            sandbox.maybe_random.append(f"{self._twin._real_name}.{self._name}")
        kwargs = {key: real_object(value) for key, value in kwargs.items()}
        return self._call_real(obj, real_object(args), kwargs)

    def _call_real(self, obj: Any, args: tuple[Any, ...], kwargs: Fields) -> Any:
        sandbox, real = self._sandbox, imported(self._twin._real_name)
        if self._name == "__init__":
            made = call_concretely(real, *args, **kwargs)
            return vars(obj).update(vars(_adopted(made, sandbox)))
        owner = real if obj is None else real_object(obj)

        def fields() -> Any:
            return None if obj is None else static_key(self._twin._fields_of(owner))

        before = fields()
        result = call_concretely(getattr(owner, self._name), *args, **kwargs)
        if fields() != before:  # The method works in place.
            if sandbox.is_from_outside(obj):
                refuse(
                    f"{self._title} changes an object from outside the function",
                    "Call it before the batched function.",
                )
            vars(obj).update(vars(_adopted(owner, sandbox)))
        return _adopted(result, sandbox)

    @property
    def _title(self) -> str:
        return f"{self._twin._real_name}.{self._name}".removesuffix(".__init__")
