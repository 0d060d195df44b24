"""The twins of the objects in which SciPy's solvers report."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchify._library.twins import Fields, Twin, twin_of


def as_bool(flag: Any) -> Any:
    """A Python bool. `bool` would be a branch, and have the caller traced twice."""
    return np.asarray(flag).item()


@twin_of("scipy.optimize.OptimizeResult", replaces=False)
class OptimizeResult(Twin):
    """A batch cannot hold a string for each item, so it holds the number of one.

    Args:
        texts: The field that holds a message, the field that numbers it, and the
            message for each number.
    """

    _static_fields = ("_texts",)

    def __init__(self, texts: tuple[str, str, tuple[str, ...]], **fields: Any) -> None:
        vars(self).update(fields, _texts=texts)

    @staticmethod
    def _fields_of(real: Any) -> Fields:
        return dict(real)

    @staticmethod
    def _real_from(real_class: Any, fields: Fields) -> Any:
        real = dict.__new__(real_class)
        real.update(fields)
        if "_texts" in real:
            name, number, texts = real.pop("_texts")
            if np.ndim(real[number]) == 0:
                real[name] = texts[int(real[number])]
        return real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name != self._texts[0]:
            raise AttributeError(name)
        _, number, texts = self._texts
        return texts[int(getattr(self, number))]

    def keys(self) -> list[str]:
        return [*(name for name in vars(self) if name != "_texts"), self._texts[0]]

    def values(self) -> list[Any]:
        return [self[name] for name in self]

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return getattr(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)


@twin_of("scipy.optimize.RootResults", replaces=False)
class RootResults(OptimizeResult):
    pass


@twin_of("scipy.integrate._ivp.ivp.OdeResult", replaces=False)
class OdeResult(OptimizeResult):
    pass
