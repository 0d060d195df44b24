"""The ``t`` and ``y`` of ``solve_ivp`` with no ``t_eval``, whose lengths vary."""

from typing import Any, NoReturn

import numpy as np

from batchify._structs import StructKind, register_foreign
from batchify._tracing import refuse


class LastStep:
    """An array of which only the last entry along the `axis` of the steps is known."""

    def __init__(self, name: str, last: Any, axis: int) -> None:
        self._name, self._last, self._axis = name, last, axis

    def __getitem__(self, key: Any) -> Any:
        keys, ndim = list(key) if isinstance(key, tuple) else [key], self._last.ndim + 1
        if keys and keys[0] is Ellipsis:
            keys = [slice(None)] * (ndim + 1 - len(keys)) + keys[1:]
        if len(keys) > ndim or any([k is None or k is Ellipsis for k in keys]):  # noqa: C419
            self._refuse()
        keys += [slice(None)] * (ndim - len(keys))
        step = keys.pop(self._axis)
        if isinstance(step, slice) and step == slice(None):
            last = self._last[tuple(keys)]
            return LastStep(self._name, last, min(self._axis, last.ndim))
        if not isinstance(step, int | np.integer) or step != -1:
            self._refuse()
        return self._last[tuple(keys)]

    @property
    def T(self) -> "LastStep":
        return LastStep(self._name, self._last, self._last.ndim - self._axis)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            f"the length of the {self._name} that scipy.integrate.solve_ivp gives "
            "differs from item to item",
            "Read only y[:, -1] and t[-1], or pass the times that you need as t_eval.",
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()

    __len__ = __iter__ = __bool__ = __float__ = __setitem__ = __neg__ = _refuse
    __array__ = __array_ufunc__ = __array_function__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __mod__ = _refuse


class _NoStruct(StructKind):
    """Refuses a `LastStep` in the function's result."""

    def split(self, obj: LastStep) -> NoReturn:
        obj._refuse()


register_foreign("batchify", LastStep.__name__, _NoStruct(), anywhere=False)
